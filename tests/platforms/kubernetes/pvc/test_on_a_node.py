"""The commands against a real kubelet, the built-in driver and a mounted XFS."""

import pytest

from tests.support.waiting import wait_for
from volgrow.core.sizes import MIB
from volgrow.platforms.kubernetes.objects.wake import WOKEN_AT

pytestmark = pytest.mark.root


def test_resize_ends_when_the_running_pod_has_the_space(slow_workload, resizer_command, volgrow, as_json):
    workload = slow_workload
    workload.start_driver("--max-volume-size=1GiB")
    workload.start_resizer(command=resizer_command)
    pod = workload.running_pod("app", workload.claim("data", "320Mi"))
    workload.exec(pod, "sh", "-c", "echo precious > /data/file")

    (refused,) = as_json(workload, "resize", "pvc/data", "2Gi", expect=1)
    assert refused["cause"] == "size-over-limit"
    result = volgrow("resize", "pvc/data", "640Mi", "--kubeconfig", workload.kubeconfig)

    assert result.stdout == "pvc/data: grown, 320MiB -> 640MiB\n"
    assert "not seen: the filesystem" in result.stderr and " -- df -h" in result.stderr
    assert workload.filesystem_bytes(pod, "/data") > 560 * MIB
    assert workload.exec(pod, "cat", "/data/file") == "precious\n"
    after = workload.admin.get(pod)
    assert WOKEN_AT in after["metadata"]["annotations"]
    assert after["status"]["containerStatuses"] == pod["status"]["containerStatuses"]


def test_status_shows_use_and_a_filesystem_that_its_records_have_outgrown(workload, as_json):
    workload.start_driver()
    claim = workload.claim("data", "320Mi")
    pod = workload.running_pod("app", claim)
    workload.exec(pod, "dd", "if=/dev/zero", "of=/data/file", "bs=1M", "count=100")

    def status_once(condition):
        return wait_for(lambda: next(filter(condition, as_json(workload, "status", "pvc", expect=None)), None))

    measured = status_once(lambda status: (status["used_bytes"] or 0) > 100 * MIB)
    assert (measured["filesystem_bytes"], measured["cause"]) == (workload.filesystem_bytes(pod, "/data"), None)

    workload.admin.patch_status(claim, {"capacity": {"storage": "1Gi"}})
    assert status_once(lambda status: status["cause"])["cause"] == "filesystem-not-grown"
