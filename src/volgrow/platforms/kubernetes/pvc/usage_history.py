"""The peak and the growth of PVCs over days, from Prometheus."""

import asyncio
import math
from collections.abc import Iterable, Sequence
from datetime import timedelta

from volgrow.core.errors import CannotLook
from volgrow.core.sizes import MAX_BYTES
from volgrow.diagnosis.right_size import Demand, UsageHistory
from volgrow.platforms.kubernetes.pvc.prometheus import Prometheus
from volgrow.platforms.kubernetes.view.index import Key

# A query names its claims five times, and VictoriaMetrics takes 16 KiB. That also limits the samples that one reads.
_NAME_CHARACTERS = 2500
_AT_ONCE = 4
_POINTS = 336  # of the line that gives the growth: one an hour in 14 days
_FEWEST_POINTS = 5


def _pattern(names: Iterable[str]) -> str:
    return "|".join(sorted(names)).replace(".", "[.]")  # a name has no other special character


def _terms(matchers: str, step_seconds: int) -> dict[str, str]:
    window, terms = f"{step_seconds * _POINTS}s", dict[str, str]()
    for name, metric in (("bytes", "used_bytes"), ("inodes", "inodes_used")):
        series = f"kubelet_volume_stats_{metric}{{{matchers}}}"
        # Each node that the pod has run on has a series of its own, so they are joined before a line is fitted.
        points = f"max by (namespace, persistentvolumeclaim) ({series})[{window}:{step_seconds}s]"
        terms |= {f"peak_{name}": f"max_over_time({series}[{window}])", f"rate_{name}": f"deriv({points})"}
        terms.setdefault("points", f"count_over_time({points})")
    return terms


def _batches(claims: Iterable[Key]) -> list[list[Key]]:
    batches: list[list[Key]] = []
    room = 0
    for key in sorted(claims):
        if room <= 0:
            batches.append([])
            room = _NAME_CHARACTERS
        is_new_namespace = not batches[-1] or batches[-1][-1][0] != key[0]
        room -= len(_pattern(key if is_new_namespace else key[1:])) + 1
        batches[-1].append(key)
    return batches


def _history(figures: dict[str, float], step_seconds: int) -> UsageHistory:
    points = min(figures.get("points", 0), _POINTS)
    has_trend = points >= _FEWEST_POINTS

    def demand(name: str) -> Demand:
        """An infinite figure is kept as a huge one, so that no size is suggested."""
        peak, rate = (min(max(figures.get(f"{each}_{name}", 0), 0), MAX_BYTES) for each in ("peak", "rate"))
        return Demand(peak, rate if has_trend else 0)

    return UsageHistory(
        demand("bytes"), demand("inodes"), timedelta(seconds=points * step_seconds) if has_trend else None
    )


class PvcHistories:
    """Asks once for each claim."""

    def __init__(self, prometheus: Prometheus, days: int) -> None:
        self._prometheus, self._step_seconds = prometheus, math.ceil(days * 86400 / _POINTS)
        self._known: dict[Key, UsageHistory | None] = {}

    async def of(self, claims: Sequence[Key], unseen: list[str]) -> dict[Key, UsageHistory | None]:
        """None for a claim that the server has no history of. After a failure, the claims not yet read are left out."""
        waiting = _batches(set(claims) - self._known.keys())

        async def ask_in_turn() -> None:
            while waiting:
                try:
                    await self._read(waiting.pop())
                except CannotLook as error:
                    unseen.append(f"the history, without which no size is suggested: {error}")
                    waiting.clear()

        await asyncio.gather(*(ask_in_turn() for _ in range(_AT_ONCE)))
        return self._known

    async def _read(self, claims: Sequence[Key]) -> None:
        namespaces, names = map(set, zip(*claims, strict=True))
        among = f'namespace=~"{_pattern(namespaces)}"', f'persistentvolumeclaim=~"{_pattern(names)}"'
        matchers = ",".join([*self._prometheus.matchers(None, None), *among])
        found = await self._prometheus.figures(_terms(matchers, self._step_seconds))
        for key in claims:
            figures = found.get(key, {})
            self._known[key] = _history(figures, self._step_seconds) if "peak_bytes" in figures else None
