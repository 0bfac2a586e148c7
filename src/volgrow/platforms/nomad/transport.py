"""HTTP to Nomad. Whatever goes wrong becomes one plain line."""

import asyncio
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec
from yarl import URL

from volgrow.core.errors import CannotLook, Refused, Unfinished, VolgrowError
from volgrow.core.text import redact, shorten
from volgrow.core.version import __version__
from volgrow.platforms.nomad.config import NomadConfig
from volgrow.service.clock import ServerClock
from volgrow.service.http_failures import NEVER_SENT, NO_ANSWER, describe_failure
from volgrow.service.proxies import proxy_for

Decoded = TypeVar("Decoded")

_CONNECT_SECONDS = 10
_TOKEN_TRUST_SECONDS = 60
_MAX_ERROR_LENGTH = 2000
_ERROR_LIST = re.compile(r"\d+ errors? occurred:\s+\* ")
_TLS_HINT = "check NOMAD_ADDR, NOMAD_CACERT, NOMAD_CLIENT_CERT and NOMAD_TLS_SERVER_NAME"


class Rejected(Refused):
    """Nomad's own refusal of a write. For a volume its status is 500 whoever is at fault."""

    def __init__(self, action: str, text: str, status: int) -> None:
        super().__init__(f"Nomad could not {action}: {text}")
        self.text, self.status = text, status


class Unreadable(CannotLook):
    """Nomad was reached, and did not give what was asked for."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, slots=True)
class NomadRequest:
    path: str  # after /v1/, already quoted
    action: str  # for messages: "read volume data in namespace default"
    permission: str  # what a policy must grant
    query: Mapping[str, str | int | None] = field(default_factory=dict)
    body: bytes | None = field(default=None, repr=False)  # makes it a PUT
    private: tuple[str, ...] = field(default=(), repr=False)  # what a driver's error might echo
    seconds: float = 30


@dataclass(frozen=True, slots=True)
class _NomadReply:
    status: int
    body: bytes
    headers: Mapping[str, str]


class NomadTransport:
    def __init__(self, config: NomadConfig) -> None:
        self._config = config
        self.clock = ServerClock()
        self._token_valid_until = 0.0
        self._proxy = None if config.socket else proxy_for(config.origin)
        headers = {"User-Agent": f"volgrow/{__version__}"}
        if config.token:
            headers["X-Nomad-Token"] = config.token
        if config.basic_login:
            headers["Authorization"] = f"Basic {config.basic_login}"
        connector = aiohttp.UnixConnector(config.socket) if config.socket else aiohttp.TCPConnector()
        self._session = aiohttp.ClientSession(connector=connector, headers=headers)

    async def aclose(self) -> None:
        await self._session.close()

    async def send(self, request: NomadRequest, reply_type: type[Decoded]) -> tuple[Decoded, Mapping[str, str]]:
        """The reply and its headers."""
        reply = await self._exchange(request)
        if reply.status != HTTPStatus.OK:
            raise await self._error(request, reply)
        try:
            return msgspec.json.decode(reply.body or b"null", type=reply_type), reply.headers
        except (ValueError, RecursionError) as error:
            raise CannotLook(f"{self._config.address} does not answer as Nomad does; check NOMAD_ADDR") from error

    async def _exchange(self, request: NomadRequest) -> _NomadReply:
        config = self._config
        query = {name: value for name, value in {**request.query, "region": config.region}.items() if value}
        try:
            async with (
                asyncio.timeout(request.seconds),
                self._session.request(
                    "GET" if request.body is None else "PUT",
                    URL(f"{config.origin}/v1/{request.path}?{urlencode(query, errors='replace')}", encoded=True),
                    data=request.body,
                    allow_redirects=False,  # another host would get the token
                    timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
                    ssl=config.tls or True,
                    server_hostname=config.tls_server_name,
                    proxy=self._proxy,
                ) as reply,
            ):
                self.clock.observe(reply.headers.get("Date", ""))
                return _NomadReply(reply.status, await reply.read(), reply.headers)
        except NO_ANSWER as error:
            problem = describe_failure(error)
            if request.body is not None and not isinstance(error, NEVER_SENT):
                raise _unanswered(request, problem) from error
            hint = _TLS_HINT if config.tls else "check NOMAD_ADDR"
            raise CannotLook(f"cannot reach Nomad at {config.address}: {problem}; {hint}") from error

    async def _error(self, request: NomadRequest, reply: _NomadReply) -> VolgrowError:
        private = [*request.private, self._config.token or "", self._config.basic_login or ""]
        text = _ERROR_LIST.sub("", redact(reply.body.decode(errors="replace"), private))
        text = shorten(" ".join(text.split()), _MAX_ERROR_LENGTH)
        if reply.status == HTTPStatus.FORBIDDEN:
            message = await self._why_forbidden(request)
        elif reply.status == HTTPStatus.UNAUTHORIZED:
            message = f"{self._config.address} wants a user and password; check NOMAD_HTTP_AUTH"
        elif "HTTP request to an HTTPS server" in text:
            message = f"Nomad at {self._config.address} uses TLS; start NOMAD_ADDR with https://"
        elif request.body is None:
            message = f"cannot {request.action}: {self._config.address} answered HTTP {reply.status}: {text}"
        elif reply.status in (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT):
            return _unanswered(request, f"a proxy answered HTTP {reply.status}")
        else:
            return Rejected(request.action, text, reply.status)
        return Unreadable(message, reply.status) if request.body is None else Refused(message)

    async def _why_forbidden(self, request: NomadRequest) -> str:
        """Nomad gives one answer for a missing, an unknown and a weak token, but a valid token may read itself."""
        if not self._config.token:
            return f"Nomad needs a token to {request.action}; set NOMAD_TOKEN"
        if time.monotonic() > self._token_valid_until:
            own = await self._exchange(NomadRequest("acl/token/self", "read the token", "nothing"))
            if own.status == HTTPStatus.FORBIDDEN or b"ACL token" in own.body[:64]:
                return "Nomad does not accept the token in NOMAD_TOKEN: it is unknown or has expired"
            self._token_valid_until = time.monotonic() + _TOKEN_TRUST_SECONDS
        return f"the token in NOMAD_TOKEN may not {request.action}; its policy needs {request.permission}"


def _unanswered(request: NomadRequest, problem: str) -> Unfinished:
    return Unfinished(
        f"Nomad was asked to {request.action}, but {problem}. It may have been done; running the command again is safe"
    )
