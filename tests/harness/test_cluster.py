"""The test cluster does what other tests rely on it for."""

import pytest

from tests.support import manifests
from tests.support.admin_client import ApiError, path_of
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.root, pytest.mark.slow]


def test_an_offline_volume_grows_only_between_two_nodes(workload):
    csi = workload.start_driver(nodes=2, offline=True)
    workload.start_resizer("--retry-interval-max=1s")
    claim = workload.claim()
    pod = workload.running_pod("first", claim, spec=manifests.on_node("node1"))
    workload.exec(pod, "sh", "-c", "echo kept > /data/file")
    assert [each["spec"]["nodeName"] for each in csi.attachments()] == ["node1"]

    workload.request_size(claim, "640Mi")
    wait_for(lambda: any("only be expanded offline" in event["message"] for event in workload.events(claim)))
    workload.stop_pod(pod)
    wait_for(lambda: workload.volume_of(claim)["spec"]["capacity"]["storage"] == "640Mi")

    moved = manifests.pod("second", workload.name, [claim], spec=manifests.on_node("node2"))
    moved["spec"]["containers"][0]["image"] = manifests.RSYNC_IMAGE
    pod = workload.running_pod("second", spec=moved["spec"])
    assert workload.filesystem_bytes(pod, "/data") > 500 * 2**20
    assert workload.exec(pod, "sh", "-c", "rsync -aHAXS /data/ /tmp/copy && cat /tmp/copy/file") == "kept\n"


def test_budgets_retention_policies_and_the_edit_role_take_effect(workload):
    csi = workload.start_driver()
    retention = {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}
    stateful_set = workload.running_stateful_set("db", 1, spec=retention)
    workload.create(manifests.disruption_budget("db", workload.name, maxUnavailable=0))
    eviction = manifests.manifest("policy/v1", "Eviction", "db-0", workload.name)
    with pytest.raises(ApiError, match="429"):
        workload.admin.request("POST", f"{path_of(workload.list('Pod')[0])}/eviction", eviction)

    editor = ["--kubeconfig", workload.editor().kubeconfig]
    assert "Forbidden" in workload.server.kubectl(*editor, "get", "pv", expect=1).stderr
    workload.server.kubectl(*editor, "scale", "--replicas=0", "sts", stateful_set["metadata"]["name"])
    wait_for(lambda: not csi.volumes(), "the PV to be deleted")
