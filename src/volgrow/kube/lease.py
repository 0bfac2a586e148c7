"""Leader election on a Lease, compatible with client-go's so that the two exclude each other.

No timestamp in the Lease is compared with our clock: a Lease has expired when we have seen it unchanged for its own
duration. Our deadline counts from sending the last renewal, so it always ends before anyone else's wait does.

The holder is the bare host name, which other sidecars in the pod compare with their own. Two processes can share that
name, so the Lease is ours only with the `acquireTime` that we wrote, and a `NameLock` shows whether
another process of its name is still alive.
"""

import asyncio
import logging
import math
import random
import socket
import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NoReturn, TypeVar

import msgspec

from volgrow.core.errors import BadInput, VolgrowError
from volgrow.core.retry import Backoff
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiAccess, ApiError
from volgrow.kube.events import EventRecorder
from volgrow.kube.name_lock import NameLock
from volgrow.kube.objects import Object
from volgrow.kube.resources import LEASES, Json, path_segment, sanitize
from volgrow.kube.throttle import Lane

T = TypeVar("T")
log = logging.getLogger(__name__)

_WHOLE_LEASES = LEASES.read_as(Json)  # an update must send back the fields that we do not know
_JITTER = 1.2
_HEALTH_GRACE_SECONDS = 20


class LeadershipLost(VolgrowError):
    """Another process may be leading by now, so this one must stop."""


def _host_name() -> str:
    return sanitize(socket.gethostname())


@dataclass(frozen=True, slots=True, kw_only=True)
class LeaseSettings:
    name: str
    namespace: str
    identity: str = field(default_factory=_host_name)
    duration_seconds: float = 15
    renew_deadline_seconds: float = 10
    retry_period_seconds: float = 5
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    release_on_exit: bool = True

    def __post_init__(self) -> None:
        path_segment(self.namespace)
        if not self.duration_seconds > self.renew_deadline_seconds > _JITTER * self.retry_period_seconds > 0:
            raise BadInput("leader election needs lease duration > renew deadline > 1.2 x retry period > 0")


