"""The kubelets' volume statistics and their history, from a server that speaks Prometheus's query API."""

import json
import math
import re
import shlex
import ssl
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import unquote, urlsplit

import aiohttp
import msgspec

from volgrow.core.errors import BadInput, CannotLook
from volgrow.core.growth.stored import MAX_INODES
from volgrow.core.sizes import KIB, MAX_BYTES, MIB, format_size
from volgrow.core.text import decode_text, one_line, quoted, redact
from volgrow.core.view import METADATA_SHARE, Usage
from volgrow.platforms.kubernetes.view.index import Key, Measurement
from volgrow.service.http_failures import NO_ANSWER, describe_failure
from volgrow.service.proxies import proxy_for
from volgrow.service.tls import client_context
from volgrow.workflow.statistics import PrometheusSource

_Series = TypeVar("_Series")
_SECONDS = 30
_MAX_REPLY_BYTES = 256 * MIB
_MAX_FILE_BYTES = MIB
_SHOWN_CHARACTERS = 500
_HEADER = re.compile(r"([A-Za-z0-9_-]+) *[:=] *([ -~]+)")
_TOKEN = re.compile(r"[!-~]+")

_PREFIX = "kubelet_volume_stats_"
_BYTES = ("capacity_bytes", "available_bytes", "used_bytes")
_INODES = ("inodes", "inodes_free", "inodes_used")
_WINDOWS = ("1h", "6h")  # the faster counts: the short one sees a new writer, and the long one a periodic one
_FEWEST_SAMPLES = 5  # a line through fewer takes one write for a rate
_NODE_LABELS = ("instance", "node", "kubernetes_io_hostname")
_LABEL = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)=(.+)")


class SeriesLabels(msgspec.Struct, gc=False):
    figure: str = ""
    namespace: str = ""
    persistentvolumeclaim: str = ""


class QuerySeries(msgspec.Struct, gc=False):
    metric: SeriesLabels = msgspec.field(default_factory=SeriesLabels)
    value: Any = None  # a time and a number in quotes, but one odd series must not spoil the reply


class _LabelledSeries(msgspec.Struct):
    metric: dict[str, str]


class _Vector(msgspec.Struct, Generic[_Series]):
    result: list[_Series]


class _QueryReply(msgspec.Struct, Generic[_Series]):
    data: _Vector[_Series]


def _header(text: str) -> tuple[str, str]:
    if not (found := _HEADER.fullmatch(text.strip())):  # not quoted, since it may hold a secret
        raise BadInput("--prometheus-header is not a name and a value in ASCII, such as X-Scope-OrgID:team-a")
    return found[1].lower(), found[2]


def _read(flag: str, path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{flag}: cannot read {path}: {error.strerror}") from error
    if len(data) > _MAX_FILE_BYTES:
        raise BadInput(f"{flag}: {path} is larger than {format_size(_MAX_FILE_BYTES)}")
    return decode_text(data, path)


def _read_token(path: str) -> str:
    if not _TOKEN.fullmatch(token := _read("--prometheus-token-file", path).strip()):
        raise BadInput(f"--prometheus-token-file: {path} must hold one token and nothing else")
    return token


def _trusting(path: str) -> ssl.SSLContext:
    context = client_context(verify=True)
    try:
        # A bundle's comments may name its authorities in any script, and the library takes only ASCII.
        context.load_verify_locations(cadata=_read("--prometheus-ca-file", path).encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError) as error:
        raise BadInput(f"--prometheus-ca-file: {path} holds no certificate in PEM format") from error
    return context


class PrometheusClient:
    def __init__(self, source: PrometheusSource) -> None:
        try:
            parts = urlsplit(source.url)
            is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_usable = False
        if not is_usable:  # not quoted, since it may hold a password
            raise BadInput("--prometheus-url is not an address such as http://prometheus.monitoring:9090")
        self.name = f"Prometheus at {parts.netloc.rpartition('@')[2]}"
        self._url = parts._replace(path=parts.path.rstrip("/") + "/api/v1/query").geturl()
        self._password = unquote(parts.password or "")
        self._proxy = proxy_for(source.url)
        self._headers = dict(map(_header, source.headers))
        self._token_file = source.token_file
        if ("@" in parts.netloc) + bool(source.token_file) + ("authorization" in self._headers) > 1:
            raise BadInput("give Prometheus one login: a user in the URL, a token file or an Authorization header")
        if source.ca_file and parts.scheme != "https":
            raise BadInput("--prometheus-ca-file needs a --prometheus-url that starts with https://")
        self._tls = _trusting(source.ca_file) if source.ca_file else True
        if source.token_file:
            _read_token(source.token_file)  # a wrong path is bad usage now, and only a failed query later

    async def query(self, expression: str) -> list[QuerySeries]:
        return await self._ask(expression, _QueryReply[QuerySeries])

    async def labels(self, expression: str) -> list[dict[str, str]]:
        return [series.metric for series in await self._ask(expression, _QueryReply[_LabelledSeries])]

    async def _ask(self, expression: str, shape: type[_QueryReply[_Series]]) -> list[_Series]:
        try:
            token = _read_token(self._token_file) if self._token_file else ""
        except BadInput as error:
            raise CannotLook(str(error)) from error
        status, body = await self._post(expression, {"authorization": f"Bearer {token}"} if token else {})
        if status != 200:
            # A gateway may repeat what it was sent. Masking comes first, or the cut could leave half a secret.
            text = redact(body[: 64 * KIB].decode(errors="replace"), (token, self._password, *self._headers.values()))
            said = "a redirect, which is not followed" if 300 <= status < 400 else one_line(text[:_SHOWN_CHARACTERS])
            raise CannotLook(f"{self.name} answered {status}: {said}")
        try:
            return msgspec.json.decode(body, type=shape).data.result
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise CannotLook(f"{self.name} sent something other than the answer to a query: {error}") from error

    async def _post(self, expression: str, login: dict[str, str]) -> tuple[int, bytearray]:
        body = bytearray()
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_SECONDS)) as session,
                session.post(
                    self._url,
                    data={"query": expression},
                    headers=self._headers | login,
                    allow_redirects=False,  # which would take the headers to another host
                    proxy=self._proxy,
                    ssl=self._tls,
                ) as response,
            ):
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > _MAX_REPLY_BYTES:
                        raise CannotLook(f"{self.name} sent more than {format_size(_MAX_REPLY_BYTES)}")
        except (*NO_ANSWER, ValueError) as error:
            raise CannotLook(f"cannot reach {self.name}: {describe_failure(error)}") from error
        return response.status, body


