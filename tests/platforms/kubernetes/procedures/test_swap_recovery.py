"""`rebind`, `migrate` and `abort` when things have gone wrong. The tests play the controllers and the kubelet."""

import hashlib
import json
from contextlib import suppress

import pytest

from tests.platforms.kubernetes.procedures.kills import kills
from tests.platforms.kubernetes.procedures.moving import ADMISSION, COPYING, assert_no_procedure
from tests.support import manifests
from tests.support.admin_client import ApiError
from tests.support.waiting import wait_for
from volgrow.platforms.kubernetes.procedures.helper_pod import helper_name
from volgrow.platforms.kubernetes.procedures.holds import PolicyHold
from volgrow.platforms.kubernetes.pvc.records import RecordHeader, record_body

pytestmark = pytest.mark.root

HELPER = helper_name("migrate", "data")
POLICY = "persistentVolumeReclaimPolicy"


def path(namespace, plural, name):
    return f"/api/v1/namespaces/{namespace.name}/{plural}/{name}"


def find_claim(namespace, name="data"):
    """The name of a temporary PVC only starts with HELPER."""
    return next(
        (each for each in namespace.list("PersistentVolumeClaim") if each["metadata"]["name"].startswith(name)), None
    )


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


def succeed(namespace, pod, message=""):
    ended = {"name": "helper", "state": {"terminated": {"exitCode": 0, "message": message}}}
    namespace.admin.patch_status(pod, {"phase": "Succeeded", "containerStatuses": [ended]})
    return pod


def provision(namespace, staged, name="new", handle=None):
    """Like a provisioner, it does not bind the PVC."""
    made = {
        "metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": namespace.driver}},
        "spec": {POLICY: "Delete"},
    }
    name = f"{namespace.name}-{name}"
    return namespace.create(manifests.volume_for(staged, name, namespace.driver, handle or name, "512Mi", **made))


def policy_of(namespace, volume):
    return namespace.admin.get(volume)["spec"][POLICY]


def migrate_until_staged(namespace, launch, node_says=""):
    run = launch("migrate", "pvc/data", "--size=512Mi", *COPYING)
    succeed(namespace, copying_pod(namespace, run, "tools"), node_says)
    return run, copying_pod(namespace, run, "empty")


def migrate_until_the_last_copy(namespace, launch):
    run, probe = migrate_until_staged(namespace, launch)
    provision(namespace, find_claim(namespace, HELPER))
    succeed(namespace, probe)
    succeed(namespace, copying_pod(namespace, run, "both"))
    return run, copying_pod(namespace, run, "last")


def left_by_0_1_0(namespace, *, is_verified, handle=None):
    """The PVs' annotation and the temporary PVC as that version wrote them. Returns the claim and the new PV."""
    claim, class_name = namespace.bound_claim("data"), namespace.default_class
    labelled = {"labels": {"volgrow.io/helper": "true"}}
    staged = namespace.create(manifests.claim(HELPER, namespace.name, "512Mi", class_name, metadata=labelled))
    volumes = [namespace.volume_of(claim), provision(namespace, staged, "unproved", handle)]
    source, target = (
        {
            "name": each["metadata"]["name"],
            "policy": "Delete",
            "class_name": class_name,
            "claim_ref": each["spec"]["claimRef"],
        }
        for each in volumes
    )
    kept = {"labels": {}, "annotations": {}, "owners": [], "access_modes": ["ReadWriteOnce"]}
    note = {"kind": "migrate", "namespace": namespace.name, "claim": "data", "old_uid": claim["metadata"]["uid"]}
    note |= {"kept": kept, "source": source, "target": target if is_verified else None, "class_name": class_name}
    note |= {"requested_bytes": 2**29, "target_is_disposable": is_verified}
    label = hashlib.sha256(f"{namespace.name}/data".encode()).hexdigest()[:32]
    marks = {"labels": {"volgrow.io/swap": label}, "annotations": {"volgrow.io/swap": json.dumps(note)}}
    for volume in volumes[: 1 + is_verified]:
        namespace.admin.patch(volume, {"metadata": marks, "spec": {POLICY: "Retain"}})
    namespace.admin.patch(staged, {"spec": {"volumeName": target["name"]}})
    return claim, volumes[1]


