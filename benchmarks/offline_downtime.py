"""How long `resize --offline` keeps a replica down, beside deleting the pod and having its disk move to the other node.

    sudo .venv/bin/python -m benchmarks.offline_downtime

Both are timed from outside, from the pod's deletion mark until its replacement is ready. The node is cordoned for the
plain deletion, since a replacement on the same node may take over the attachment. The ratio leaves out the time of the
driver's successful expansion calls, which only the resize has to spend.
"""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.cluster import Cluster
from tests.support.isolation import isolate
from tests.support.node import DEFAULT_SYNC
from tests.support.programs import run_volgrow
from tests.support.scripted_driver import EXPAND, NODE_EXPAND
from tests.support.waiting import wait_for
from tests.support.workload import Workload


def time_expansions(plugin, spent):
    def script(request):
        started_at = time.monotonic()
        reply = plugin.handle(request)
        spent.append(time.monotonic() - started_at)
        return reply

    plugin.scripts.update({EXPAND: script, NODE_EXPAND: script})


def seconds_down(workload, disrupt, spent):
    """The downtime, and the driver's part of it."""
    spent.clear()
    path = f"/api/v1/namespaces/{workload.name}/pods/db-0"
    old = workload.admin.get(path)

    def is_leaving():
        pod = workload.admin.find(path)
        return pod is None or pod["metadata"]["uid"] != old["metadata"]["uid"] or "deletionTimestamp" in pod["metadata"]

    def is_back():
        pod = workload.admin.find(path) or old
        is_ready = any(
            (each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", ())
        )
        return is_ready and pod["metadata"]["uid"] != old["metadata"]["uid"]

    with ThreadPoolExecutor(1) as thread:
        disrupting = thread.submit(disrupt, old)
        wait_for(is_leaving, "the pod to stop", 120)
        stopped_at = time.monotonic()
        wait_for(is_back, "its replacement", 300)
        seconds = time.monotonic() - stopped_at
        disrupting.result()
    return seconds, sum(spent)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    with Cluster(isolate() / "cluster", DEFAULT_SYNC) as cluster, Workload(cluster) as workload:
        workload.start_driver(nodes=2, offline=True).detach_seconds = 2
        workload.start_resizer()
        spent = []
        for plugin in workload.csi.plugins.values():
            time_expansions(plugin, spent)
        workload.running_stateful_set("db", 1)

        def cordon(pod, *, is_cordoned):
            workload.admin.patch(f"/api/v1/nodes/{pod['spec']['nodeName']}", {"spec": {"unschedulable": is_cordoned}})

        def delete(pod):
            cordon(pod, is_cordoned=True)
            workload.stop_pod(pod)
            wait_for(lambda: any(each["spec"].get("nodeName") for each in workload.list("Pod")), "the scheduler")
            cordon(pod, is_cordoned=False)

        def resizing(kubeconfig):
            return lambda _: run_volgrow(
                "resize", "pvc/data-db-0", "+16Mi", "--offline", "-y", "--kubeconfig", kubeconfig
            )

        ways = {
            "deleting the pod": delete,
            "--offline as an administrator": resizing(workload.kubeconfig),
            "--offline with the edit role": resizing(workload.editor().kubeconfig),
        }
        rounds = [[seconds_down(workload, disrupt, spent) for disrupt in ways.values()] for _ in range(runs)]
    baseline = statistics.median(each[0][0] for each in rounds)
    for name, times in zip(ways, zip(*rounds, strict=True), strict=True):
        ratio = statistics.median(down - driver for down, driver in times) / baseline
        runs = ", ".join(f"{down:.1f} s ({driver:.1f} in the driver)" for down, driver in times)
        print(f"{name}: ratio {ratio:.2f}; {runs}")


if __name__ == "__main__":
    main()
