"""external-resizer's metrics, under its names and labels, and three more for alerts. Gauges are read at each scrape."""

import time
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Protocol

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.registry import Collector

from volgrow.core.errors import BadInput
from volgrow.diagnosis.report import State
from volgrow.kube.lease import Election
from volgrow.platforms.kubernetes.objects.minimal import ConditionType, Pvc
from volgrow.platforms.kubernetes.view.sidecar_state import state_of
from volgrow.resizer.counts import Counts, Histogram
from volgrow.resizer.sources import MIGRATIONS
from volgrow.resizer.term import Term

Labels = dict[str, str]


class Observed(Protocol):
    driver_name: str
    counts: Counts
    election: Election | None
    term: Term | None

    @property
    def has_driver(self) -> bool: ...


def _single(kind: str, name: str, text: str, labels: Labels, value: float) -> Metric:
    metric = Metric(name.removesuffix("_total"), text, kind)
    metric.add_sample(name, labels, value)
    return metric


def _histogram(name: str, text: str, series: list[tuple[Labels, Histogram]]) -> Metric:
    metric = Metric(name, text, "histogram")
    for labels, histogram in series:
        buckets = histogram.buckets()
        for bound, count in buckets:
            metric.add_sample(f"{name}_bucket", labels | {"le": bound}, count)
        metric.add_sample(f"{name}_sum", labels, histogram.total)
        metric.add_sample(f"{name}_count", labels, buckets[-1][1])
    return metric


def _recorded_start(claim: Pvc) -> float:
    conditions = map(claim.status.condition, (ConditionType.RESIZING, ConditionType.FILESYSTEM_RESIZE_PENDING))
    times = [each.last_transition_time for each in conditions if each and each.last_transition_time]
    return datetime.fromisoformat(min(times)).timestamp() if times else time.time()


class _SidecarCollector(Collector):
    def __init__(self, sidecar: Observed) -> None:
        self._sidecar = sidecar
        self._started: dict[str, float] = {}  # by UID, for an expansion whose start could not be recorded

    def collect(self) -> Iterator[Metric]:
        sidecar = self._sidecar
        driver = {"driver_name": sidecar.driver_name}
        yield self._calls()
        yield from self._queues()
        text = "1 while the driver is connected."
        yield _single("gauge", "volgrow_resizer_driver_connected", text, driver, sidecar.has_driver)
        if election := sidecar.election:
            text = "1 while this process holds the Lease."
            yield _single("gauge", "leader_election_master_status", text, {"name": ""}, election.is_leading)
            text = "Renewals of the Lease that needed a read first."
            yield _single("counter", "leader_election_slowpath_total", text, {"name": ""}, election.slow_renewals)
        if sidecar.term and sidecar.term.is_working:
            yield from self._claims(sidecar.term, driver)

    def _calls(self) -> Metric:
        series = []
        for call, histogram in self._sidecar.counts.calls.items():
            labels = {"driver_name": call.driver, "method_name": call.method, "grpc_status_code": call.code}
            if self._sidecar.driver_name in MIGRATIONS:
                labels["migrated"] = str(call.migrated).lower()
            series.append((labels, histogram))
        return _histogram("csi_sidecar_operations_seconds", "Calls to the driver.", series)

    def _queues(self) -> Iterator[Metric]:
        counts, term = self._sidecar.counts, self._sidecar.term
        name = {"name": f"{self._sidecar.driver_name}-pvc"}
        queues = [controller.queue for controller in term.controllers] if term else []
        running = [seconds for queue in queues for seconds in queue.running_seconds()]
        for kind, suffix, text, value in (
            ("counter", "adds_total", "Claims queued.", counts.adds),
            ("counter", "retries_total", "Passes that failed and will be repeated.", counts.retries),
            ("gauge", "depth", "Claims that wait for a worker.", sum(queue.depth for queue in queues)),
            ("gauge", "unfinished_work_seconds", "The ages of the passes under way, added up.", sum(running)),
            ("gauge", "longest_running_processor_seconds", "The age of the oldest pass.", max(running, default=0)),
        ):
            yield _single(kind, f"workqueue_{suffix}", text, name, value)
        yield _histogram("workqueue_queue_duration_seconds", "Waits for a worker.", [(name, counts.waits)])
        yield _histogram("workqueue_work_duration_seconds", "Passes over a claim.", [(name, counts.passes)])

    def _claims(self, term: Term, driver: Labels) -> Iterator[Metric]:
        states, started = Counter[State](), {}
        for claim, volume in term.bindings.pairs():
            try:
                state = State.WAITING if term.expander.is_held(claim.key) else state_of(claim, volume)
            except BadInput:
                state = State.FAILED
            states[state] += 1
            if state is not State.READY:
                uid = claim.metadata.uid
                has_begun = claim.status.condition(ConditionType.RESIZING) is not None
                started[uid] = _recorded_start(claim) if has_begun else self._started.get(uid, _recorded_start(claim))
        self._started = started
        metric = Metric("volgrow_resizer_claims", "The driver's bound claims, by the state of their size.", "gauge")
        for state in (State.READY, State.GROWING, State.WAITING, State.FAILED):
            metric.add_sample(metric.name, driver | {"state": state.value}, states[state])
        yield metric
        age = max(time.time() - min(started.values()), 0) if started else 0
        text = "The age of the oldest expansion that has not finished, or 0."
        yield _single("gauge", "volgrow_resizer_oldest_unfinished_seconds", text, driver, age)


def registry_for(sidecar: Observed) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_SidecarCollector(sidecar))
    return registry
