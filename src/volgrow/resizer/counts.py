"""What the sidecar counts for its metrics. This needs no library, so one that serves none never loads any."""

import itertools
import operator
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from volgrow.kube.work_queue import QueueHooks

CALL_BOUNDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15, 25, 50, 120, 300, 600)
# Multiplied up as Go does it, because the rounding errors are part of the label values.
QUEUE_BOUNDS = tuple(itertools.accumulate([10] * 9, operator.mul, initial=1e-08))


class Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self.total = 0.0
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self.total += value

    def buckets(self) -> list[tuple[str, int]]:
        """Bounds are spelt as Go spells them, 1 and not 1.0, so that the series carry on across a swap."""
        names = [*(repr(bound).removesuffix(".0") for bound in self._bounds), "+Inf"]
        return list(zip(names, itertools.accumulate(self._counts), strict=True))


@dataclass(frozen=True, slots=True)
class CallLabels:
    driver: str
    method: str
    code: str
    migrated: bool


@dataclass(slots=True)
class Counts:
    """What has happened since the process started."""

    calls: defaultdict[CallLabels, Histogram] = field(
        default_factory=lambda: defaultdict(lambda: Histogram(CALL_BOUNDS))
    )
    adds: int = 0
    retries: int = 0
    waits: Histogram = field(default_factory=lambda: Histogram(QUEUE_BOUNDS))
    passes: Histogram = field(default_factory=lambda: Histogram(QUEUE_BOUNDS))

    def queue_hooks(self) -> QueueHooks:
        def added() -> None:
            self.adds += 1

        def retried() -> None:
            self.retries += 1

        return QueueHooks(added=added, retried=retried, started=self.waits.observe, finished=self.passes.observe)
