"""The kubelets' volume statistics and their history, as a Prometheus server has scraped them."""

import json
import math
import re
from collections import defaultdict
from datetime import UTC, datetime

from volgrow.core.errors import BadInput
from volgrow.core.growth.stored import MAX_INODES
from volgrow.core.sizes import MAX_BYTES
from volgrow.core.text import quoted
from volgrow.core.view import Usage
from volgrow.platforms.kubernetes.pvc.queries import PrometheusClient, QuerySeries
from volgrow.platforms.kubernetes.pvc.surroundings import Key, Measurement
from volgrow.workflow.statistics import PrometheusSource

_PREFIX = "kubelet_volume_stats_"
_BYTES = ("capacity_bytes", "available_bytes", "used_bytes")
_INODES = ("inodes", "inodes_free", "inodes_used")
_WINDOWS = ("1h", "6h")  # the faster counts: the short one sees a new writer, and the long one a periodic one
_FEWEST_SAMPLES = 5  # a line through fewer takes one write for a rate
_LABEL = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)=(.+)")


def _label(text: str) -> tuple[str, str]:
    if not (found := _LABEL.fullmatch(text)):
        raise BadInput(f"--prometheus-label: {quoted(text)} is not a name and a value, such as cluster=prod")
    return found[1], found[2]


def _query(matchers: str, *, with_history: bool) -> str:
    """One query, so that a new size is never paired with old free bytes.

    Each term is told apart by an ordinary label, since VictoriaMetrics drops a series with no name and Google's
    service refuses a pattern of names. Where several nodes report a claim, the largest figures argue against growth.
    """
    terms = {name: f"{_PREFIX}{name}{matchers}" for name in (*_BYTES, *_INODES)}
    terms["scraped_at"] = f"timestamp({terms['available_bytes']})"
    used = terms["used_bytes"]
    for window in _WINDOWS if with_history else ():
        # A pod that moves leaves its old node's series behind, which `and` drops.
        enough = f"count_over_time({used}[{window}]) >= {_FEWEST_SAMPLES}"
        terms[f"rate_{window}"] = f"deriv({used}[{window}]) and {used} and {enough}"
    return " or ".join(
        f'label_replace(max by (namespace, persistentvolumeclaim) ({term}), "figure", "{figure}", "", "")'
        for figure, term in terms.items()
    )


def _number(series: QuerySeries) -> float:
    try:
        return float(series.value[1])
    except (TypeError, ValueError, LookupError, OverflowError):
        return math.inf


def _usage(figures: dict[str, float]) -> Usage | None:
    if any(
        abs(figures.get(name, 0)) > most
        for names, most in ((_BYTES, MAX_BYTES), (_INODES, MAX_INODES))
        for name in names
    ):
        return None
    whole = {name: int(figures[name]) for name in (*_BYTES, *_INODES) if name in figures}
    try:
        total_bytes, available_bytes = whole["capacity_bytes"], whole["available_bytes"]
        sampled_at = datetime.fromtimestamp(figures["scraped_at"], UTC)
    except (KeyError, ValueError, OverflowError, OSError):
        return None
    # pvc-autoresizer does not need the bytes used, so a server that was set up for it may drop them.
    used_bytes = whole.get("used_bytes", total_bytes - available_bytes)
    inodes, inodes_free, inodes_used = map(whole.get, _INODES)
    return Usage(total_bytes, used_bytes, available_bytes, sampled_at, inodes, inodes_free, inodes_used, may_lag=True)


def _seconds_until_full(usage: Usage, figures: dict[str, float]) -> float | None:
    bytes_per_second = max(figures.get(f"rate_{window}", 0) for window in _WINDOWS)
    # A flat line's slope comes out as a rounding error, and not as zero.
    return (
        usage.available_bytes / bytes_per_second if 1e-3 < bytes_per_second < math.inf and usage.is_possible else None
    )


class Prometheus:
    def __init__(self, source: PrometheusSource) -> None:
        self._client = PrometheusClient(source)
        self._labels = [_label(text) for text in source.labels]
        self.name = self._client.name

    async def read(self, namespace: str | None = None, claim: str | None = None, *, with_history: bool) -> Measurement:
        """Of one claim, of one namespace, or of them all."""
        wanted = [*self._labels, ("namespace", namespace), ("persistentvolumeclaim", claim)]
        matchers = ",".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in wanted if value)
        claims: defaultdict[Key, dict[str, float]] = defaultdict(dict)
        for series in await self._client.query(_query(matchers and f"{{{matchers}}}", with_history=with_history)):
            if not math.isnan(value := _number(series)):
                claims[series.metric.namespace, series.metric.persistentvolumeclaim][series.metric.figure] = value
        found = Measurement()
        for key, figures in claims.items():
            if usage := _usage(figures):
                found.usage[key] = usage
                if (seconds := _seconds_until_full(usage, figures)) is not None:
                    found.seconds_until_full[key] = seconds
        return found
