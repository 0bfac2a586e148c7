"""From a pod that crashes on a full disk to the command that brings it back."""

import shlex

import pytest

from tests.support import manifests
from tests.support.manifests import manifest
from tests.support.waiting import wait_for

pytestmark = pytest.mark.root
ENOSPC = "PANIC: could not write to file: No space left on device"


def crash(namespace, pod, message, finished_at="2031-01-01T00:00:00Z"):
    ended = {"exitCode": 1, "reason": "Error", "message": message, "finishedAt": finished_at}
    status = {"name": "main", "image": "x", "imageID": "", "ready": False, "restartCount": 5}
    status |= {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": ended}}
    namespace.admin.patch_status(pod, {"containerStatuses": [status]})


def last_command(result):
    return shlex.split(result["findings"][0]["remedy"].splitlines()[-1])


def test_two_pasted_commands_bring_back_a_pod_that_filled_its_disk(workload, volgrow, as_json):
    workload.start_driver()
    workload.start_resizer()
    claim = workload.claim("data", "320Mi")
    container = manifests.pod_spec(["data"])["containers"][0]
    container["command"] = ["sh", "-c", "dd if=/dev/zero of=/data/file bs=1M count=300 conv=notrunc && exec sleep 9999"]
    pod = workload.create(manifests.pod("db", workload.name, [claim], spec={"containers": [container]}))

    def is_full():
        (result,) = as_json(workload, "explain", "pod/db", expect=1)
        return result["cause"] == "filesystem-full" and result

    result = wait_for(is_full, timeout=120)
    assert result["state"] == "ready" and as_json(workload, "status", "pod/db")
    said = volgrow(*last_command(result)[1:], env={"KUBECONFIG": workload.kubeconfig})
    assert said.stdout == "pvc/data: grown, 320MiB -> 512MiB\n"
    wait_for(lambda: workload.exec(pod, "stat", "-c", "%s", "/data/file") == f"{300 * 2**20}\n", timeout=200)
    assert as_json(workload, "explain", "pod/db")[0]["cause"] is None


@pytest.mark.parametrize(
    ("message", "causes"),
    [
        (ENOSPC, ["filesystem-full", "filesystem-full"]),
        ("write /logs/today: no space left on device", ["pod-crash-looping", "filesystem-full"]),
        ("write /tmp/sort1: no space left on device", ["not-a-volume", "not-a-volume"]),
        ("inotify_add_watch: no space left on device", ["not-a-volume", "not-a-volume"]),
        (
            "failed to register layer: write /data/layers/1: no space left on device",
            ["filesystem-full", "pod-crash-looping"],
        ),
        ("Not enough WAL disk space, avoid starting PostgreSQL", ["filesystem-full", "filesystem-full"]),
        ("etcdserver: mvcc: database space exceeded", ["application-quota", "application-quota"]),
        ("MISCONF Redis is configured to save RDB snapshots", ["pod-crash-looping", "pod-crash-looping"]),
        ("connection refused", ["pod-crash-looping", "pod-crash-looping"]),
    ],
)
def test_a_containers_last_words_count_only_for_the_volume_that_they_may_be_about(namespace, as_json, message, causes):
    crash(namespace, namespace.pod("db", namespace.bound_claim("data"), namespace.bound_claim("logs")), message)
    results = as_json(
        namespace, "explain", "pod/db", expect=int(bool({"filesystem-full", "application-quota"} & set(causes)))
    )
    assert [result["cause"] for result in results] == causes
    if causes[0] == "pod-crash-looping":
        assert last_command(results[0]) == shlex.split(f"kubectl logs db -c main -n {namespace.name} --previous")


def test_a_crash_from_before_the_last_growth_asks_for_no_more(namespace, as_json):
    claim = namespace.bound_claim()
    crash(namespace, namespace.pod("db", claim), ENOSPC, finished_at="2020-01-01T00:00:00Z")
    assert as_json(namespace, "status", "pvc/data")[0]["cause"] == "filesystem-full"
    namespace.admin.patch_status(claim, {"allocatedResources": {"storage": "1Gi"}})
    assert as_json(namespace, "status", "pvc/data")[0]["cause"] is None


@pytest.mark.parametrize(("quota", "limit", "size"), [("1200Mi", "9Gi", "1200MiB"), ("9Gi", "1100Mi", "1100MiB")])
def test_the_size_on_offer_passes_the_quota_and_the_limit_range(namespace, volgrow, as_json, quota, limit, size):
    crash(namespace, namespace.pod("db", namespace.bound_claim()), ENOSPC)
    hard, limits = {"requests.storage": quota}, [{"type": "PersistentVolumeClaim", "max": {"storage": limit}}]
    made = namespace.create(manifest("v1", "ResourceQuota", "room", namespace.name, spec={"hard": hard}))
    namespace.admin.patch_status(made, {"hard": hard, "used": {"requests.storage": "1Gi"}})
    namespace.create(manifest("v1", "LimitRange", "most", namespace.name, spec={"limits": limits}))
    command = last_command(*as_json(namespace, "explain", "pvc/data", expect=1))
    assert command[:4] == ["volgrow", "resize", "pvc/data", size]
    assert as_json(namespace, *command[1:], "--dry-run")[0]["action"] == "would-grow"
