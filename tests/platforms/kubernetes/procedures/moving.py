"""A workload whose data can be checked, for the tests of `rebind` and `migrate`."""

import json

from tests.support import manifests
from tests.support.programs import run_volgrow
from tests.support.waiting import wait_for

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
DELETES_ITS_CLAIMS = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete", "whenScaled": "Delete"}}
COPYING = ("--image", manifests.RSYNC_IMAGE)
_FILL = """cd /data; mkdir -p 'odd dir'; dd if=/dev/urandom of=big bs=1M count=8; echo one > 'odd dir/a'
ln 'odd dir/a' hard; ln -s big soft; mkfifo pipe; mknod zero c 1 5
dd if=/dev/urandom of=holes bs=4k seek=250000 count=1
chown 12:34 big .; chmod 4750 big; chmod 2770 .; touch -t 200102030405 hard"""
_LIST = (
    "cd /data; find . | sort | while read -r n; do stat -c '%n %F %a %u %g %h %Y' \"$n\"; done; md5sum big hard *.txt"
)
# Each line goes to the volume and then to a witness on the node, so the volume must have all that the witness has.
_WRITE = """trap exit TERM; while :; do
line=$(cat /proc/sys/kernel/random/uuid); echo $line >> /data/log && echo $line >> /witness/log; sleep 0.1; done"""


class Database:
    """A StatefulSet that deletes its claims when it can, on PVs that are destroyed when they are released."""

    def __init__(self, workload, size="320Mi", replicas=1, *, witness=None, **spec):
        self.workload, self.admin, self.replicas = workload, workload.admin, replicas
        if witness:
            pod = manifests.pod_spec(["data"]) | {"terminationGracePeriodSeconds": 20}
            pod["containers"][0]["command"] = ["sh", "-c", _WRITE]
            pod["containers"][0]["volumeMounts"].append({"name": "witness", "mountPath": "/witness"})
            pod["volumes"] = [{"name": "witness", "hostPath": {"path": witness, "type": "DirectoryOrCreate"}}]
            spec["template"] = {"spec": pod}
        workload.running_stateful_set("db", replicas, {"data": size}, spec=DELETES_ITS_CLAIMS | spec)
        wait_for(lambda: self.claim["metadata"].get("ownerReferences"), "the set to own its claim")
        for ordinal in range(replicas):
            self.sh(f"{_FILL}; echo {ordinal} > ordinal.txt", ordinal)

    @property
    def claim(self):
        return self.admin.find(f"/api/v1/namespaces/{self.workload.name}/persistentvolumeclaims/data-db-0")

    @property
    def volume(self):
        return self.workload.volume_of(self.claim)

    def sh(self, script, ordinal=0):
        return self.workload.exec(f"db-{ordinal}", "sh", "-ec", script)

    def contents(self, ordinal=0):
        return self.sh(_LIST, ordinal)

    def run(self, *arguments, expect=0, kubeconfig=None):
        env = {"KUBECONFIG": kubeconfig or self.workload.kubeconfig}
        return run_volgrow(*arguments, env=env, expect=expect, timeout=900)

    def move(self, *arguments):
        return json.loads(self.run(*arguments, "--yes", "-o", "json").stdout)

    def pod_uids(self):
        return {pod["metadata"]["uid"] for pod in self.workload.list("Pod")}

    def wait_until_running(self):
        def running():
            pods = self.workload.list("Pod")
            up = [
                pod
                for pod in pods
                if pod["status"]["phase"] == "Running" and not pod["metadata"].get("deletionTimestamp")
            ]
            return len(up) == len(pods) == self.replicas

        wait_for(running, "the replicas, and no other pod, to run", timeout=180)

    def assert_tidy(self):
        """Each claim is on a PV with its old policy, every other PV is retained, and nothing of ours is left."""
        self.wait_until_running()
        claims = self.workload.list("PersistentVolumeClaim")
        assert [each["metadata"]["name"] for each in claims] == [f"data-db-{n}" for n in range(self.replicas)]
        in_use = {each["spec"]["volumeName"] for each in claims}

        def volumes_are_settled():
            for volume in self.workload.csi.volumes():
                state = volume["status"]["phase"], volume["spec"]["persistentVolumeReclaimPolicy"]
                assert state == (
                    ("Bound", "Delete") if volume["metadata"]["name"] in in_use else ("Released", "Retain")
                )
                assert "volgrow.io/swap" not in json.dumps(
                    [volume["metadata"].get(key) for key in ("labels", "annotations")]
                )
            return True

        wait_for(volumes_are_settled)
        assert_no_procedure(self.workload)


def assert_no_procedure(namespace):
    assert not [each for each in namespace.list("ConfigMap") if each["metadata"]["name"].startswith("volgrow")]
    policies = namespace.admin.list(f"{ADMISSION}/validatingadmissionpolicies")
    assert f'"{namespace.name}"' not in json.dumps(policies)
