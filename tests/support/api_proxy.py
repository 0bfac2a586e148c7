"""A faulty proxy in front of the real API server.

    with ApiProxy(api_server) as proxy:
        kubeconfig = proxy.kubeconfig(account.token, namespace.name)
        fault = proxy.inject(lose_reply, verb="patch", resource="persistentvolumes")

It runs in a thread of its own, so it serves async tests and other processes alike. Leaving the block fails the test
if a fault never fired. A fault's action is an async function of the `Exchange`.
"""

import asyncio
import contextlib
import json
import ssl
import threading
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web
from yarl import URL

from tests.support.waiting import wait_for

_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_FORWARDED = ("authorization", "content-type", "accept", "user-agent", "impersonate-")


@dataclass
class Seen:
    """One request. `verb` and `resource` are as in RBAC, and `status` is None until the server has answered."""

    verb: str
    resource: str
    namespace: str | None
    name: str | None
    query: dict
    body: object
    token: str = field(repr=False)
    status: int | None = None

    @property
    def is_write(self):
        dry_run = "dryRun" in self.query or (isinstance(self.body, dict) and self.body.get("dryRun"))
        return self.verb in _VERBS.values() and not dry_run


def _describe(request, body):
    parts = request.path.strip("/").split("/")
    parts = parts[2:] if parts[0] == "api" else parts[3:]
    namespace = None
    if len(parts) > 2 and parts[0] == "namespaces":
        namespace, parts = parts[1], parts[2:]
    name = parts[1] if len(parts) > 1 else None
    reading = "watch" if request.query.get("watch") in ("true", "1") else "get" if name else "list"
    decoded = json.loads(body) if body and "json" in request.content_type else None
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    resource = "/".join(parts[:1] + parts[2:3])
    return Seen(_VERBS.get(request.method, reading), resource, namespace, name, dict(request.query), decoded, token)


class Exchange:
    """One request on its way through the proxy."""

    def __init__(self, proxy, request, body):
        self.seen = _describe(request, body)
        self.fault = None
        self._proxy, self._request, self._body = proxy, request, body

    def fire(self):
        self.fault.fired += 1

    def forward(self):
        """The real server's reply, as an async context manager."""
        request = self._request
        headers = [(name, value) for name, value in request.headers.items() if name.lower().startswith(_FORWARDED)]
        url = URL(self._proxy.server.url + request.raw_path, encoded=True)
        return self._proxy.session.request(request.method, url, headers=headers, data=self._body or None)

    async def fetch(self):
        async with self.forward() as reply:
            self.seen.status = reply.status
            headers = {name: reply.headers[name] for name in ("Content-Type", "Retry-After") if name in reply.headers}
            return web.Response(status=reply.status, body=await reply.read(), headers=headers)

    async def stream(self, status=200):
        response = web.StreamResponse(status=status, headers={"Content-Type": "application/json"})
        await response.prepare(self._request)
        return response

    async def relay(self):
        if self.seen.verb != "watch":
            return await self.fetch()
        self._proxy.watches.add(self)
        try:
            async with self.forward() as reply:
                self.seen.status = reply.status
                response = await self.stream(reply.status)
                async for chunk in reply.content.iter_any():
                    while self.seen.resource in self._proxy.lagging:
                        await asyncio.sleep(0.01)
                    await response.write(chunk)
                return response
        finally:
            self._proxy.watches.discard(self)

    def hang_up(self):
        if self._request.transport:
            self._request.transport.abort()
        return web.Response()


def _status(code, reason, message):
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": message,
    }


def answer(code, reason, message="injected", retry_after=None):
    """Answer with a Status, without asking the server."""

    async def action(exchange):
        exchange.fire()
        headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
        return web.json_response(_status(code, reason, message), status=code, headers=headers)

    return action


def page(code, text):
    """Answer as a load balancer would, with something that is not JSON."""

    async def action(exchange):
        exchange.fire()
        return web.Response(status=code, text=text, content_type="text/html")

    return action


def error_event(code, reason, message):
    """Answer a watch with 200 and then an ERROR event."""

    async def action(exchange):
        response = await exchange.stream()
        await response.write(json.dumps({"type": "ERROR", "object": _status(code, reason, message)}).encode() + b"\n")
        exchange.fire()
        return response

    return action


conflict = answer(409, "Conflict", "the object has been modified; please apply your changes to the latest version")
throttled = answer(429, "TooManyRequests", "too many requests", retry_after=1)
gone = answer(410, "Expired", "too old resource version")
gone_in_stream = error_event(410, "Expired", "too old resource version")


async def reset(exchange):
    """Close the connection. The server sees nothing."""
    exchange.fire()
    return exchange.hang_up()


async def lose_reply(exchange):
    """Let the server apply the request, then close the connection."""
    await exchange.fetch()
    exchange.fire()
    return exchange.hang_up()