@pytest.mark.parametrize("is_verified", [False, True])
def test_abort_retains_the_volume_of_a_migration_that_has_no_proof(namespace, launch, is_verified):
    claim, unproved = left_by_0_1_0(namespace, is_verified=is_verified)
    run = launch("abort", "pvc/data")
    let_go(namespace, HELPER)
    assert run.process.wait(120) == 0, run.log()
    assert (policy_of(namespace, unproved), policy_of(namespace, namespace.volume_of(claim))) == ("Retain", "Delete")
    assert "never proved empty" in run.log()


@pytest.mark.parametrize("is_verified", [False, True])
def test_a_migration_that_has_no_proof_resumes_on_another_volume(namespace, launch, is_verified):
    _, unproved = left_by_0_1_0(namespace, is_verified=is_verified)
    run = launch("migrate", "pvc/data", *COPYING)
    run.wait_for(lambda: namespace.list("Pod"), "a pod")
    assert policy_of(namespace, unproved) == "Retain" and not namespace.list("Pod")[0]["spec"].get("volumes")
    succeed(namespace, copying_pod(namespace, run, "tools"))
    let_go(namespace, HELPER)
    mounted = copying_pod(namespace, run, "empty")["spec"]["volumes"]
    assert {each["persistentVolumeClaim"]["claimName"] for each in mounted} - {"data"} != {HELPER}
    assert policy_of(namespace, unproved) == "Retain"
    assert "volgrow.io/swap" not in namespace.admin.get(unproved)["metadata"]["annotations"]


@pytest.mark.parametrize(("handle", "status"), [("own", 0), ("{}-data/inside", 1)])
def test_a_verified_copy_that_has_no_proof_is_used_only_if_apart_and_stays_retained(namespace, launch, handle, status):
    claim, unproved = left_by_0_1_0(namespace, is_verified=True, handle=handle.format(namespace.name))
    namespace.admin.delete(claim)
    namespace.admin.delete(find_claim(namespace, HELPER))
    run = launch("migrate", "pvc/data", *COPYING)
    home = bind(namespace, run)["spec"]["volumeName"]
    assert run.process.wait(120) == status, run.log()
    assert home == (claim["spec"]["volumeName"] if status else unproved["metadata"]["name"])
    assert {policy_of(namespace, each) for each in (unproved, namespace.volume_of(claim))} == {"Retain"}


def test_a_temporary_claim_stays_until_a_late_volume_has_been_retained(namespace, launch):
    annotations = {
        "example.com/snapshotPolicy": "daily",
        "example.com/cloneFromPVC": "a",
        "meta.helm.sh/release-name": "b",
    }
    namespace.bound_claim("data", metadata={"annotations": annotations})
    run, _ = migrate_until_staged(namespace, launch)
    run.process.kill()
    run.process.wait()
    staged = find_claim(namespace, HELPER)
    assert staged["metadata"]["annotations"] == {"example.com/snapshotPolicy": "daily"}
    assert "volgrow.io/retain-its-pv-first" in staged["metadata"]["finalizers"]
    namespace.admin.patch(staged, {"metadata": {"annotations": {"volume.kubernetes.io/storage-provisioner": "slow"}}})

    run = launch("abort", "pvc/data")
    run.wait_for_log("waiting for the provisioner")
    late = provision(namespace, staged)
    wait_for(lambda: find_claim(namespace, HELPER)["metadata"].get("deletionTimestamp"))
    assert policy_of(namespace, late) == "Retain"
    assert find_claim(namespace, HELPER)["metadata"]["finalizers"] == ["kubernetes.io/pvc-protection"]
    let_go(namespace, HELPER)
    assert run.process.wait(120) == 0, run.log()