def _label(text: str) -> tuple[str, str]:
    if not (found := _LABEL.fullmatch(text)):
        raise BadInput(f"--prometheus-label: {quoted(text)} is not a name and a value, such as cluster=prod")
    return found[1], found[2]


def _terms(matchers: str, *, with_history: bool) -> dict[str, str]:
    terms = {name: f"{_PREFIX}{name}{matchers}" for name in (*_BYTES, *_INODES)}
    terms["scraped_at"] = f"timestamp({terms['available_bytes']})"
    # The largest of the negated figures is the smallest, which shows whether several series agree.
    terms |= {f"negated_{name}": f"-{terms[name]}" for name in ("capacity_bytes", "available_bytes")}
    used, capacity = terms["used_bytes"], terms["capacity_bytes"]
    for window in _WINDOWS if with_history else ():
        # A pod that moves leaves its old node's series behind, which `and` drops.
        enough = f"count_over_time({used}[{window}]) >= {_FEWEST_SAMPLES}"
        beyond_metadata = f"deriv({used}[{window}]) > deriv({capacity}[{window}]) * {METADATA_SHARE}"
        terms[f"rate_{window}"] = f"({beyond_metadata}) and {used} and {enough}"
    return terms


def _query(terms: dict[str, str]) -> str:
    """One query, so that a new size is never paired with old free bytes.

    Each term is told apart by an ordinary label, since VictoriaMetrics drops a series with no name and Google's
    service refuses a pattern of names. Where several nodes agree on a claim, the largest figures argue against growth.
    """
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


def _contradict(figures: dict[str, float]) -> bool:
    """Nodes that share a volume sample it at different times, so their figures differ a little."""
    total, most_free = figures.get("capacity_bytes", 0), figures.get("available_bytes", 0)
    least_total = -figures.get("negated_capacity_bytes", -total)
    least_free = -figures.get("negated_available_bytes", -most_free)
    return total - least_total > total / 100 or most_free - least_free > min(total / 20, max(least_free, total / 100))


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

    def matchers(self, namespace: str | None, claim: str | None) -> list[str]:
        wanted = [*self._labels, ("namespace", namespace), ("persistentvolumeclaim", claim)]
        return [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in wanted if value]

    async def figures(self, terms: dict[str, str]) -> dict[Key, dict[str, float]]:
        """The value of each named expression, by claim."""
        claims: defaultdict[Key, dict[str, float]] = defaultdict(dict)
        for series in await self._client.query(_query(terms)):
            if not math.isnan(value := _number(series)):
                claims[series.metric.namespace, series.metric.persistentvolumeclaim][series.metric.figure] = value
        return claims

    async def _separating_flag(self, key: Key) -> str:
        series = await self._client.labels(f"{_PREFIX}capacity_bytes{{{','.join(self.matchers(*key))}}}")
        values = {name: sorted({each.get(name, "") for each in series}) for labels in series for name in labels}
        differing = (name for name in sorted(values) if len(values[name]) > 1 and name not in _NODE_LABELS)
        if (name := min(differing, key=lambda name: "cluster" not in name, default=None)) is None:
            return "if it holds several clusters, choose one with --prometheus-label"
        return "choose with " + " or ".join(
            f"--prometheus-label {shlex.quote(f'{name}={value}')}" for value in values[name][:5] if value
        )

    async def read(self, namespace: str | None = None, claim: str | None = None, *, with_history: bool) -> Measurement:
        """Of one claim, of one namespace, or of them all."""
        matchers = ",".join(self.matchers(namespace, claim))
        claims = await self.figures(_terms(matchers and f"{{{matchers}}}", with_history=with_history))
        found, flag = Measurement(), ""
        for key, figures in claims.items():
            if (usage := _usage(figures)) and _contradict(figures):
                flag = flag or await self._separating_flag(key)
                found.rejected[key] = (
                    f"the statistics: {self.name} has series for {'/'.join(key)} that contradict each other; {flag}"
                )
            elif usage:
                found.usage[key] = usage
                if (seconds := _seconds_until_full(usage, figures)) is not None:
                    found.seconds_until_full[key] = seconds
        return found
