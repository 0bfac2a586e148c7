"""Where statistics come from, when they do not come from the platform itself."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from volgrow.core.errors import BadInput


@dataclass(frozen=True, slots=True, kw_only=True)
class PrometheusSource:
    """A server that speaks Prometheus's query API. The URL and the headers may hold secrets."""

    url: str = field(repr=False)
    token_file: str | None = None
    ca_file: str | None = None
    headers: tuple[str, ...] = field(default=(), repr=False)  # each "Name: value"
    labels: tuple[str, ...] = ()  # each "name=value", to pick one cluster's series


def prometheus_source(
    url: str | None,
    token_file: str | None,
    ca_file: str | None,
    headers: Sequence[str] | None,
    labels: Sequence[str] | None,
) -> PrometheusSource | None:
    if url is not None:
        return PrometheusSource(
            url=url, token_file=token_file, ca_file=ca_file, headers=tuple(headers or ()), labels=tuple(labels or ())
        )
    if token_file or ca_file or headers or labels:
        raise BadInput("the other --prometheus flags need --prometheus-url")
    return None
