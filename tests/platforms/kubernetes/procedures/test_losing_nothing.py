"""`migrate` on the real cluster, under provisioners and users that could make it lose data."""

import json
import os
import shlex

import pytest

from tests.platforms.kubernetes.procedures.folder_provisioner import provisioning_folders
from tests.platforms.kubernetes.procedures.moving import COPYING
from tests.support import manifests
from tests.support.admin_client import path_of
from tests.support.programs import VOLGROW, run_volgrow
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.root, pytest.mark.timeout(900)]


@pytest.fixture
def top(workload):
    return workload.cluster.folder / f"folders-{workload.name}"


def run(workload, *words, expect=0):
    return run_volgrow(*words, "--yes", env={"KUBECONFIG": workload.kubeconfig}, expect=expect, timeout=400)


def migrate(workload, size, expect=0):
    return run(workload, "migrate", "pvc/data", "--size", size, *COPYING, "-o", "json", expect=expect)


def test_a_folder_named_after_the_claim_is_a_new_one_each_time(workload, top):
    with provisioning_folders(workload, top, lambda claim: claim["name"]) as volumes:
        claim = workload.claim("data")
        (top / "data/table").write_text("rows")
        os.setxattr(top / "data/table", "trusted.overlay.opaque", b"y")
        [first], [second] = (json.loads(migrate(workload, size).stdout) for size in ("400Mi", "500Mi"))
        assert not any("trusted" in each for each in second["not_copied"])
        assert "file flags, such as immutable" in second["not_copied"]  # this image has no chattr

        for move in (first, second):
            assert "deleted by its provisioner" in run(workload, *shlex.split(move["free_command"])[1:]).stdout
        [folder], [volume] = top.iterdir(), volumes()
        assert volume["metadata"]["name"] == workload.admin.get(claim)["spec"]["volumeName"]
        assert volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        assert (folder / "table").read_text() == "rows"
        assert os.getxattr(folder / "table", "trusted.overlay.opaque") == b"y"


@pytest.mark.parametrize(
    ("default", "reason"), [("", "shares storage with PV"), ("link-to-live", "is the old one, or a folder in it")]
)
def test_a_folder_named_after_an_annotation_is_neither_written_nor_deleted(workload, top, default, reason):
    key = "example.com/storage-path"
    with provisioning_folders(workload, top, lambda claim: claim.get("annotations", {}).get(key, default)) as volumes:
        for name in ("data", "theirs"):
            workload.claim(name, metadata={"annotations": {key: name}})
        (top / "theirs/table").write_text("rows")
        (top / "link-to-live").symlink_to("data")  # which is empty

        error = migrate(workload, "400Mi", expect=1).stderr
        assert reason in error and "is retained" in error and "was undone" in error
        [left] = wait_for(lambda: [each for each in volumes() if each["status"]["phase"] == "Released"])
        assert left["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
        run(workload, "delete", f"pv/{left['metadata']['name']}", expect=1)
        assert (top / "theirs/table").read_text() == "rows" and not list((top / "data").iterdir())


@pytest.mark.parametrize("may_ask_the_kubelet", [True, False])
def test_the_last_copy_waits_for_a_pod_that_was_deleted_by_force(workload, top, start, may_ask_the_kubelet):
    with provisioning_folders(workload, top, lambda claim: claim["uid"]):
        claim = workload.claim("data")
        pod = manifests.pod("web", workload.name, [claim])["spec"] | {"terminationGracePeriodSeconds": 15}
        slow = "trap 'touch /data/stopping; sleep 12; echo last > /data/words; exit' TERM; sleep 999 & wait"
        pod["containers"][0]["command"] = ["sh", "-c", slow]
        workload.running_deployment("web", claim, spec={"template": {"spec": pod}})
        [pod], old = workload.list("Pod"), top / claim["metadata"]["uid"]
        admission = "validatingadmissionpolicies validatingadmissionpolicybindings"
        rules = [
            manifests.rule("persistentvolumes", "get list patch"),
            manifests.rule(admission, "get create patch delete", "admissionregistration.k8s.io"),
            *([manifests.rule("nodes/proxy", "get")] if may_ask_the_kubelet else []),
        ]
        env = {"KUBECONFIG": workload.editor(rules).kubeconfig}

        migration = start(VOLGROW, "migrate", "pvc/data", "--size=400Mi", *COPYING, "--yes", env=env)
        migration.wait_for((old / "stopping").exists, "the eviction", timeout=180)
        workload.admin.request("DELETE", f"{path_of(pod)}?gracePeriodSeconds=0")
        assert migration.process.wait(300) == 0, migration.log()

        wait_for((old / "words").exists)
        [new] = (each for each in top.iterdir() if each != old)
        assert (new / "words").read_text() == "last\n"
        assert ("to stop the containers" if may_ask_the_kubelet else "the grace period") in migration.log()
