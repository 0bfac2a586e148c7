"""The HTTP server for metrics and health checks."""

import os
import re
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from volgrow.core.errors import BadInput, Refused

# Says what is wrong, or returns None when all is well.
HealthCheck = Callable[[], str | None]

_ADDRESS = re.compile(r"(?:\[([^\[\]\x00]+)\]|([^\[\]:\x00]*)):([0-9]{1,5})")


def _listen(address: str) -> socket.socket:
    found = _ADDRESS.fullmatch(address)
    if not found or int(found[3]) > 65535:
        raise BadInput(f"{address!r} is not an address to listen on; write host:port or :port, such as :8080")
    host, port = found[1] or found[2], int(found[3])
    # As in Go, 0.0.0.0 takes IPv6 too. Charts write it, and in an IPv6 cluster the kubelet's probes come that way.
    both = host in ("", "0.0.0.0", "::") and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or found[1] else socket.AF_INET
    try:
        return socket.create_server(("" if both else host, port), family=family, dualstack_ipv6=both)
    except (OSError, TypeError) as error:  # TypeError: a host name that cannot be encoded
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else error
        raise Refused(f"cannot listen on {address}: {reason}; choose another address") from error


@asynccontextmanager
async def serve_http(
    address: str,
    registry: CollectorRegistry,
    checks: Mapping[str, HealthCheck],
    metrics_path: str = "/metrics",
) -> AsyncIterator[None]:
    """Serve metrics, and each check at its path, while the block runs. `address` is host:port or :port."""

    async def answer(request: web.BaseRequest) -> web.Response:
        if request.path == metrics_path:
            encode, content_type = choose_encoder(request.headers.get("Accept", ""))
            return web.Response(body=encode(registry), headers={"Content-Type": content_type})
        if request.path not in checks:
            return web.Response(status=404, text="404 page not found\n")
        problem = checks[request.path]()
        return web.Response(status=500, text=f"{problem}\n") if problem else web.Response(text="ok")

    with _listen(address) as listener:
        runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            yield
        finally:
            await runner.cleanup()
