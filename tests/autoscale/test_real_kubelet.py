"""The autoscaler, the resizer and the built-in driver together, under a pod on a real kubelet."""

import pytest

from tests.autoscale.service import CLUSTER_RULES, Service
from tests.support import manifests
from tests.support.host import run_here
from tests.support.waiting import wait_for
from volgrow.core.sizes import MIB

pytestmark = pytest.mark.root


def start_pod(workload, annotations):
    workload.start_driver()
    workload.start_resizer()
    claim = workload.claim("data", "320Mi", metadata={"annotations": annotations})
    return claim, workload.running_pod("app", claim)


def test_a_steady_writer_never_runs_out_while_its_xfs_grows_to_the_limit(workload, start):
    claim, pod = start_pod(workload, {"volgrow.io/limit": "608Mi", "volgrow.io/max-step": "96Mi"})
    account = workload.account(CLUSTER_RULES)
    service = Service(start, "pvc", "--kubeconfig", account.kubeconfig)
    service.wait_for_metric("volumes", verdict="enough-room")
    # At most 16 MiB a second, and 400 MiB in all. Any write that fails ends the script, and so fails the test.
    workload.exec(
        pod, "sh", "-ec", "for n in $(seq 100); do dd if=/dev/zero of=/data/$n bs=1M count=4; sleep .25; done"
    )
    service.wait_for_metric("blocked", problem="limit-reached")
    assert service.metric("growths_total") >= 3 and not account.refusals()
    assert workload.admin.get(claim)["status"]["capacity"]["storage"] == "608Mi"
    assert 500 * MIB < workload.filesystem_bytes(pod, "/data") <= 608 * MIB


def test_the_old_capacity_that_the_kubelet_still_reports_causes_no_second_growth(workload):
    _, pod = start_pod(workload, {"volgrow.io/limit": "10Gi", "volgrow.io/max-step": "48Mi"})

    def one_pass():
        return run_here("autoscale", "pvc/data", "--once", "-o", "json", "--kubeconfig", workload.kubeconfig).only

    def grow_and_meet_the_old_capacity():
        """The kubelet may happen to take a sample just after the expansion, which would prove nothing."""
        workload.exec(
            pod, "sh", "-ec", "fallocate -l $(df -Pk /data | awk 'END {print $4 - 8192}')k $(mktemp -p /data)"
        )
        old_bytes = workload.filesystem_bytes(pod, "/data")
        wait_for(lambda: one_pass()["action"] == "grown", "growth")
        passes = [one_pass()]
        wait_for(lambda: passes.append(one_pass()) or passes[-1]["filesystem_bytes"] > old_bytes, "a new sample")
        if {found["action"] for found in passes} != {"unchanged"}:
            pytest.fail(f"it grew again: {passes}")
        return passes[0]["filesystem_bytes"] == old_bytes

    assert any(grow_and_meet_the_old_capacity() for _ in range(5))


def restarts(pod):
    return sum(each["restartCount"] for each in pod["status"].get("containerStatuses", ()))


@pytest.mark.timeout(900)
def test_a_pod_that_fills_its_disk_and_crashes_comes_back_with_no_command(workload, start):
    workload.start_driver()
    workload.start_resizer()
    annotations = {"volgrow.io/limit": "10Gi", "volgrow.io/min-step": "50%"}
    claim = workload.claim("data", "320Mi", metadata={"annotations": annotations})
    container = manifests.pod_spec(["data"])["containers"][0]
    container["command"] = ["sh", "-c", "dd if=/dev/zero of=/data/file bs=1M count=300 conv=notrunc && exec sleep 9999"]
    pod = workload.create(manifests.pod("db", workload.name, [claim], spec={"containers": [container]}))
    # Until then the kubelet may still show the sample that it took while the container ran.
    wait_for(lambda: restarts(workload.admin.get(pod)) >= 2, timeout=200)

    account = workload.account(CLUSTER_RULES)
    service = Service(start, "pvc", "--kubeconfig", account.kubeconfig)
    service.wait_for_metric("growths_total", reason="out-of-space", timeout=200)
    wait_for(lambda: workload.exec(pod, "stat", "-c", "%s", "/data/file") == f"{300 * MIB}\n", timeout=200)
    service.wait_for_metric("volumes", verdict="enough-room")
    # The rest of the file is written in a burst, which may be measured and earn a step of its own.
    assert service.metric("growths_total", reason="out-of-space") == 1 and not account.refusals()
