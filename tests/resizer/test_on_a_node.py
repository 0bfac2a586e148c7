"""With the real kubelet, `volgrow driver`, loop devices and XFS."""

import json

import pytest

from tests.resizer.bed import NO_RETRY, STOCK_RULES, annotations, capacity, conditions, rules_without, state
from tests.support.api_server import kubernetes_version
from tests.support.manifests import rule
from tests.support.waiting import wait_for
from volgrow.core.sizes import MIB

pytestmark = pytest.mark.root

XFS_LOG_BYTES = 64 * MIB  # which df leaves out


def start(workload, *driver_flags):
    workload.start_driver(*driver_flags)
    workload.start_resizer(*NO_RETRY, kubeconfig=workload.account(STOCK_RULES).kubeconfig)


def wait_until_finished(workload, claim, size_bytes, timeout=60):
    def has_finished():
        found = workload.admin.get(claim)
        assert (capacity(found), state(found), conditions(found)) == (size_bytes, None, {})
        return set(annotations(workload.volume_of(found))) == {"pv.kubernetes.io/provisioned-by"}

    wait_for(has_finished, f"a capacity of {size_bytes}", timeout)


def test_volumes_grow_under_a_running_pod_and_an_infeasible_request_recovers(workload):
    start(workload, "--max-volume-size=1GiB")
    data, raw = workload.claim("data"), workload.claim("raw", spec={"volumeMode": "Block"})
    pod = workload.running_pod("app", data, raw)
    workload.exec(pod, "sh", "-c", "echo kept > /data/file")

    patch = json.dumps({"spec": {"resources": {"requests": {"storage": "640Mi"}}}})
    workload.server.kubectl("--namespace", workload.name, "patch", "pvc", "data", "raw", "--patch", patch)
    for claim in (data, raw):
        wait_until_finished(workload, claim, 640 * MIB)
    assert workload.filesystem_bytes(pod, "/data") == 640 * MIB - XFS_LOG_BYTES
    assert workload.device_bytes(pod, "/dev/raw") == 640 * MIB

    if kubernetes_version() < (1, 32):
        return  # The API server does not let a request be lowered.

    workload.request_size(data, "5Gi")
    wait_for(lambda: state(workload.admin.get(data)) == "ControllerResizeInfeasible", "the driver's refusal")
    workload.request_size(data, "960Mi")
    wait_until_finished(workload, data, 960 * MIB)
    assert workload.filesystem_bytes(pod, "/data") == 960 * MIB - XFS_LOG_BYTES
    assert workload.exec(pod, "cat", "/data/file") == "kept\n"


def test_a_pod_that_starts_later_finishes_a_pending_expansion(workload):
    start(workload)
    claim = workload.request_size(workload.claim(), "640Mi")
    wait_for(lambda: "FileSystemResizePending" in conditions(workload.admin.get(claim)), "the hand-over")
    pod = workload.running_pod("app", claim)
    assert workload.filesystem_bytes(pod, "/data") == 640 * MIB - XFS_LOG_BYTES
    wait_until_finished(workload, claim, 640 * MIB)


def test_a_node_only_driver_grows_the_volume(workload):
    start(workload, "--expansion=node")
    claim = workload.claim()
    pod = workload.running_pod("app", claim)
    wait_until_finished(workload, workload.request_size(claim, "640Mi"), 640 * MIB)
    assert workload.filesystem_bytes(pod, "/data") == 640 * MIB - XFS_LOG_BYTES


def test_a_woken_kubelet_does_not_wait_for_its_minute_and_restarts_nothing(slow_workload):
    workload = slow_workload
    workload.start_driver()
    account = workload.account([*rules_without("pods"), rule("pods", "get list watch patch")])
    workload.start_resizer("--wake-kubelet", kubeconfig=account.kubeconfig).wait_for_log("Started work")
    claim = workload.claim()
    pod = workload.running_pod("app", claim)
    # Left alone, the kubelet would look once at most in this time.
    for size in (640 * MIB, 960 * MIB):
        wait_until_finished(workload, workload.request_size(claim, str(size)), size, timeout=28)
    assert workload.filesystem_bytes(pod, "/data") == 960 * MIB - XFS_LOG_BYTES
    assert workload.admin.get(pod)["status"]["containerStatuses"][0]["restartCount"] == 0
