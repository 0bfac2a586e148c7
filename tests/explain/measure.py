"""The figures in docs/stuck-resizes.md. As root: python -m tests.explain.measure sweep|resize"""

import json
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support import manifests
from tests.support.api_server import ApiServer
from tests.support.isolation import isolate
from tests.support.namespace import Namespace
from tests.support.node import DEFAULT_SYNC, Node
from tests.support.programs import PEER_VARIABLES, VOLGROW
from tests.support.workload import Workload

CLAIMS = 10_000
RUNS = 7
SETTINGS = [{"name": f"SETTING_{number}", "value": "x" * 40} for number in range(25)]  # gives a pod a usual size


def timed(*arguments):
    """Seconds, seconds of CPU, peak MiB and the JSON output of one whole command."""
    started = time.monotonic()
    with subprocess.Popen([VOLGROW, *map(str, arguments), "-o", "json"], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, json.loads(output)


def summarise(title, runs):
    seconds, cpu, memory, _ = zip(*runs, strict=True)
    print(
        f"{title}: median {statistics.median(seconds):.2f} s ({min(seconds):.2f}-{max(seconds):.2f}), "
        f"CPU {statistics.median(cpu):.2f} s, peak {max(memory):.0f} MiB, load average {os.getloadavg()[0]:.1f}",
        flush=True,
    )


def add_workload(namespace, class_name, number):
    """One claim in a hundred waits for its node."""
    name, admin, is_stuck = f"data-{number}", namespace.admin, number % 100 == 0
    size = "2Gi" if is_stuck else "1Gi"
    claim = admin.create(manifests.claim(name, namespace.name, size, class_name, spec={"volumeName": name}))
    admin.create(manifests.volume_for(claim, name, namespace.driver, name, size))
    owed = {"allocatedResources": {"storage": size}, "allocatedResourceStatuses": {"storage": "NodeResizePending"}}
    admin.patch_status(claim, {"phase": "Bound", "capacity": {"storage": "1Gi"}} | (owed if is_stuck else {}))
    pod = manifests.pod(name, namespace.name, [claim], spec={"nodeName": f"node-{number % 333}"})
    pod["spec"]["containers"][0]["env"] = SETTINGS
    admin.create(pod)


def sweep(folder):
    with ApiServer(folder) as server, ThreadPoolExecutor(8) as threads:
        namespaces = [Namespace(server) for _ in range(20)]
        class_name = namespaces[0].default_class
        list(threads.map(lambda number: add_workload(namespaces[number % 20], class_name, number), range(CLAIMS)))
        account = namespaces[0].account([manifests.rule("*", "get list", "*")])
        runs = [timed("explain", "pvc", "-A", "--kubeconfig", account.kubeconfig) for _ in range(RUNS)]
        assert all(len(run[-1]) == CLAIMS // 100 for run in runs)
        summarise(f"{CLAIMS} claims, {len(account.requests()) / RUNS:g} requests", runs)


def resize(folder):
    upstream = os.environ.get(PEER_VARIABLES["csi-resizer"])
    resizers = {"volgrow resizer": (VOLGROW, "resizer")} | ({"csi-resizer": (upstream,)} if upstream else {})
    with Node(folder, DEFAULT_SYNC) as node:
        for title, command in resizers.items():
            with Workload(node) as workload:
                workload.start_driver()
                workload.start_resizer(command=command)
                pod = workload.running_pod("app", workload.claim("data"))
                runs = []
                for _ in range(RUNS):
                    before = workload.filesystem_bytes(pod, "/data")
                    runs.append(timed("resize", "pvc/data", "+64Mi", "--kubeconfig", workload.kubeconfig))
                    assert workload.filesystem_bytes(pod, "/data") > before
                summarise(title, runs)


if __name__ == "__main__":
    {"sweep": sweep, "resize": resize}[sys.argv[1]](isolate() / "cluster")
