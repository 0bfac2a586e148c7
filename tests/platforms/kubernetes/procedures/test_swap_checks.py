"""What `rebind` and `migrate` refuse before they write, and what a forged record cannot make them do."""

import json
import shlex

import pytest

import volgrow as library
from tests.platforms.kubernetes.procedures.moving import COPYING, assert_no_procedure
from tests.support import manifests
from tests.support.api_proxy import ApiProxy
from volgrow.platforms.kubernetes.procedures.shared_storage import overlaps
from volgrow.platforms.kubernetes.pvc.records import RecordHeader, record_body

pytestmark = pytest.mark.root

DELETE = {"spec": {"persistentVolumeReclaimPolicy": "Delete"}}


@pytest.fixture
def run(namespace, volgrow):
    def run_here(*arguments, expect=1, account=namespace):
        return volgrow(*arguments, "--yes", env={"KUBECONFIG": account.kubeconfig}, expect=expect)

    return run_here


@pytest.fixture
def refusal(namespace, run):
    """The error of a command that must leave every PVC and PV untouched."""

    def everything():
        volumes = namespace.admin.list("/api/v1/persistentvolumes")
        return namespace.list("PersistentVolumeClaim"), namespace.list("Pod"), volumes

    def refuse(*arguments, **options):
        before, error = everything(), run(*arguments, **options).stderr
        assert everything() == before
        return error

    return refuse


def released_volume(namespace, name, claim_namespace, claim_name):
    gone = manifests.claim(claim_name, claim_namespace, "1Gi", "", metadata={"uid": "of-a-claim-that-has-gone"})
    volume = namespace.create(manifests.volume_for(gone, f"{namespace.name}-{name}", namespace.driver, name, "1Gi"))
    return namespace.admin.patch_status(volume, {"phase": "Released"})["metadata"]["name"]


def forge(namespace, command, **details):
    details = {"old_uid": "forged", "old_volume": "", "ready_pods": 0} | details
    body = record_body(RecordHeader(command[0], "data", tuple(command)), details, None)
    namespace.create(manifests.merged(manifests.manifest("v1", "ConfigMap", "", namespace.name), body))


