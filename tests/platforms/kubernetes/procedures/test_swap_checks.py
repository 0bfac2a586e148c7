"""What `rebind` and `migrate` refuse before they write, and what a forged record cannot make them do."""

import json
import shlex

import pytest

from tests.platforms.kubernetes.procedures.moving import COPYING, assert_no_procedure
from tests.support import manifests
from volgrow.platforms.kubernetes.procedures.records import RecordHeader, record_body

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


@pytest.mark.parametrize(
    "line",
    [
        "rebind sts/db",
        "rebind pvc",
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
