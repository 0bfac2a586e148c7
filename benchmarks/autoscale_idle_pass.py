"""Count the autoscaler's requests, as a real API server's audit log shows them, while no claim needs to grow.

    python -m benchmarks.autoscale_idle_pass [--claims N] [--nodes N]

It needs root and the test servers. The kubelets are scripted.
"""

import argparse
import contextlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.autoscale.scripted_kubelet import ScriptedKubelet
from tests.autoscale.service import CLUSTER_RULES, Service
from tests.support import manifests
from tests.support.api_server import ApiServer
from tests.support.isolation import isolate
from tests.support.namespace import Namespace
from tests.support.programs import Program


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--claims", type=int, default=10_000)
    parser.add_argument("--nodes", type=int, default=50)
    options = parser.parse_args()
    scratch = isolate()
    with ApiServer(scratch / "api") as server, contextlib.ExitStack() as running:
        namespace = Namespace(server)
        class_name = namespace.storage_class(metadata={"annotations": {"volgrow.io/limit": "1Ti"}})
        kubelets = [running.enter_context(ScriptedKubelet(namespace, f"node-{n}")) for n in range(options.nodes)]

        def add_claim(number: int) -> None:
            claim = namespace.create(manifests.claim(f"data-{number}", namespace.name, "10Gi", class_name))
            server.admin.patch_status(claim, {"phase": "Bound", "capacity": {"storage": "10Gi"}})
            kubelets[number % options.nodes].report(f"data-{number}", 10 * 2**30, 50)

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(add_claim, range(options.claims)))
        account = namespace.account(CLUSTER_RULES)

        def start(*command: object) -> Program:
            return running.enter_context(Program(command, scratch / "autoscale.log"))

        def requests_so_far() -> Counter[str]:
            service.wait_for_passes(1)
            return Counter(f"{each.verb} {each.resource}" for each in account.requests())

        service = Service(start, "pvc", "-A", "--kubeconfig", account.kubeconfig, interval="20s")
        requests_before, requests = requests_so_far(), requests_so_far()
        print(f"Claims with enough room: {service.metric('volumes', verdict='enough-room'):.0f}")
        print(f"Requests to start and for the first pass: {dict(requests_before)}")
        print(f"Requests for the next pass: {dict(requests - requests_before)}")
        print(f"Resident memory: {service.metric('process_resident_memory_bytes') / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
