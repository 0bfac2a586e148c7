"""The API requests and reply bytes of `resize sts/` for a set, and for one with ten times the replicas.

    sudo .venv/bin/python -m benchmarks.statefulset_cost

The API server, the StatefulSet controller and the garbage collector are real. The pods are never scheduled, and this
script grants each request in a resizer's place.
"""

import argparse
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.support import manifests
from tests.support.api_proxy import ApiProxy
from tests.support.cluster import Cluster
from tests.support.isolation import isolate
from tests.support.programs import run_volgrow
from tests.support.waiting import wait_for
from tests.support.workload import Workload


def counting(sizes):
    async def action(exchange):
        exchange.fire()
        if exchange.seen.verb != "watch":
            response = await exchange.fetch()
            sizes.append(len(response.body))
            return response
        async with exchange.forward() as reply:
            response = await exchange.stream(reply.status)
            with suppress(ConnectionError):  # the command has closed its watch
                async for chunk in reply.content.iter_any():
                    await response.write(chunk)
                    sizes.append(len(chunk))
            return response

    return action


def grant_requests(workload, proxy, ended):
    granted = set()
    while not ended.wait(0.02):
        for name in {seen.name for seen in proxy.requests(verb="patch", status=200) if seen.is_write} - granted:
            granted.add(name)
            if name.startswith("data-"):
                claim = f"/api/v1/namespaces/{workload.name}/persistentvolumeclaims/{name}"
                workload.admin.patch(f"{claim}/status", {"status": {"capacity": {"storage": "2Gi"}}})


def cost(cluster, replicas):
    """The requests by kind, and the bytes of all replies."""
    with Workload(cluster) as workload, ApiProxy(cluster.server) as proxy, ThreadPoolExecutor(4) as threads:
        class_name = workload.default_class
        spec = {"template": {"spec": {"schedulingGates": [{"name": "example.com/never"}]}}}

        def add_claim(ordinal):
            name, volume = f"data-db-{ordinal}", f"{workload.name}-{ordinal}"
            wanted = manifests.claim(name, workload.name, "1Gi", class_name, spec={"volumeName": volume})
            claim = workload.create(wanted)
            workload.create(manifests.volume_for(claim, volume, workload.driver, volume, "1Gi"))

        list(threads.map(add_claim, range(replicas)))
        made = workload.create(
            manifests.stateful_set("db", workload.name, replicas, {"data": "1Gi"}, class_name, spec=spec)
        )
        wait_for(lambda: workload.admin.get(made)["status"].get("updatedReplicas") == replicas, "the pods", 600)

        def are_bound():
            return all(each["status"].get("capacity") for each in workload.list("PersistentVolumeClaim"))

        wait_for(are_bound, "the claims", 600)
        sizes, ended = [], threading.Event()
        proxy.inject(counting(sizes), times=float("inf"))
        granting = threads.submit(grant_requests, workload, proxy, ended)
        try:
            words = ("resize", "sts/db", "2Gi", "--yes", "-o", "json")
            result = run_volgrow(*words, "--kubeconfig", proxy.kubeconfig(namespace=workload.name), timeout=900)
        finally:
            ended.set()
        granting.result()
        assert [each["action"] for each in json.loads(result.stdout)] == ["grown"] * (replicas + 1)
        return Counter(f"{seen.verb} {seen.resource}" for seen in proxy.seen), sum(sizes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicas", type=int, default=20, help="of the smaller set")
    replicas = parser.parse_args().replicas
    with Cluster(isolate() / "cluster") as cluster:
        costs = {count: cost(cluster, count) for count in (replicas, 10 * replicas)}
    for count, (requests, size_bytes) in costs.items():
        print(f"{count} replicas: {requests.total()} requests, {size_bytes / 2**20:.2f} MiB: {dict(requests)}")
    (few, few_bytes), (many, many_bytes) = costs.values()
    print(f"Ratios: {many.total() / few.total():.1f} for requests, {many_bytes / few_bytes:.1f} for bytes")


if __name__ == "__main__":
    main()
