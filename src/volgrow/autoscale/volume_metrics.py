"""The monitor's metrics. Their names and labels are promises."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from volgrow.autoscale.trend import Trend
from volgrow.workflow.waste import Waste

VolumeKey = tuple[str, str]  # namespace and name
_LABELS = ("namespace", "name")


class Outage(NamedTuple):
    """The last look that found a volume full."""

    cause: str
    capacity_bytes: int | None
    seen_at: datetime


@dataclass(frozen=True, slots=True)
class VolumeFigures:
    """All that is kept of a volume between looks."""

    state: str
    cause: str
    findings: tuple[str, ...] = ()  # the cause of each
    full: bool | None = None
    outage: Outage | None = None
    unfinished_since: float | None = None  # on the monotonic clock, which no wrong or changed time can move
    used_share: float | None = None
    seconds_until_full: float | None = None
    trend: Trend | None = None


@dataclass(slots=True, eq=False)
class VolumeCollector(Collector):
    """Each scrape shows one whole look, so a volume never has two states, or none."""

    volumes: dict[VolumeKey, VolumeFigures] = field(default_factory=dict)
    unseen: tuple[str, ...] = ()
    waste: Sequence[Waste] = ()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        state = GaugeMetricFamily(
            "volgrow_volume_state", "1 for the volume's state and cause.", labels=(*_LABELS, "state", "cause")
        )
        for key, volume in self.volumes.items():
            state.add_metric((*key, volume.state, volume.cause), 1)
        yield state

        findings = GaugeMetricFamily(
            "volgrow_volume_finding", "1 for each finding, whichever is the cause.", labels=(*_LABELS, "cause")
        )
        for key, volume in self.volumes.items():
            for cause in volume.findings:
                findings.add_metric((*key, cause), 1)
        yield findings
        yield self._family(
            "full",
            "1 if it is out of space or inodes, and 0 if it has room. Absent while it is unmeasured.",
            ((key, each.full) for key, each in self.volumes.items()),
        )

        now = time.monotonic()
        yield self._family(
            "unfinished_seconds",
            "How long the resize has been unfinished.",
            (
                (key, now - each.unfinished_since)
                for key, each in self.volumes.items()
                if each.unfinished_since is not None
            ),
        )
        yield self._family(
            "used_ratio",
            "The share of the filesystem that is in use.",
            ((key, each.used_share) for key, each in self.volumes.items()),
        )
        yield self._family(
            "seconds_until_full",
            "At the recent rate. Absent while the volume is not filling.",
            ((key, each.seconds_until_full) for key, each in self.volumes.items()),
        )
        reclaimable = GaugeMetricFamily(
            "volgrow_volume_reclaimable_bytes", "What `volgrow waste` lists.", labels=("namespace", "target", "kind")
        )
        sums = Counter[tuple[str, str, str]]()  # a StatefulSet has a row for each template
        for row in self.waste:
            sums[row.namespace, row.target, row.kind] += row.reclaimable_bytes or 0
        for labels, size_bytes in (+sums).items():
            reclaimable.add_metric(labels, size_bytes)
        yield reclaimable
        unseen = GaugeMetricFamily("volgrow_monitor_unseen", "1 for each thing that cannot be read.", labels=("what",))
        for what in self.unseen:
            unseen.add_metric((what,), 1)
        yield unseen

    @staticmethod
    def _family(name: str, text: str, values: Iterator[tuple[VolumeKey, float | None]]) -> GaugeMetricFamily:
        family = GaugeMetricFamily(f"volgrow_volume_{name}", text, labels=_LABELS)
        for key, value in values:
            if value is not None:
                family.add_metric(key, value)
        return family
