"""The autoscaler's metrics. Their names and labels are promises."""

from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from volgrow.autoscale.decision import Reason
from volgrow.autoscale.problems import Problem, ProblemKind


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.growths = Counter(
            "volgrow_autoscale_growths",
            "Requests for growth that were accepted.",
            ("namespace", "name", "reason"),
            registry=registry,
        )
        self.blocked = Gauge(
            "volgrow_autoscale_blocked",
            "1 while a volume cannot grow as it should.",
            ("namespace", "name", "problem", "cause"),
            registry=registry,
        )
        # Apart from `blocked`, on which people page: a volume that cannot be measured may need nothing.
        self.blind = Gauge(
            "volgrow_autoscale_blind",
            "1 while a volume is in use and its statistics are missing or cannot be believed.",
            ("namespace", "name", "verdict", "cause"),
            registry=registry,
        )
        self.volumes = Gauge(
            "volgrow_autoscale_volumes", "Volumes by the last pass's verdict.", ("verdict",), registry=registry
        )
        self.statistics_errors = Counter(
            "volgrow_autoscale_statistics_errors",
            "Failed requests to a kubelet, to Prometheus or to a driver.",
            registry=registry,
        )
        self.last_pass = Gauge(
            "volgrow_autoscale_last_pass_timestamp_seconds",
            "When a pass last ended; 0 on a standby.",
            registry=registry,
        )

    def raise_problem(self, namespace: str, name: str, problem: Problem) -> None:
        self._gauge(problem).labels(namespace, name, *problem.labels).set(1)

    def clear_problem(self, namespace: str, name: str, problem: Problem) -> None:
        with suppress(KeyError):  # a claim and its successor of the same name share a series
            self._gauge(problem).remove(namespace, name, *problem.labels)

    def _gauge(self, problem: Problem) -> Gauge:
        return self.blind if problem.kind is ProblemKind.BLIND else self.blocked

    def forget_growths(self, namespace: str, name: str) -> None:
        for reason in Reason:
            with suppress(KeyError):
                self.growths.remove(namespace, name, reason)
