"""Where statistics come from, when they do not come from the platform itself."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True, kw_only=True)
class PrometheusSource:
    """A server that speaks Prometheus's query API. The URL and the headers may hold secrets."""

    url: str = field(repr=False)
    token_file: str | None = None
    ca_file: str | None = None
    headers: tuple[str, ...] = field(default=(), repr=False)  # each "Name: value"
    labels: tuple[str, ...] = ()  # each "name=value", to pick one cluster's series
