"""Expansions that involve two real kubelets."""

import pytest

from tests.resizer.bed import conditions
from tests.support import manifests
from tests.support.scripted_driver import EXPAND, NODE_EXPAND
from tests.support.waiting import wait_for

pytestmark = pytest.mark.root

GROWN_BYTES = (640 - 64) * 2**20  # XFS keeps 64 MiB for its log.


def wait_until_grown(workload, claim):
    def grown():
        status = workload.admin.get(claim)["status"]
        assert (status["capacity"]["storage"], status.get("conditions")) == ("640Mi", None), status
        return True

    wait_for(grown, "the PVC to finish")


def test_a_shared_volume_gets_its_node_step_on_each_node(workload):
    csi = workload.start_driver(nodes=2, attaches=True)
    workload.start_resizer()
    claim = workload.claim(spec={"accessModes": ["ReadWriteMany"]})
    pods = [workload.running_pod(f"on-{node}", claim, spec=manifests.on_node(node)) for node in csi.plugins]

    workload.request_size(claim, "640Mi")
    wait_until_grown(workload, claim)
    wait_for(lambda: all(plugin.requests(NODE_EXPAND) for plugin in csi.plugins.values()), "both node steps")
    assert [workload.filesystem_bytes(pod, "/data") for pod in pods] == [GROWN_BYTES] * 2


def test_a_pod_that_moves_during_the_drivers_call_gets_the_new_size(workload):
    csi = workload.start_driver(nodes=2, attaches=True)
    workload.start_resizer("--timeout=2m")
    claim = workload.claim()
    pod = workload.running_pod("first", claim, spec=manifests.on_node("node1"))
    workload.exec(pod, "sh", "-c", "echo kept > /data/file")
    release = csi.controller.hold(EXPAND)
    workload.request_size(claim, "640Mi")
    wait_for(lambda: csi.controller.asked)

    workload.stop_pod(pod)
    pod = workload.running_pod("second", claim, spec=manifests.on_node("node2"))
    release.set()
    wait_until_grown(workload, claim)
    assert workload.filesystem_bytes(pod, "/data") == GROWN_BYTES
    assert workload.exec(pod, "cat", "/data/file") == "kept\n"
    assert [bool(plugin.requests(NODE_EXPAND)) for plugin in csi.plugins.values()] == [False, True]


def test_a_node_step_owed_on_a_dead_node_is_done_when_the_node_returns(workload):
    csi = workload.start_driver(nodes=2, attaches=True)
    workload.start_resizer()
    claim = workload.claim()
    pod = workload.running_pod("app", claim, spec=manifests.on_node("node2"))
    node = csi.plugins["node2"].host

    with node.dead():
        wait_for(lambda: workload.admin.get(node.path)["spec"].get("taints"), "the node controller to notice")
        workload.request_size(claim, "640Mi")
        wait_for(lambda: "FileSystemResizePending" in conditions(workload.admin.get(claim)), "the hand-over")
        assert workload.admin.get(claim)["status"]["capacity"] == {"storage": "320Mi"}
    wait_until_grown(workload, claim)
    assert workload.filesystem_bytes(pod, "/data") == GROWN_BYTES


def test_each_nodes_resizer_grows_only_the_volumes_on_its_node(workload):
    csi = workload.start_driver(nodes=2)
    late = workload.storage_class(volumeBindingMode="WaitForFirstConsumer")
    claims = {}
    for node, plugin in csi.plugins.items():
        workload.start_resizer("--node-deployment", f"--csi-address={plugin.socket}", env={"NODE_NAME": node})
        claims[node] = workload.create(manifests.claim(node, workload.name, "320Mi", late))
        workload.running_pod(f"on-{node}", claims[node], spec=manifests.on_node(node))

    for node, claim in claims.items():
        handle = workload.request_size(claim, "640Mi")["spec"]["volumeName"]
        wait_until_grown(workload, claim)
        assert workload.filesystem_bytes(f"on-{node}", f"/{node}") == GROWN_BYTES
        assert [request.volume_id for request in csi.plugins[node].requests(EXPAND)] == [handle]