async def silence(exchange):
    """Keep the connection open and say nothing. A watch gets its headers first."""
    if exchange.seen.verb == "watch":
        await exchange.stream()
    exchange.fire()
    await asyncio.Future()


async def cut_line(exchange):
    """Pass on half of a watch's next event, then close the connection."""
    async with exchange.forward() as reply:
        response = await exchange.stream(reply.status)
        line = await reply.content.readline()
        await response.write(line[: len(line) // 2])
    await asyncio.sleep(0.05)  # lets the half line leave before the reset
    exchange.fire()
    return exchange.hang_up()


def before(callback, then=Exchange.relay):
    """Call a blocking function when the request arrives. To kill a process there: `before(process.kill, reset)`."""

    async def action(exchange):
        await asyncio.to_thread(callback)
        if then is Exchange.relay:
            exchange.fire()
        return await then(exchange)

    return action


def after(callback):
    """Call a blocking function once the server has applied the request, and before the client hears of it."""

    async def action(exchange):
        response = await exchange.fetch()
        await asyncio.to_thread(callback)
        exchange.fire()
        return response

    return action


def hold(released):
    """Keep the request from the server until that `threading.Event` is set. The fault fires on arrival."""

    async def action(exchange):
        exchange.fire()
        while not released.is_set():
            await asyncio.sleep(0.01)
        return await exchange.relay()

    return action


@dataclass(eq=False)
class Fault:
    action: object
    wanted: dict
    when: object
    skip: int
    times: float
    fired: int = 0

    def takes(self, seen):
        if self.times <= 0 or any(getattr(seen, key) != value for key, value in self.wanted.items()):
            return False
        if not self.when(seen):
            return False
        self.skip -= 1
        self.times -= self.skip < 0
        return self.skip < 0

    def wait(self, timeout=60):
        wait_for(lambda: self.fired, f"{self} to fire", timeout)

    def end(self):
        self.times = 0


class ApiProxy:
    def __init__(self, server):
        self.server = server
        self.seen = []  # every request, oldest first
        self.watches = set()
        self.lagging = set()
        self._faults = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, failure, *_):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        unfired = [fault for fault in self._faults if not fault.fired]
        assert failure or not unfired, f"these faults never fired: {unfired}"

    def kubeconfig(self, token=None, namespace="default"):
        """A kubeconfig that leads through the proxy, as the administrator unless a token is given."""
        name = f"proxy-{self.port}-{abs(hash((token, namespace)))}"
        return self.server.write_kubeconfig(name, token or self.server.token, namespace, self.url)

    def inject(self, action, *, when=lambda _: True, skip=0, times=1, **wanted):
        """Apply `action` to the next requests whose `Seen` has those values and passes `when`, after skipping some."""
        fault = Fault(action, wanted, when, skip, times)
        self._faults.append(fault)
        return fault

    def withdraw(self, fault):
        """Take back a fault whose request rightly never came."""
        self._faults.remove(fault)

    def revoke(self, token):
        """Answer 401 to this token from now on, as after a rotation."""
        return self.inject(answer(401, "Unauthorized", "Unauthorized"), token=token, times=float("inf"))

    def requests(self, **wanted):
        return [seen for seen in self.seen if all(getattr(seen, key) == value for key, value in wanted.items())]

    def cut_watches(self, resource=None):
        """Close the open watches, waiting until there is one, so that the next requests meet their faults."""
        watches = wait_for(lambda: [each for each in list(self.watches) if resource in (None, each.seen.resource)])
        for watch in watches:
            self.watches.discard(watch)
            self._loop.call_soon_threadsafe(watch.hang_up)

    @contextlib.contextmanager
    def lag(self, resource):
        """Hold back the watch events of one resource, which makes a cache stale."""
        self.lagging.add(resource)
        try:
            yield
        finally:
            self.lagging.discard(resource)

    async def _start(self):
        serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        serving.load_cert_chain(self.server.ca_file, self.server.ca_key_file)
        connector = aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=self.server.ca_file))
        self.session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(), read_bufsize=2**22)
        handler = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(handler, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=serving).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"https://127.0.0.1:{self.port}"

    async def _stop(self):
        await self._runner.cleanup()
        if tasks := [task for task in asyncio.all_tasks() - {asyncio.current_task()} if task.cancel()]:
            await asyncio.wait(tasks)
        await self.session.close()

    async def _handle(self, request):
        exchange = Exchange(self, request, await request.content.read())
        self.seen.append(exchange.seen)
        exchange.fault = next((fault for fault in list(self._faults) if fault.takes(exchange.seen)), None)
        try:
            if exchange.fault is None:
                return await exchange.relay()
            # Shielded, because a callback that kills the client also ends this handler.
            return await asyncio.shield(exchange.fault.action(exchange))
        except (aiohttp.ClientError, ConnectionError):
            return exchange.hang_up()