@pytest.mark.parametrize("label", [None, {"level": "s0:c1,c2"}])
def test_under_selinux_a_live_volume_is_mounted_only_with_the_workloads_label(namespace, launch, label):
    claim = namespace.bound_claim("data")
    owner = namespace.create(manifests.stateful_set("db", namespace.name, 1, {}, ""))["metadata"]
    reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": owner["uid"], "controller": True}
    spec = manifests.pod("db-0", namespace.name, [claim])["spec"] | {
        "securityContext": {"seLinuxChangePolicy": "Recursive"}
    }
    spec["containers"][0] |= {"command": ["db"], "securityContext": {"seLinuxOptions": label}}
    namespace.pod("db-0", claim, spec=spec, metadata={"ownerReferences": [reference]})

    run = launch("migrate", "pvc/data", "--size=512Mi", *COPYING)
    run.wait_for(lambda: len(namespace.list("Pod")) == 2, "a pod")
    assert not namespace.list("Pod")[1]["spec"].get("volumes")
    succeed(namespace, copying_pod(namespace, run, "tools"), "selinux\n")
    probe = copying_pod(namespace, run, "empty")["spec"]
    assert probe["securityContext"].get("seLinuxOptions") == label
    assert probe["securityContext"]["seLinuxChangePolicy"] == "Recursive"
    assert any(each["persistentVolumeClaim"]["claimName"] == "data" for each in probe["volumes"]) == bool(label)


def test_a_volume_that_shares_storage_does_not_get_the_policy_delete_back(namespace, launch):
    claim = namespace.bound_claim("data", volume={"spec": {POLICY: "Delete"}})
    namespace.bound_claim("theirs", volume={"spec": {"csi": {"volumeHandle": f"{namespace.name}-data/theirs"}}})
    run = launch("rebind", "pvc/data")
    let_go(namespace, "data")
    bind(namespace, run)
    assert run.process.wait(120) == 0, run.log()
    assert policy_of(namespace, namespace.volume_of(claim)) == "Retain" and "keeps the policy Retain" in run.log()


def test_a_copy_is_not_used_if_the_hold_was_lifted_meanwhile(namespace, launch):
    claim = namespace.bound_claim("data")
    run, last = migrate_until_the_last_copy(namespace, launch)
    lift_hold(namespace, claim)
    succeed(namespace, last)

    let_go(namespace, HELPER)
    assert run.process.wait(120) == 1 and "lifted the hold" in run.log() and "was undone" in run.log(), run.log()
    assert find_claim(namespace) == claim
    assert_no_procedure(namespace)


def test_a_migration_that_resumes_with_no_claim_holds_the_pods_again(namespace, launch):
    claim = namespace.bound_claim("data")
    run, last = migrate_until_the_last_copy(namespace, launch)
    succeed(namespace, last)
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


@pytest.mark.parametrize("replicas", [1, 0])
def test_abort_restores_a_claim_that_was_deleted_during_the_last_copy_if_it_is_wanted(namespace, launch, replicas):
    claim = namespace.bound_claim("data")
    namespace.create(manifests.deployment("web", namespace.name, [claim], replicas))
    run, _ = migrate_until_the_last_copy(namespace, launch)
    run.process.kill()
    run.process.wait()
    namespace.admin.request("DELETE", path(namespace, "persistentvolumeclaims", "data"))

    run = launch("abort", "pvc/data")
    run.wait_for(lambda: not namespace.list("Pod"), "the helper pod, which keeps the PVC, to go")
    namespace.admin.patch(claim, {"metadata": {"finalizers": None}})
    if replicas:
        assert bind(namespace, run)["spec"]["volumeName"] == claim["spec"]["volumeName"]
    let_go(namespace, HELPER)
    assert run.process.wait(120) == 0, run.log()
    assert ("creating it again" if replicas else "someone else has deleted it") in run.log()
    assert replicas or (not find_claim(namespace) and policy_of(namespace, namespace.volume_of(claim)) == "Retain")
    assert_no_procedure(namespace)


def test_abort_gives_a_claim_that_had_no_volume_the_old_class(namespace, start, launch):
    namespace.create(manifests.claim("data", namespace.name, "1Gi", namespace.default_class))
    command = ["rebind", "pvc/data", "--volume", loose_volume(namespace), "--class", namespace.storage_class(), "--yes"]
    assert next(kills(namespace, start, lambda: command, only=(6,))).write[1:] == ("persistentvolumeclaims", "data")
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
