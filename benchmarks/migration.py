"""How long a migration stops its workload, at two sizes and with many files, beside doing it by hand.

    sudo .venv/bin/python -m benchmarks.migration [--gib 10] [--files 200000]

A StatefulSet's pod has the files on XFS, and 10 MiB change after the first copy. A PodDisruptionBudget makes the
command wait for that. Every time is from stopping the pod until it is ready again.
"""

import argparse
import json
import re
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support import manifests
from tests.support.cluster import Cluster
from tests.support.isolation import isolate
from tests.support.programs import VOLGROW, Program, run_volgrow
from tests.support.waiting import wait_for
from tests.support.workload import Workload

_LONG_SECONDS = 1800
_CHANGE = "for n in $(seq 40); do dd if=/dev/urandom of=/data/changing/$n bs=256k count=1 2>/dev/null; done"


def _sh(workload, script, pod="db-0"):
    return workload.exec(pod, "sh", "-ec", script, timeout=_LONG_SECONDS)


@contextmanager
def _filled(cluster, size, script):
    with Workload(cluster) as workload:
        workload.start_driver(attaches=True)
        pod = manifests.pod_spec(["data"])
        pod["containers"][0]["image"] = manifests.RSYNC_IMAGE
        workload.running_stateful_set("db", 1, {"data": size}, spec={"template": {"spec": pod}})
        _sh(workload, f"cd /data; mkdir changing; {_CHANGE}; {script}; sync -f .")
        yield workload


def _large(cluster, gib):
    copies = f"for n in $(seq 2 {gib * 16}); do cat 1 > $n; done"
    return _filled(cluster, f"{gib * 1200 + 320}Mi", f"dd if=/dev/urandom of=1 bs=1M count=64 2>/dev/null; {copies}")


def _many(cluster, files):
    folders = f"for d in $(seq {files // 1000}); do mkdir $d; for n in $(seq 1000); do echo $n > $d/$n; done; done"
    return _filled(cluster, f"{files // 128 + 320}Mi", folders)


def _migration_seconds(workload, folder):
    budget = workload.create(manifests.disruption_budget("db", workload.name, maxUnavailable=1))
    command = [VOLGROW, "migrate", "pvc/data-db-0", "--image", manifests.RSYNC_IMAGE, "--yes", "-o", "json"]
    with Program(command, folder / f"{workload.name}.log", env={"KUBECONFIG": workload.kubeconfig}) as migration:

        def has_said(words):
            wait_for(lambda: words in migration.log() or not migration.running, timeout=_LONG_SECONDS)

        has_said("pvc/data-db-0: set the reclaim policy")
        workload.admin.patch(budget, {"spec": {"maxUnavailable": 0}})
        has_said("waiting for a PodDisruptionBudget")
        _sh(workload, _CHANGE)
        workload.admin.delete(budget)
        assert migration.process.wait(_LONG_SECONDS) == 0, migration.log()
        [move] = json.loads(re.search(r"^\[.*", migration.log(), re.MULTILINE | re.DOTALL)[0])
    print(f"  (copy {move['copy_seconds']} s, verification {move['verify_seconds']} s)", flush=True)
    return move["downtime_seconds"]


def _by_hand_seconds(workload):
    """The pod returns on its old volume, which spares this side the replacing of the PVC."""
    [old], [whole_set] = workload.list("PersistentVolumeClaim"), workload.list("StatefulSet", "apps/v1")
    new = workload.claim("whole", old["spec"]["resources"]["requests"]["storage"])
    pod = manifests.pod("whole", workload.name, [old, new])
    pod["spec"]["containers"][0]["image"] = manifests.RSYNC_IMAGE
    began = time.monotonic()
    workload.admin.patch(whole_set, {"spec": {"replicas": 0}})
    wait_for(lambda: not workload.list("Pod"))
    workload.running_pod("whole", old, new, spec=pod["spec"])
    _sh(workload, "rsync -a /data-db-0/ /whole/; sync -f /whole", "whole")
    workload.admin.delete(pod)
    workload.admin.patch(whole_set, {"spec": {"replicas": 1}})
    wait_for(lambda: workload.admin.get(whole_set)["status"].get("readyReplicas"))
    seconds = time.monotonic() - began
    workload.admin.delete(new)
    return seconds


def _dry_run_and_rebind_seconds(workload):
    """The dry run compares the files with themselves, so that it has two whole trees to read."""
    script = "cat /proc/uptime; rsync -a --dry-run /data/ /data/; cat /proc/uptime"
    began, ended = (float(line.split()[0]) for line in _sh(workload, script).splitlines())
    command = "rebind", "pvc/data-db-0", "--class", workload.storage_class(), "--yes", "-o", "json"
    [move] = json.loads(run_volgrow(*command, env={"KUBECONFIG": workload.kubeconfig}, timeout=600).stdout)
    print(f"  (dry run {ended - began:.1f} s, rebind {move['downtime_seconds']} s)", flush=True)
    return ended - began + move["downtime_seconds"]


def _show(what, ours, against, theirs):
    print(f"{what}: down {ours:.1f} s, {ours / theirs:.2f} of {against} ({theirs:.1f} s)", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gib", type=int, default=10, help="0 leaves out the large volume")
    parser.add_argument("--files", type=int, default=200_000, help="0 leaves out the many files")
    arguments = parser.parse_args()
    isolate()
    folder = Path(tempfile.mkdtemp(prefix="k"))
    with Cluster(tempfile.mkdtemp(prefix="k")) as cluster:
        if arguments.gib:
            with _large(cluster, 1) as workload:
                small = _migration_seconds(workload, folder)
            with _large(cluster, arguments.gib) as workload:
                by_hand = _by_hand_seconds(workload)
                large = _migration_seconds(workload, folder)
            _show(f"{arguments.gib} GiB", large, "1 GiB", small)
            _show(f"{arguments.gib} GiB", large, "stopping, rsync -a and starting", by_hand)
        if arguments.files:
            with _many(cluster, arguments.files) as workload:
                least = _dry_run_and_rebind_seconds(workload)
                _show(f"{arguments.files} files", _migration_seconds(workload, folder), "a dry run and a rebind", least)


if __name__ == "__main__":
    main()