def as_if_rebound(namespace, claim):
    fields = {"fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {"f:volumeName": {}}}}
    writer = {"manager": "volgrow", "operation": "Update", "apiVersion": "v1"} | fields
    return namespace.admin.patch(claim, {"metadata": {"managedFields": [writer]}})


def test_rebind_refuses_what_could_lose_data(namespace, refusal):
    claim = namespace.bound_claim("data", volume=DELETE)
    theirs = namespace.bound_claim("theirs")["spec"]["volumeName"]
    assert "is held by pvc/theirs" in refusal("rebind", "pvc/data", "--volume", theirs)
    assert "does not exist" in refusal("rebind", "pvc/data", "--volume", "absent")
    foreign = namespace.storage_class(driver="other.example.com")
    assert "is for other.example.com" in refusal("rebind", "pvc/data", "--class", foreign)
    assert "patch persistentvolumes" in refusal("rebind", "pvc/data", account=namespace.editor())

    namespace.request_size(claim, "320Ti")
    calling = {
        "allocatedResources": {"storage": "320Ti"},
        "allocatedResourceStatuses": {"storage": "ControllerResizeInProgress"},
    }
    namespace.admin.patch_status(claim, calling)
    assert "no final answer" in refusal("rebind", "pvc/data")

    namespace.admin.patch_status(claim, {"allocatedResourceStatuses": {"storage": "ControllerResizeInfeasible"}})
    namespace.pod("bare", claim)
    assert "Stop it yourself" in refusal("rebind", "pvc/data")
    namespace.admin.request("DELETE", f"/api/v1/namespaces/{namespace.name}/persistentvolumeclaims/data")
    assert "Do not stop it before you have run\n  kubectl patch pv" in refusal("rebind", "pvc/data")
    namespace.admin.request("DELETE", f"/api/v1/persistentvolumes/{claim['spec']['volumeName']}")
    assert "is being deleted" in refusal("rebind", "pvc/data")
    assert_no_procedure(namespace)


def test_rebind_refuses_a_pvc_that_a_scoped_quota_would_not_let_back(namespace, refusal):
    namespace.bound_claim("data", spec={"volumeAttributesClassName": "gold"})
    scope = {"scopeName": "VolumeAttributesClass", "operator": "In", "values": ["gold"]}
    limits = {"hard": {"requests.storage": "512Mi"}}
    spec = limits | {"scopeSelector": {"matchExpressions": [scope]}}
    quota = namespace.create(manifests.manifest("v1", "ResourceQuota", "gold", namespace.name, spec=spec))
    namespace.admin.patch_status(quota, limits | {"used": {"requests.storage": "1Gi"}})
    [volume] = [
        each for each in namespace.admin.list("/api/v1/persistentvolumes") if namespace.name in json.dumps(each)
    ]
    namespace.admin.patch(volume, {"spec": {"volumeAttributesClassName": "gold"}})
    assert "the quota gold" in refusal("rebind", "pvc/data", "--class", namespace.storage_class())


def test_migrate_refuses_with_the_reason(namespace, refusal):
    namespace.bound_claim("data")
    namespace.bound_claim("raw", spec={"volumeMode": "Block"})
    assert "Block" in refusal("migrate", "pvc/raw", *COPYING)
    assert "no StorageClass absent" in refusal("migrate", "pvc/data", "--class", "absent", *COPYING)

    limits = {"hard": {"requests.storage": "2304Mi"}}
    quota = namespace.create(manifests.manifest("v1", "ResourceQuota", "all", namespace.name, spec=limits))
    namespace.admin.patch_status(quota, limits | {"used": {"requests.storage": "2Gi"}})
    assert "needs 512MiB of requests.storage, and the quota all has 256MiB" in refusal(
        "migrate", "pvc/data", "--size=512Mi", *COPYING
    )

    restricted = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    namespace.admin.patch(f"/api/v1/namespaces/{namespace.name}", restricted)
    assert "keep the files' owners" in refusal("migrate", "pvc/data", "--size=256Mi", *COPYING)
    assert_no_procedure(namespace)


def test_the_plan_names_what_the_copy_cannot_have(namespace, run):
    namespace.bound_claim("data", metadata={"annotations": {"example.com/storage-path": "shop"}})
    for level, is_lost in (("privileged", False), ("baseline", True)):
        labels = {"pod-security.kubernetes.io/enforce": level}
        namespace.admin.patch(f"/api/v1/namespaces/{namespace.name}", {"metadata": {"labels": labels}})
        result = run("migrate", "pvc/data", "--size=512Mi", *COPYING, "--dry-run", "-o", "json", expect=0)
        for text in (result.stderr, " ".join(json.loads(result.stdout)[0]["not_copied"])):
            assert "NFSv4" in text and "example.com/storage-path" in text
            assert ("trusted.*" in text) == ("such as immutable" in text) == is_lost


@pytest.mark.parametrize("command", ["resize pvc/data 2GiB --finish", "migrate pvc/data"])
def test_no_pod_of_ours_starts_with_an_fs_group(namespace, refusal, command):
    async def as_a_webhook(exchange):
        exchange.fire()
        exchange._body = exchange._body.replace(b'"runAsUser"', b'"fsGroup":2000,"runAsUser"')
        return await exchange.relay()

    namespace.bound_claim("data")
    with ApiProxy(namespace.server) as proxy:
        proxy.inject(as_a_webhook, verb="create", resource="pods", times=float("inf"))
        kubeconfig = proxy.kubeconfig(namespace=namespace.name)
        assert "fsGroup" in refusal(*command.split(), *COPYING, "--timeout=3s", "--kubeconfig", kubeconfig)


def left_volume(namespace, claim="data", **changes):
    name = released_volume(namespace, f"left-{claim}", namespace.name, claim)
    left = {"metadata": {"annotations": {"volgrow.io/former-reclaim-policy": "Delete"}}}
    return namespace.admin.patch(f"/api/v1/persistentvolumes/{name}", manifests.merged(left, changes))


def test_delete_frees_only_a_volume_that_a_claim_has_left_for_other_storage(namespace, run, refusal):
    left = left_volume(namespace)
    target = f"pv/{left['metadata']['name']}"
    assert "may be the last copy" in refusal("delete", target)
    home = namespace.bound_claim("data")["spec"]["volumeName"]
    assert "not Released" in refusal("delete", f"pv/{home}")
    assert "no migration" in refusal("delete", f"pv/{released_volume(namespace, 'plain', namespace.name, 'data')}")
    namespace.admin.patch(left, {"metadata": {"annotations": {"volgrow.io/left-by": "an-earlier-claim"}}})
    assert "no migration" in refusal("delete", target)
    namespace.admin.patch(left, {"metadata": {"annotations": {"volgrow.io/left-by": None}, "finalizers": None}})
    inner = namespace.bound_claim("inner", volume={"spec": {"csi": {"volumeHandle": "left-data/inner"}}})
    assert "shares storage" in refusal("delete", target)
    namespace.admin.delete(namespace.volume_of(inner))

    assert "the data stays" in refusal("delete", target, "--dry-run", expect=0)
    with pytest.raises(library.BadInput, match="yes=True"):
        library.delete(target, kubeconfig=str(namespace.kubeconfig))
    result = run("delete", target, expect=0)
    assert "no provisioner will remove" in result.stdout and "something else has created" in result.stderr
    assert namespace.admin.find(left) is None


def test_delete_does_not_report_a_volume_as_gone_that_its_provisioner_has_not_removed(namespace, run):
    namespace.bound_claim("data")
    left = left_volume(namespace, metadata={"annotations": {"pv.kubernetes.io/provisioned-by": "absent"}})
    assert "still exists" in run("delete", f"pv/{left['metadata']['name']}", "--timeout=1s", expect=3).stderr
    assert namespace.admin.get(left)["spec"]["persistentVolumeReclaimPolicy"] == "Delete"


def on(node, path):
    return {"local": {"path": path}, "nodeAffinity": manifests.node_affinity([node])}


def csi(handle, **attributes):
    return {"csi": {"driver": "nfs.csi.k8s.io", "volumeHandle": handle, "volumeAttributes": attributes}}


@pytest.mark.parametrize(
    ("one", "other", "is_shared"),
    [
        ({"hostPath": {"path": "/srv//a/"}}, on("n1", "/srv/a/b"), True),
        ({"hostPath": {"path": "/srv/a"}}, {"hostPath": {"path": "/srv/ab"}}, False),
        (on("n1", "/mnt/ssd"), on("n1", "/mnt/ssd"), True),
        (on("n1", "/mnt/ssd"), on("n2", "/mnt/ssd"), False),
        ({"nfs": {"server": "a", "path": "/x"}}, {"nfs": {"server": "b", "path": "/x"}}, False),
        ({"nfs": {"server": "a", "path": "/x"}}, csi("h", server="a", share="/x", subDir="y"), True),
        (
            csi("a#x#y#pv1", server="a", share="x", subdir="y"),
            csi("a#x#y#pv2", server="a", share="x", subdir="y"),
            True,
        ),
        (
            csi("a#x#y#pv1", server="a", share="x", subdir="y"),
            csi("a#x#z#pv2", server="a", share="x", subdir="z"),
            False,
        ),
        (csi("fs-1"), csi("fs-1:/shop"), True),
        (csi("vol-1"), csi("vol-12"), False),
    ],
)
def test_storage_is_shared_if_paths_or_handles_are_equal_or_nested(one, other, is_shared):
    assert overlaps(one, other) == overlaps(other, one) == is_shared


@pytest.mark.parametrize(
    "line",
    [
        "rebind sts/db",
        "rebind pvc",
        "delete pvc/data",
        "delete pv/data --keep-data",
        "delete data --dry-run",
        "rebind data",
        "rebind pvc/data --volume ../x",
        "migrate pvc/data --image i --size +1G",
        "migrate pvc/data --image i --size 400",
        "migrate pvc/data --image 'a b'",
        "migrate sts/db --image i",
    ],
)
def test_bad_usage_is_named(run, line):
    assert run(*shlex.split(line), expect=2).stderr.startswith("error: ")


@pytest.mark.parametrize(
    "command", [["rebind", "pvc/data"], ["migrate", "pvc/data", *COPYING]], ids=lambda each: each[0]
)
def test_a_forged_record_reaches_no_other_volume(namespace, run, refusal, command):
    claim = as_if_rebound(namespace, namespace.bound_claim("data", volume=DELETE))
    victim = released_volume(namespace, "victim", "payroll", "data")
    forge(namespace, command, old_volume=victim)
    assert victim not in refusal("abort", "pvc/data", expect=0)

    forge(namespace, command, old_volume=victim)
    [move] = json.loads(run(*command, "-o", "json", expect=0).stdout)
    assert (move["volume"], move["free_command"]) == (claim["spec"]["volumeName"], None)

    namespace.admin.delete(claim)
    forge(namespace, command, old_volume=victim)
    assert "does not exist" in refusal(*command)
    refusal("abort", "pvc/data", expect=0)
    assert_no_procedure(namespace)


def test_a_record_alone_does_not_show_that_a_rebind_is_done(namespace, run):
    claim = namespace.bound_claim("data")
    forge(namespace, ["rebind", "pvc/data"])
    assert "delete the PVC" in run("rebind", "pvc/data", "--dry-run", expect=0).stderr
    as_if_rebound(namespace, claim)
    assert "delete the PVC" not in run("rebind", "pvc/data", "--dry-run", expect=0).stderr
    namespace.request_size(claim, "320Ti")
    assert "delete the PVC" in run("rebind", "pvc/data", "--dry-run", expect=0).stderr


def test_a_forged_command_cannot_take_another_namespaces_volume(namespace, refusal):
    namespace.bound_claim("data")
    command = ["rebind", "pvc/data", "--volume", released_volume(namespace, "victim", "payroll", "salaries")]
    forge(namespace, command)
    assert "another namespace's data" in refusal(*command)
