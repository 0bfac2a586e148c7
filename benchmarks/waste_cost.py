"""`waste -A` beside `status pvc -A`, in time and in peak memory, on a real API server.

    python -m benchmarks.waste_cost [--claims N] [--repeats N]

It needs root and the test servers. Of the claims, 2% have no pod and 2% have left a PV. The kubelet is scripted.
"""

import argparse
import statistics

from benchmarks.commands import seconds_and_mib
from benchmarks.fleet import _application_pod
from benchmarks.seeding import store_copies
from tests.autoscale.metric_servers import history, metric_server
from tests.autoscale.scripted_kubelet import ScriptedKubelet
from tests.platforms.kubernetes.procedures.test_swap_checks import left_volume
from tests.support import manifests
from tests.support.api_server import ApiServer
from tests.support.isolation import isolate
from tests.support.namespace import Namespace
from tests.support.programs import VOLGROW, run
from volgrow.core.sizes import GIB

_SIZE = 100 * GIB
_NO_INODES = dict.fromkeys(("inodes", "inodes_free", "inodes_used"))


def _seed(namespace, names):
    admin, server, few = namespace.admin, namespace.server, len(names) // 50
    claim = namespace.bound_claim("original", "100Gi")
    pod = admin.patch_status(namespace.create(_application_pod(claim)), {"phase": "Running"})
    volume, left = namespace.volume_of(claim), left_volume(namespace, "original")
    for each in (pod, claim, volume, left):
        admin.delete(each)
    server.stop()
    for originals, new_names in (([claim, volume], names), ([pod], names[few:]), ([left], names[-few:])):
        store_copies(server, originals, "original", new_names)
    server.start()


def _summary(values):
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def _compare(title, repeats, *flags):
    commands = [(VOLGROW, *words, "-A", *flags) for words in (("status", "pvc"), ("waste",))]
    listed = run(*commands[1], timeout=600).stdout
    assert "  oversized  " in listed
    counts = ", ".join(f"{listed.count(f'  {kind}  '):,} {kind}" for kind in ("oversized", "unused", "left-over"))
    turns = [[seconds_and_mib(*command) for command in commands] for _ in range(repeats)]
    for figure, unit in enumerate(("s", "MiB")):
        status, waste = ([turn[which][figure] for turn in turns] for which in (0, 1))
        ratios = [ours / theirs for theirs, ours in zip(status, waste, strict=True)]
        medians = " | ".join(f"{statistics.median(each):.1f}" for each in (status, waste))
        print(f"| {title}: {counts}; {unit} | {medians} | {_summary(ratios)} |", flush=True)


def measure(folder, claims, repeats):
    names = [f"data-{number}" for number in range(claims)]
    with ApiServer(folder / "api", ["--disable-admission-plugins=StorageObjectInUseProtection"]) as server:
        namespace = Namespace(server)
        _seed(namespace, names)
        where, roomy = ("--kubeconfig", namespace.kubeconfig), set(names[::3])
        print(f"| {claims:,} claims | `status` | `waste` | Ratio |\n|---|--:|--:|--:|")
        with ScriptedKubelet(namespace, manifests.NODE_NAME) as kubelet:
            for large in (roomy, set(names)):
                for name in names:
                    kubelet.report(name, _SIZE, 10 if name in large else 70)
                _compare("From the kubelet", repeats, *where)
        samples = [
            sample
            for name in names
            for used in [_SIZE // 10 if name in roomy else _SIZE * 7 // 10]
            for minutes, figures in (
                (range(14 * 1440, 0, -120) if name in roomy else (), {"capacity_bytes": None, "available_bytes": None}),
                ((1, -3, -7), {}),  # so that the newest stays current while this runs
            )
            for sample in history(namespace.name, name, _SIZE, used, minutes=minutes, **_NO_INODES | figures)
        ]
        with metric_server("victoria-metrics", folder, samples) as url:
            _compare("With 14 days in VictoriaMetrics", repeats, *where, "--prometheus-url", url)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--claims", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    measure(isolate(), options.claims, options.repeats)


if __name__ == "__main__":
    main()
