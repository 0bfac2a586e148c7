"""`rebind`, `migrate` and `abort` when things have gone wrong. The tests play the controllers and the kubelet."""

import json
from contextlib import suppress

import pytest

from tests.platforms.kubernetes.procedures.kills import kills
from tests.platforms.kubernetes.procedures.moving import ADMISSION, COPYING, assert_no_procedure
from tests.support import manifests
from tests.support.admin_client import ApiError
from tests.support.programs import VOLGROW
from tests.support.waiting import wait_for
from volgrow.platforms.kubernetes.procedures.helper_pods import helper_name
from volgrow.platforms.kubernetes.procedures.policy_hold import PolicyHold
from volgrow.platforms.kubernetes.procedures.records import RecordHeader, record_body

pytestmark = pytest.mark.root

HELPER = helper_name("migrate", "data")


@pytest.fixture
def launch(namespace, start):
    return lambda *words: start(VOLGROW, *words, "--yes", env={"KUBECONFIG": namespace.kubeconfig})


def path(namespace, plural, name):
    return f"/api/v1/namespaces/{namespace.name}/{plural}/{name}"


def find_claim(namespace, name="data"):
    return namespace.admin.find(path(namespace, "persistentvolumeclaims", name))


def hold_binding(namespace):
    return f"{ADMISSION}/validatingadmissionpolicybindings/{PolicyHold(None, namespace.name, 'data').name}"


def lift_hold(namespace, claim):
    namespace.admin.delete(hold_binding(namespace))

    def write_from_a_pod():
        with suppress(ApiError):
            return namespace.pod("writer", claim, phase="Succeeded", node=None)

    namespace.admin.delete(wait_for(write_from_a_pod, "the hold to end"))


def let_go(namespace, name):
    wait_for(lambda: find_claim(namespace, name)["metadata"].get("deletionTimestamp"), f"pvc/{name} to be deleted")
    namespace.admin.patch(find_claim(namespace, name), {"metadata": {"finalizers": None}})


def bind(namespace, run):
    run.wait_for(lambda: find_claim(namespace), "the new PVC")
    claim = find_claim(namespace)
    namespace.admin.patch(namespace.volume_of(claim), {"spec": {"claimRef": {"uid": claim["metadata"]["uid"]}}})
    return namespace.admin.patch_status(claim, {"phase": "Bound"})


def loose_volume(namespace):
    gone = manifests.claim("data", namespace.name, "1Gi", namespace.default_class, metadata={"uid": "has-gone"})
    namespace.create(manifests.volume_for(gone, f"{namespace.name}-loose", namespace.driver, "loose", "1Gi"))
    return f"{namespace.name}-loose"


def copying_pod(namespace, run, job):
    def find():
        return [pod for pod in namespace.list("Pod") if job in pod["spec"]["containers"][0]["command"]]

    run.wait_for(find, f"the {job} copy")
    return find()[0]


def migrate_until_the_last_copy(namespace, launch):
    run = launch("migrate", "pvc/data", "--size=512Mi", *COPYING)
    first, staged, name = copying_pod(namespace, run, "first"), find_claim(namespace, HELPER), f"{namespace.name}-new"
    namespace.create(manifests.volume_for(staged, name, namespace.driver, name, "512Mi"))
    namespace.admin.patch(staged, {"spec": {"volumeName": name}})
    namespace.admin.patch_status(first, {"phase": "Succeeded"})
    return run, copying_pod(namespace, run, "last")


def test_a_copy_is_not_used_if_the_hold_was_lifted_meanwhile(namespace, launch):
    claim = namespace.bound_claim("data")
    run, last = migrate_until_the_last_copy(namespace, launch)
    lift_hold(namespace, claim)
    namespace.admin.patch_status(last, {"phase": "Succeeded"})

    let_go(namespace, HELPER)
    assert run.process.wait(120) == 1 and "lifted the hold" in run.log() and "was undone" in run.log(), run.log()
    assert find_claim(namespace) == claim
    assert_no_procedure(namespace)


