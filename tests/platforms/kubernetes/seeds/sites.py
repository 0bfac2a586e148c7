"""Workloads that never stop writing, and tell a witness on the node of each write that was acknowledged."""

import json

from tests.platforms.kubernetes.procedures.moving import assert_no_procedure
from tests.platforms.kubernetes.statefulset.sets import MIB, size_of
from tests.support import manifests, postgresql
from tests.support.programs import require_tool, run
from tests.support.waiting import wait_for

CLAIM = "data-db-0"
_POLICY = "persistentVolumeReclaimPolicy"
_APPEND = """trap exit TERM; while :; do
read line < /proc/sys/kernel/random/uuid; echo $line >> /data/log && echo $line >> /witness/log; sleep 0.3; done"""
# pgbench logs a transaction once its commit has been acknowledged.
_PGBENCH = """trap exit TERM; while :; do
read name < /proc/sys/kernel/random/uuid
{ test -f /witness/go && pgbench -n -R 15 -T 5 -l --log-prefix=/witness/log-$name || sleep 0.5; } & wait; done"""


class Site:
    """A StatefulSet of one replica, in a namespace of its own."""

    kind = "StatefulSet"

    def __init__(self, workload, classes, folder):
        self.workload, self.admin, self.classes, self.folder = workload, workload.admin, classes, folder
        self.env = {"KUBECONFIG": workload.kubeconfig}
        self.owner = f"/apis/apps/v1/namespaces/{workload.name}/{self.kind.lower()}s/db"
        self.claim_path = f"/api/v1/namespaces/{workload.name}/persistentvolumeclaims/{CLAIM}"
        self.witness = folder / "witness"
        self.witness.mkdir(parents=True)
        self.witness.chmod(0o777)

    def pod_spec(self):
        spec = manifests.pod_spec(["data"]) | {"terminationGracePeriodSeconds": 5}
        spec["containers"][0]["command"] = ["sh", "-c", _APPEND]
        spec["containers"][0]["volumeMounts"].append({"name": "witness", "mountPath": "/witness"})
        return spec | {"volumes": [{"name": "witness", "hostPath": {"path": str(self.witness)}}]}

    def install(self):
        spec = {"template": {"spec": self.pod_spec()}}
        self.workload.create(
            manifests.stateful_set("db", self.workload.name, 1, {"data": "320Mi"}, self.classes[0], spec=spec)
        )

    @property
    def claim(self):
        return self.admin.get(self.claim_path)

    @property
    def mebibytes(self):
        return size_of(self.claim) // MIB

    def pods(self):
        return [pod for pod in self.workload.list("Pod") if pod["metadata"]["labels"].get("app") == "db"]

    def scale(self, replicas):
        self.admin.patch(self.owner, {"spec": {"replicas": replicas}})

    def ready_pod(self):
        def ready():
            owner, pods = self.admin.get(self.owner), self.pods()
            status = owner["status"]
            assert status.get("observedGeneration") == owner["metadata"]["generation"], status
            assert status.get("readyReplicas") == status.get("updatedReplicas") == len(pods) == 1, (status, pods)
            assert pods[0]["status"]["phase"] == "Running" and "deletionTimestamp" not in pods[0]["metadata"]
            return pods[0]

        return wait_for(ready, "the workload to be ready", timeout=150)

    def assert_nothing_lost(self):
        pod = self.ready_pod()
        wait_for((self.witness / "log").exists, "the first write")
        acknowledged = set((self.witness / "log").read_text().split("\n")[:-1])
        assert not acknowledged - set(self.workload.exec(pod, "cat", "/data/log").split())

    def assert_nothing_left(self, said):
        """Beside the claim's own, only a PV that the output names may stay. Those are then freed."""
        assert_no_procedure(self.workload)
        assert [each["metadata"]["name"] for each in self.workload.list("PersistentVolumeClaim")] == [CLAIM]
        assert [each for each in self.workload.list("Pod") if "volgrow" in each["metadata"]["name"]] == []
        for pv in self.admin.list("/api/v1/persistentvolumes"):
            name, spec = pv["metadata"]["name"], pv["spec"]
            if spec["claimRef"]["namespace"] == self.workload.name:
                assert "volgrow.io/swap" not in json.dumps(
                    [pv["metadata"].get(key) for key in ("labels", "annotations")]
                )
                if name == self.claim["spec"]["volumeName"]:
                    assert spec[_POLICY] == "Delete"
                elif spec[_POLICY] != "Delete":
                    assert name in said, f"PV {name} stays, and nothing says so"
                    self.admin.patch(pv, {"spec": {_POLICY: "Delete"}})


class HelmSite(Site):
    """A Deployment and its PVC, from a chart."""

    kind = "Deployment"

    def install(self):
        claim = manifests.claim(CLAIM, self.workload.name, "{{ .Values.size }}", "{{ .Values.class }}")
        spec = self.pod_spec()
        spec["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": CLAIM}})
        changes = {"replicas": None, "strategy": {"type": "Recreate"}, "template": {"spec": spec}}
        owner = manifests.deployment("db", self.workload.name, [claim], spec=changes)
        (self.folder / "chart/templates").mkdir(parents=True)
        (self.folder / "chart/Chart.yaml").write_text("{apiVersion: v2, name: db, version: 1.0.0}")
        for each in (claim, owner):
            (self.folder / f"chart/templates/{each['kind']}.yaml").write_text(json.dumps(each))
        assert self.upgrade("320Mi", self.classes[0])

    def upgrade(self, size, class_name):
        words = ["upgrade", "--install", "db", self.folder / "chart", f"--set=size={size},class={class_name}"]
        return run(require_tool("helm"), *words, "--history-max=2", env=self.env, expect=None).returncode == 0


class PostgresqlSite(Site):
    def pod_spec(self):
        spec = postgresql.pod_spec(self.workload, "max_wal_size=32MB", "min_wal_size=32MB", nodes=2)
        [server] = spec["containers"]
        socket = {"name": "socket", "mountPath": "/tmp"}
        server["volumeMounts"].append(socket)
        mounts = [socket, {"name": "witness", "mountPath": "/witness"}]
        spec["containers"].append(
            server
            | {"name": "pgbench", "command": ["sh", "-c", _PGBENCH.replace("TERM", "INT")], "volumeMounts": mounts}
        )
        # With the default, each mount would widen the mode of PGDATA, which PostgreSQL then refuses.
        spec["securityContext"]["fsGroupChangePolicy"] = "OnRootMismatch"
        volumes = [*super().pod_spec()["volumes"], {"name": "socket", "emptyDir": {}}]
        return spec | {"volumes": volumes, "terminationGracePeriodSeconds": 10}

    def install(self):
        super().install()
        postgresql.wait_until_up(self.workload, self.ready_pod())
        self.workload.exec("db-0", "pgbench", "--initialize", "--quiet")
        (self.witness / "go").touch()
        wait_for(self._acknowledged, "the first commits")

    def _acknowledged(self):
        return sum(log.read_text().count("\n") for log in self.witness.glob("log-*"))

    def assert_nothing_lost(self):
        postgresql.wait_until_up(self.workload, self.ready_pod())
        acknowledged = self._acknowledged()
        balanced = "sum(delta) = (select sum(abalance) from pgbench_accounts)"
        query = f"select count(*) >= {acknowledged}, {balanced} from pgbench_history"
        assert postgresql.sql(self.workload, "db-0", query) == "t|t"
        self.workload.exec("db-0", "pg_amcheck", "--install-missing", "--heapallindexed", "--relation=pgbench_*")
