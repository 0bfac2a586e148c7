"""The kubelets' volume statistics, as a Prometheus server has scraped them."""

import math
from collections import defaultdict
from datetime import UTC, datetime
from urllib.parse import urlsplit

import aiohttp
import msgspec

from volgrow.core.errors import BadInput, CannotLook
from volgrow.core.sizes import MIB, format_size
from volgrow.core.text import one_line
from volgrow.core.view import Usage
from volgrow.service.http_failures import NO_ANSWER, describe_failure
from volgrow.service.proxies import proxy_for

_SECONDS = 30
_MAX_REPLY_BYTES = 256 * MIB
_SHOWN_BYTES = 500
_PREFIX = "kubelet_volume_stats_"
_SCRAPED_AT = ""  # the one series in the answer that has no name
# One query, so that a new size is never paired with old free bytes. Where several nodes report a claim, the
# largest figures are the ones that argue against growth.
_QUERY = (
    "max by (__name__, namespace, persistentvolumeclaim) "
    f'({{__name__=~"{_PREFIX}(capacity_bytes|available_bytes|used_bytes|inodes|inodes_free|inodes_used)"}}) '
    f"or on (__name__) max by (namespace, persistentvolumeclaim) (timestamp({_PREFIX}available_bytes))"
)


class _Labels(msgspec.Struct, gc=False):
    name: str = msgspec.field(default=_SCRAPED_AT, name="__name__")
    namespace: str = ""
    persistentvolumeclaim: str = ""


class _QuerySeries(msgspec.Struct, gc=False):
    metric: _Labels
    value: tuple[float, float]


class _Vector(msgspec.Struct):
    result: list[_QuerySeries]


class _QueryReply(msgspec.Struct):
    data: _Vector


def _usage(figures: dict[str, float]) -> Usage | None:
    whole = {name: int(value) for name, value in figures.items()}
    try:
        total_bytes, available_bytes = whole["capacity_bytes"], whole["available_bytes"]
        sampled_at = datetime.fromtimestamp(figures[_SCRAPED_AT], UTC)
    except (KeyError, ValueError, OverflowError, OSError):
        return None
    # pvc-autoresizer does not need the bytes used, so a server that was set up for it may drop them.
    used_bytes = whole.get("used_bytes", total_bytes - available_bytes)
    inodes = whole.get("inodes"), whole.get("inodes_free"), whole.get("inodes_used")
    return Usage(total_bytes, used_bytes, available_bytes, sampled_at, *inodes)


class Prometheus:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_usable = False
        if not is_usable:  # not quoted, since it may hold a password
            raise BadInput("--prometheus-url is not an address such as http://prometheus.monitoring:9090")
        self._url = parts._replace(path=parts.path.rstrip("/") + "/api/v1/query").geturl()
        self._proxy = proxy_for(url)
        self._name = f"Prometheus at {parts.netloc.rpartition('@')[2]}"

    async def usage(self) -> dict[tuple[str, str], Usage]:
        """By namespace and claim. One that lacks a figure is left out, and never read as zero."""
        try:
            reply = msgspec.json.decode(await self._query(), type=_QueryReply, strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise CannotLook(f"{self._name} sent something other than the answer to a query: {error}") from error
        claims: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(dict)
        for series in reply.data.result:
            labels, value = series.metric, series.value[1]
            if math.isfinite(value):
                claims[labels.namespace, labels.persistentvolumeclaim][labels.name.removeprefix(_PREFIX)] = value
        return {claim: usage for claim, figures in claims.items() if (usage := _usage(figures))}

    async def _query(self) -> bytearray:
        body = bytearray()
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_SECONDS)) as session,
                session.post(self._url, data={"query": _QUERY}, allow_redirects=False, proxy=self._proxy) as response,
            ):
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > _MAX_REPLY_BYTES:
                        raise CannotLook(f"{self._name} sent more than {format_size(_MAX_REPLY_BYTES)}")
        except (*NO_ANSWER, ValueError) as error:
            raise CannotLook(f"cannot reach {self._name}: {describe_failure(error)}") from error
        if response.status != 200:
            text = one_line(body[:_SHOWN_BYTES].decode(errors="replace"))
            raise CannotLook(f"{self._name} answered {response.status}: {text}")
        return body
