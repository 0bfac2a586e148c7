"""What a build stores in a cluster: a StatefulSet's two ConfigMaps, and a claim's growth record."""

from tests.autoscale.scripted_kubelet import ScriptedKubelet
from tests.release.signals import BUDGETED, RECORD
from tests.support import api_proxy
from tests.support.scripted_driver import GIB

STEP = "+8MiB"


def start_set(workload):
    workload.start_driver()
    workload.start_resizer()
    workload.running_stateful_set("db", 1, spec={"template": {"spec": {"hostNetwork": True}}})  # as it was recorded


def identity(workload):
    """The values that differ from one cluster to the next, for a test to exchange."""
    (db,) = workload.list("StatefulSet", "apps/v1")
    dependents = [*workload.list("Pod"), *workload.list("PersistentVolumeClaim")]
    uids = {each["metadata"]["name"]: each["metadata"]["uid"] for each in (db, *dependents)}
    storage_class = db["spec"]["volumeClaimTemplates"][0]["spec"]["storageClassName"]
    return uids | {"revision": db["status"]["updateRevision"], "class": storage_class, "namespace": workload.name}


def record_set(build, recording, workload):
    """A run that has deleted the set, and was then refused its creation."""
    start_set(workload)
    was = identity(workload)
    with api_proxy.ApiProxy(workload.server) as proxy:
        refusal = api_proxy.answer(403, "Forbidden")
        proxy.inject(refusal, verb="create", resource="statefulsets", when=lambda seen: seen.is_write)
        kubeconfig = proxy.kubeconfig(namespace=workload.name)
        build("resize", "sts/db", STEP, "--yes", "--kubeconfig", kubeconfig, expect=1)
    records = [
        {key: each[key] for key in ("apiVersion", "kind", "data")}
        | {"metadata": {key: each["metadata"][key] for key in ("name", "namespace", "labels")}}
        for each in workload.list("ConfigMap")
        if "volgrow.io/record" in each["metadata"].get("labels", {})
    ]
    assert len(records) == 2
    recording.write("statefulset", {"identity": was, "config_maps": records})


def record_growth(build, recording, namespace):
    """The annotation after one step from 10Gi, which spends a budget of one change."""
    claim = namespace.bound_claim("data", "10Gi", metadata={"annotations": BUDGETED})
    with ScriptedKubelet(namespace, f"{namespace.name}-node") as kubelet:
        kubelet.report("data", 10 * GIB, 95)
        build("autoscale", "pvc", "--once", "--timeout", "3s", "--kubeconfig", namespace.kubeconfig, expect=3)
    recording.write("growth-record", namespace.admin.get(claim)["metadata"]["annotations"][RECORD])
