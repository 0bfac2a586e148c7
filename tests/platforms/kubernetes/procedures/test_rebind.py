"""`rebind` on the real cluster, where a released PV is destroyed within a second."""

import json

import pytest

import volgrow as library
from tests.platforms.kubernetes.procedures.kills import kills
from tests.platforms.kubernetes.procedures.moving import Database
from tests.support import manifests
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.root, pytest.mark.timeout(7200)]

REBIND = ("rebind", "pvc/data-db-0")


def test_a_typo_is_withdrawn_and_its_quota_freed(workload):
    workload.start_driver("--max-volume-size=1GiB", nodes=2, attaches=True)
    workload.start_resizer()
    quota = manifests.manifest(
        "v1", "ResourceQuota", "all", workload.name, spec={"hard": {"requests.storage": "320Ti"}}
    )
    db = Database(workload)
    workload.admin.patch(
        db.claim, {"metadata": {"labels": {"team": "shop"}, "annotations": {"example.com/backup": "daily"}}}
    )
    workload.request_size(db.claim, "320Ti")
    wait_for(lambda: "Infeasible" in str(db.claim["status"].get("allocatedResourceStatuses")))
    quota = workload.create(quota)
    wait_for(lambda: workload.admin.get(quota)["status"].get("used"))
    before, contents, pods = db.claim, db.contents(), db.pod_uids()

    assert "evict pod db-0" in db.run(*REBIND, "--dry-run").stderr
    assert "--yes" in db.run(*REBIND, expect=2).stderr
    assert db.pod_uids() == pods and db.volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    [move] = db.move(*REBIND)

    after = db.claim
    assert (move["action"], move["requested_bytes"], move["old_volume"]) == ("rebound", 320 * 2**20, None)
    assert after["metadata"]["uid"] != before["metadata"]["uid"]
    assert after["spec"] == manifests.merged(before["spec"], {"resources": {"requests": {"storage": "320Mi"}}})
    assert all(after["metadata"][key] == before["metadata"][key] for key in ("labels", "ownerReferences"))
    assert after["metadata"]["annotations"]["example.com/backup"] == "daily"
    assert db.contents() == contents
    wait_for(lambda: workload.admin.get(quota)["status"]["used"]["requests.storage"] == "320Mi")
    db.assert_tidy()


def test_a_terminating_claim_is_rescued_without_an_owner_that_has_gone(workload):
    workload.start_driver()
    keeper = workload.create(manifests.manifest("v1", "ConfigMap", "keeper", workload.name))
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "keeper", "uid": keeper["metadata"]["uid"]}
    claim = workload.claim("data", metadata={"ownerReferences": [owner]})
    workload.running_deployment("web", claim)
    workload.exec(workload.list("Pod")[0], "sh", "-c", "echo kept > /data/file")
    workload.admin.delete(keeper)
    wait_for(lambda: workload.admin.get(claim)["metadata"].get("deletionTimestamp"), "the garbage collector")

    other = workload.storage_class()
    [move] = library.rebind("pvc/data", class_name=other, yes=True, kubeconfig=str(workload.kubeconfig))

    claim = workload.admin.get(claim)
    assert not claim["metadata"].keys() & {"deletionTimestamp", "ownerReferences"}
    assert move.storage_class == claim["spec"]["storageClassName"] == other
    assert workload.volume_of(claim)["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    assert workload.exec(workload.list("Pod")[0], "cat", "/data/file") == "kept\n"


def test_an_owed_node_step_outlives_the_claim(workload, volgrow):
    workload.start_driver()
    workload.start_resizer()
    claim = workload.claim("data")
    workload.stop_pod(workload.running_pod("formats", claim))
    workload.request_size(claim, "640Mi")
    wait_for(lambda: "NodeResizePending" in str(workload.admin.get(claim)["status"]))
    # As external-resizer leaves it, by default.
    forgotten = {"volume.alpha.kubernetes.io/pre-resize-capacity": None}
    workload.admin.patch(workload.volume_of(claim), {"metadata": {"annotations": forgotten}})

    volgrow("rebind", "pvc/data", "--yes", env={"KUBECONFIG": workload.kubeconfig})

    assert workload.admin.get(claim)["status"]["capacity"]["storage"] == "320Mi"
    pod = workload.running_pod("app", claim)
    wait_for(lambda: workload.filesystem_bytes(pod, "/data") > 500 * 2**20)


def test_a_kill_at_any_write_loses_nothing(workload, start):
    workload.start_driver()
    db = Database(workload)
    contents, volume = db.contents(), db.claim["spec"]["volumeName"]
    classes = [workload.default_class, workload.storage_class()]

    def to_the_other_class():
        return [
            *REBIND,
            "--class",
            next(each for each in classes if each != db.claim["spec"]["storageClassName"]),
            "--yes",
        ]

    for kill in kills(workload, start, to_the_other_class, recoveries=("abort", "rerun"), only=(8,)):
        db.run(*(kill.arguments if kill.recovery == "rerun" else ["abort", "pvc/data-db-0", "--yes"]))
        db.assert_tidy()
        assert (db.contents(), db.claim["spec"]["volumeName"]) == (contents, volume), kill
        assert db.claim["spec"]["storageClassName"] == db.volume["spec"]["storageClassName"], kill
        assert kill.recovery == "abort" or db.claim["spec"]["storageClassName"] == kill.arguments[3], kill
        print("recovered:", kill.moment, kill.write, kill.recovery)


def test_a_claim_that_someone_else_creates_stops_it_and_the_record_is_not_needed(workload, start):
    workload.start_driver()
    db = Database(workload)
    contents, volume = db.contents(), db.volume
    kill = next(kills(workload, start, lambda: [*REBIND, "--yes"], only=(7,)))
    wait_for(lambda: db.claim is None, f"the claim to go after {kill}")
    wait_for(lambda: "volgrow holds" in json.dumps(workload.events()), "the set to be refused an empty claim")

    stranger = workload.create(manifests.claim("data-db-0", workload.name, "1Gi", "", spec={"volumeName": "elsewhere"}))
    for command in (REBIND, ("abort", "pvc/data-db-0")):
        assert "someone else has created" in db.run(*command, "--yes", expect=1).stderr
    assert workload.admin.get(volume)["spec"]["persistentVolumeReclaimPolicy"] == "Retain" and not db.pod_uids()

    workload.admin.delete(stranger)
    record = workload.admin.get(f"/api/v1/namespaces/{workload.name}/configmaps/volgrow-procedure-data-db-0")
    header = {"kind": "offline", "claim": "data-db-0", "command": ["resize", "pvc/data-db-0", "1Gi", "--offline"]}
    for forged in (json.dumps(header), "{"):
        workload.admin.patch(record, {"data": {"procedure.json": forged}})
        assert f"PV {volume['metadata']['name']}" in db.run("abort", "pvc/data-db-0", "--dry-run").stderr
    workload.admin.delete(record)
    db.run(*REBIND, "--yes")
    db.assert_tidy()
    assert db.contents() == contents