class Election:
    """`await election.run(work)` waits for the Lease, then runs `work()` for as long as it is held."""

    def __init__(self, client: ApiClient, settings: LeaseSettings, events: EventRecorder) -> None:
        self.is_leading = False
        self.slow_renewals = 0  # those that needed a read first
        self._client = client
        self._settings = settings
        self._events = events
        self._lease: Json = {}  # as last seen
        self._acquire_time = ""  # as last sent
        self._name_lock = NameLock(f"{settings.namespace}/{settings.name}/{settings.identity}")
        self._seen_since = self._renewed_at = -math.inf
        # With the usual 10 s and 5 s, waiting a whole retry period would leave no time for a second try.
        self._turn_seconds = settings.renew_deadline_seconds / 3
        self._fields = {"lease": f"{settings.namespace}/{settings.name}", "identity": settings.identity}

    def check(self) -> None:
        """Call just before each driver call: a process that was paused wakes up believing that it leads.

        `run` makes the client do the same before each write.
        """
        if not self.is_leading or self._seconds_left() <= 0:
            raise self._lost("it was not renewed in time")

    def health_problem(self) -> str | None:
        overdue = time.monotonic() - self._renewed_at > self._settings.duration_seconds + _HEALTH_GRACE_SECONDS
        return (
            f"failed election to renew leadership on lease {self._fields['lease']}"
            if self.is_leading and overdue
            else None
        )

    async def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """If the Lease is lost, cancel the work and raise. However else it ends, release the Lease after it."""
        self._client.guard_writes(self.check)
        with self._name_lock:
            await self._acquire()
            return await self._lead(work)

    async def _lead(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        self.is_leading = True
        self._announce("became leader")
        working = asyncio.create_task(work(), name="lead")
        renewing = asyncio.create_task(self._keep(), name="renew-lease")
        try:
            await asyncio.wait([working, renewing], return_when=asyncio.FIRST_COMPLETED)
            return (renewing if renewing.done() else working).result()
        finally:
            try:
                working.cancel()
                await asyncio.gather(working, return_exceptions=True)
            finally:
                was_lost = not renewing.cancel()
                self.is_leading = False
                await asyncio.gather(renewing, return_exceptions=True)
            self._announce("stopped leading")
            if self._settings.release_on_exit and not was_lost:
                await self._release()

    @property
    def _spec(self) -> Json:
        return self._lease.get("spec") or {}

    @property
    def _holder(self) -> str:
        return self._spec.get("holderIdentity") or ""

    @property
    def _is_ours(self) -> bool:
        return self._holder == self._settings.identity and self._spec.get("acquireTime") == self._acquire_time

    def _seconds_left(self) -> float:
        return self._renewed_at + self._settings.renew_deadline_seconds - time.monotonic()

    def _seconds_until_free(self) -> float:
        settings = self._settings
        if self._is_ours:
            return 0
        patience = float(self._spec.get("leaseDurationSeconds") or 0) if self._holder else 0
        if self.is_leading:
            pass  # whoever has taken it from us is alive, whatever its name
        elif not self._name_lock.acquire():
            # A live process of this name goes first. Only one that is frozen leaves the Lease alone for this long.
            patience = (patience or settings.duration_seconds) + 2 * settings.retry_period_seconds
        elif self._holder == settings.identity:
            patience = 0  # a predecessor's, which has died
        return self._seen_since + patience - time.monotonic() if patience else 0

    def _lost(self, reason: str) -> LeadershipLost:
        return LeadershipLost(f"lost the Lease {self._fields['lease']}: {reason}")

    def _announce(self, change: str) -> None:
        log.info(change.capitalize(), extra=self._fields)
        subject = msgspec.convert(self._lease, Object)
        self._events.normal(LEASES, subject, "LeaderElection", f"{self._settings.identity} {change}")

    async def _acquire(self) -> None:
        log.info("Waiting for the Lease", extra=self._fields)
        self._seen_since = time.monotonic()
        if not self._name_lock.acquire():
            log.info("Standing by for another process with this host name", extra=self._fields)
        while True:
            try:
                if await self._within(self._settings.renew_deadline_seconds / 2, self._read_and_take()):
                    return
            except ApiError as error:
                if not error.is_conflict:
                    self._client.report(error)
            pause = self._settings.retry_period_seconds * random.uniform(1, _JITTER)
            until_free = self._seconds_until_free()
            await asyncio.sleep(until_free if 0 < until_free < pause else pause)

    async def _keep(self) -> NoReturn:
        period = min(self._settings.retry_period_seconds, self._turn_seconds)
        backoff, failures = Backoff(period / 20, period / 4), 0
        while True:
            pause = backoff.delay(failures) if failures else self._renewed_at + period - time.monotonic()
            await asyncio.sleep(min(pause, self._seconds_left()))
            self._name_lock.acquire()  # from a frozen process of this name that has since ended
            try:
                self.check()
                self.slow_renewals += failures > 0
                renewal = self._read_and_take() if failures else self._take(self._lease)
                if not await self._within(min(self._turn_seconds, self._seconds_left()), renewal):
                    whose = "another process named " if self._holder == self._settings.identity else ""
                    raise self._lost(f"{whose}{self._holder} holds it")
                failures = 0
            except ApiError as error:
                failures += 1
                if not error.is_conflict:
                    self._client.report(error)
            except LeadershipLost:
                self.is_leading = False
                raise

    async def _within(self, seconds: float, step: Coroutine[Any, Any, T]) -> T:
        try:
            async with asyncio.timeout(seconds):
                return await step
        except TimeoutError:
            message = f"cannot write the Lease {self._fields['lease']}: the server did not answer in time"
            raise ApiError(message, ApiAccess.WRITE) from None

    async def _read(self) -> Json | None:
        lease = await self._client.find(_WHOLE_LEASES, self._settings.name, self._settings.namespace, lane=Lane.URGENT)
        # A Lease that was deleted still counts until it expires, since its holder has not noticed yet.
        if lease is not None:
            if lease.get("spec") != self._lease.get("spec"):
                self._seen_since = time.monotonic()
            self._lease = lease
        return lease

    async def _read_and_take(self) -> bool:
        lease = await self._read()
        return self._seconds_until_free() <= 0 and await self._take(lease)

    async def _take(self, lease: Json | None) -> bool:
        settings, sent_at = self._settings, time.monotonic()
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = self._spec | {
            "holderIdentity": settings.identity,
            "leaseDurationSeconds": math.ceil(settings.duration_seconds),
            "renewTime": now,
        }
        if not self._is_ours:
            spec["acquireTime"] = self._acquire_time = now
        if self._holder != settings.identity:
            spec["leaseTransitions"] = self._spec.get("leaseTransitions", 0) + 1 if lease else 0
        metadata: Json = lease["metadata"] if lease else {"name": settings.name}
        ours = {"labels": settings.labels, "annotations": settings.annotations}
        body = {"metadata": metadata | {key: {**metadata.get(key, {}), **ours[key]} for key in ours}, "spec": spec}
        if lease:
            self._lease = await self._update(body)
        else:
            self._lease = await self._client.create(_WHOLE_LEASES, body, settings.namespace, lane=Lane.URGENT)
        self._renewed_at = sent_at
        return True

    async def _update(self, body: Json) -> Json:
        settings = self._settings
        return await self._client.update(_WHOLE_LEASES, settings.name, settings.namespace, body, lane=Lane.URGENT)

    async def _release(self) -> None:
        async def clear_holder() -> None:
            if await self._read() and self._is_ours:
                await self._update(
                    self._lease | {"spec": self._spec | {"holderIdentity": "", "leaseDurationSeconds": 1}}
                )

        try:
            await self._within(self._turn_seconds, clear_holder())
        except ApiError as error:
            self._client.report(error)