def test_a_migration_that_resumes_with_no_claim_holds_the_pods_again(namespace, launch):
    claim = namespace.bound_claim("data")
    run, last = migrate_until_the_last_copy(namespace, launch)
    namespace.admin.patch_status(last, {"phase": "Succeeded"})
    run.wait_for(lambda: find_claim(namespace)["metadata"].get("deletionTimestamp"), "the deletion")
    run.process.kill()
    run.process.wait()
    let_go(namespace, "data")
    lift_hold(namespace, claim)

    run = launch("migrate", "pvc/data", "--size=512Mi", *COPYING)
    let_go(namespace, HELPER)
    assert namespace.admin.find(hold_binding(namespace))
    assert bind(namespace, run)["spec"]["volumeName"] == f"{namespace.name}-new"
    assert run.process.wait(120) == 0, run.log()


def test_abort_restores_a_claim_that_was_deleted_during_the_last_copy(namespace, launch):
    claim = namespace.bound_claim("data")
    run, _ = migrate_until_the_last_copy(namespace, launch)
    run.process.kill()
    run.process.wait()
    namespace.admin.request("DELETE", path(namespace, "persistentvolumeclaims", "data"))

    run = launch("abort", "pvc/data")
    run.wait_for(lambda: not namespace.list("Pod"), "the helper pod, which keeps the PVC, to go")
    namespace.admin.patch(claim, {"metadata": {"finalizers": None}})
    assert bind(namespace, run)["spec"]["volumeName"] == claim["spec"]["volumeName"]
    let_go(namespace, HELPER)
    assert run.process.wait(120) == 0, run.log()
    assert_no_procedure(namespace)


def test_abort_gives_a_claim_that_had_no_volume_the_old_class(namespace, start, launch):
    namespace.create(manifests.claim("data", namespace.name, "1Gi", namespace.default_class))
    command = ["rebind", "pvc/data", "--volume", loose_volume(namespace), "--class", namespace.storage_class(), "--yes"]
    assert next(kills(namespace, start, lambda: command, only=(5,))).write[1:] == ("persistentvolumeclaims", "data")
    let_go(namespace, "data")

    run = launch("abort", "pvc/data")
    assert bind(namespace, run)["spec"]["storageClassName"] == namespace.default_class
    assert run.process.wait(120) == 0, run.log()
    assert_no_procedure(namespace)


@pytest.mark.parametrize(
    ("kind", "key"), [("rebind", "procedure.json"), ("rebind", "details.json"), ("migrate", "details.json")]
)
def test_the_rebind_that_abort_advises_replaces_a_damaged_record(namespace, launch, kind, key):
    body = record_body(RecordHeader(kind, "data", (kind, "pvc/data")), {}, None)
    record = manifests.merged(manifests.manifest("v1", "ConfigMap", "", namespace.name), body)
    namespace.create(manifests.merged(record, {"data": {key: "{"}}))
    run = launch("abort", "pvc/data")
    assert run.process.wait(120) == 1 and "volgrow rebind pvc/data --volume PV" in run.log()

    run = launch("rebind", "pvc/data", "--volume", loose_volume(namespace))
    bind(namespace, run)
    assert run.process.wait(120) == 0, run.log()
    assert_no_procedure(namespace)


def test_a_set_whose_first_replica_is_down_can_migrate(namespace, volgrow):
    wanted = manifests.stateful_set("db", namespace.name, 2, {"data": "1Gi"}, namespace.default_class)
    created = namespace.create(manifests.merged(wanted, {"spec": {"podManagementPolicy": "OrderedReady"}}))
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": created["metadata"]["uid"]}
    metadata = {"ownerReferences": [owner | {"controller": True}]}
    for ordinal, is_ready in enumerate(("False", "True")):
        pod = namespace.pod(f"db-{ordinal}", namespace.bound_claim(f"data-db-{ordinal}"), node=None, metadata=metadata)
        namespace.admin.patch_status(pod, {"conditions": [{"type": "Ready", "status": is_ready}]})

    command = ["migrate", "sts/db", "--size=512Mi", "--claims-only", *COPYING, "--dry-run", "-o", "json"]
    moves = json.loads(volgrow(*command, env={"KUBECONFIG": namespace.kubeconfig}, expect=0).stdout)
    assert [each["target"] for each in moves if each["action"] == "would-migrate"] == ["pvc/data-db-0", "pvc/data-db-1"]
