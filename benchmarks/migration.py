"""How long a migration stops its workload, beside a whole `rsync -a` of the same files.

    sudo .venv/bin/python -m benchmarks.migration [--files 4096] [--file-kib 256]

A StatefulSet's pod has the files, and 1% of them change after the first copy. A PodDisruptionBudget makes the command
wait for that. Both copies run in a pod, between XFS volumes of the built-in driver, and end with a flush.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path

from tests.support import manifests
from tests.support.cluster import Cluster
from tests.support.isolation import isolate
from tests.support.programs import VOLGROW, Program
from tests.support.waiting import wait_for
from tests.support.workload import Workload

_LONG_SECONDS = 900


def _fill(workload, files, kib, every=1):
    write = f"dd if=/dev/urandom of=/data/$((n / 100))/$n bs={kib}k count=1 2>/dev/null"
    script = f"for n in $(seq 0 {every} {files - 1}); do mkdir -p /data/$((n / 100)); {write}; done"
    workload.exec("db-0", "sh", "-ec", script + ("; sync -f /data" if every == 1 else ""), timeout=_LONG_SECONDS)


def _whole_copy_seconds(workload, size):
    [old] = workload.list("PersistentVolumeClaim")
    new = workload.claim("whole", size)
    pod = manifests.pod("whole", workload.name, [old, new])
    pod["spec"]["containers"][0]["image"] = manifests.RSYNC_IMAGE
    workload.running_pod("whole", old, new, spec=pod["spec"])
    script = "cat /proc/uptime; rsync -a /data-db-0/ /whole/; sync -f /whole; cat /proc/uptime"
    began, ended = (float(line.split()[0]) for line in workload.exec("whole", "sh", "-ec", script).splitlines())
    workload.stop_pod(workload.admin.get(pod))
    workload.admin.delete(new)
    return ended - began


def measure(workload, folder, files, kib):
    size = f"{files * kib * 5 // 4096 + 320}Mi"
    workload.start_driver(attaches=True)
    workload.running_stateful_set("db", 1, {"data": size})
    _fill(workload, files, kib)
    whole_seconds = _whole_copy_seconds(workload, size)

    budget = workload.create(manifests.disruption_budget("db", workload.name, maxUnavailable=0))
    command = [VOLGROW, "migrate", "pvc/data-db-0", "--image", manifests.RSYNC_IMAGE, "--yes", "-o", "json"]
    with Program(command, folder / "migrate.log", env={"KUBECONFIG": workload.kubeconfig}) as migration:
        wait_for(
            lambda: "waiting for a PodDisruptionBudget" in migration.log() or not migration.running,
            timeout=_LONG_SECONDS,
        )
        _fill(workload, files, kib, every=100)
        workload.admin.delete(budget)
        assert migration.process.wait(_LONG_SECONDS) == 0, migration.log()
        [move] = json.loads(re.search(r"^\[.*", migration.log(), re.MULTILINE | re.DOTALL)[0])
    return whole_seconds, move


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, default=4096)
    parser.add_argument("--file-kib", type=int, default=256)
    arguments = parser.parse_args()
    isolate()
    folder = Path(tempfile.mkdtemp(prefix="k"))
    with Cluster(tempfile.mkdtemp(prefix="k")) as cluster, Workload(cluster) as workload:
        whole_seconds, move = measure(workload, folder, arguments.files, arguments.file_kib)
    print(f"{arguments.files} files of {arguments.file_kib} KiB, of which 1% changed")
    print(f"a whole rsync -a       {whole_seconds:6.2f} s")
    print(f"copy while stopped     {move['copy_seconds']:6.2f} s, {move['copy_seconds'] / whole_seconds:.2f} of that")
    print(f"verification           {move['verify_seconds']:6.2f} s")
    print(f"the workload was down  {move['downtime_seconds']:6.2f} s")


if __name__ == "__main__":
    main()
