"""Events in the shape that Kubernetes' own components write, merged when repeated and sent behind the real work."""

import asyncio
import logging
import time
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Self

from volgrow.core.retry import Backoff
from volgrow.core.text import shorten
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import Metadata, Object, format_time
from volgrow.kube.resources import EVENTS, Json, Resource
from volgrow.kube.throttle import Lane

log = logging.getLogger(__name__)

_SENDERS = 12
_MAX_UNSENT = 50_000
_MAX_REMEMBERED_OBJECTS = 4096
_MAX_MESSAGE_LENGTH = 2048
_MAX_NAME_PREFIX = 236  # a name has 253 characters, of which a dot and the time take 17
_MAX_TRIES = 12
_BACKOFF = Backoff(1, 10)
_FLUSH_SECONDS = 5
# An event waits for a pause in the work, but not for long.
_PAUSE_SECONDS = 0.05
_MAX_WAIT_SECONDS = 5
# client-go's figures for merging and for silencing a noisy object.
_SIMILAR_MESSAGES = 10
_SIMILAR_SECONDS = 600
_COMBINED = "(combined from similar events): "
_ALLOWANCE = 25
_REFILL_SECONDS = 300


class Severity(StrEnum):
    NORMAL = "Normal"
    WARNING = "Warning"


@dataclass(slots=True)
class _Series:
    """One Event object, and what it should say."""

    resource: Resource[object]
    subject: Metadata
    severity: Severity
    reason: str
    message: str
    first_ns: int  # also names the Event
    last_at: float
    count: int = 0
    exists: bool = False
    unsent: bool = False


@dataclass(slots=True)
class _History:
    """What was said about one object at one severity."""

    counted_at: float
    allowance: float = _ALLOWANCE
    series: list[_Series] = field(default_factory=list)

    def spend(self, now: float) -> bool:
        self.allowance = min(_ALLOWANCE, self.allowance + max(now - self.counted_at, 0) / _REFILL_SECONDS)
        self.counted_at = now
        if self.allowance < 1:
            return False
        self.allowance -= 1
        return True


def _time(seconds: float) -> str:
    return format_time(datetime.fromtimestamp(seconds, UTC))


class EventRecorder:
    """Use as `async with EventRecorder(client, component) as events`. Leaving sends what is still unsent."""

    def __init__(self, client: ApiClient, component: str) -> None:
        self._client = client
        self._component = component
        self._loop = asyncio.get_running_loop()
        self._histories: OrderedDict[tuple[str, Severity], _History] = OrderedDict()
        self._unsent: deque[tuple[float, _Series]] = deque()
        self._sending: set[asyncio.Task[None]] = set()
        self._wake = asyncio.Event()
        self._last_ns = 0
        self._closing = self._overflowing = False

    async def __aenter__(self) -> Self:
        self._dispatcher = asyncio.create_task(self._dispatch(), name="send-events")
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing = True
        self._wake.set()
        try:
            await asyncio.wait([self._dispatcher], timeout=_FLUSH_SECONDS)
        finally:
            if left := len(self._unsent) + len(self._sending):
                log.warning("Stopping with events unsent", extra={"events": left})
            if tasks := [task for task in (self._dispatcher, *self._sending) if task.cancel()]:
                await asyncio.wait(tasks)

    def normal(self, resource: Resource[object], subject: Object, reason: str, message: str) -> None:
        self.record(resource, subject, Severity.NORMAL, reason, message)

    def warning(self, resource: Resource[object], subject: Object, reason: str, message: str) -> None:
        self.record(resource, subject, Severity.WARNING, reason, message)

    def record(
        self, resource: Resource[object], subject: Object, severity: Severity, reason: str, message: str
    ) -> None:
        """Never waits and never fails."""
        now, message = time.time(), shorten(message, _MAX_MESSAGE_LENGTH)
        key = subject.metadata.uid, severity
        history = self._histories.setdefault(key, _History(now))
        self._histories.move_to_end(key)
        if len(self._histories) > _MAX_REMEMBERED_OBJECTS:
            self._histories.popitem(last=False)
        history.series = [
            old for old in history.series if old.message == message or now - old.last_at < _SIMILAR_SECONDS
        ]
        similar = [each for each in history.series if each.reason == reason]
        series = next((each for each in similar if each.message == message), None)
        if series is None and len(similar) >= _SIMILAR_MESSAGES - 1:
            series = next((each for each in similar if each.message.startswith(_COMBINED)), None)
            message = _COMBINED + message
        if series is None:
            self._last_ns = max(time.time_ns(), self._last_ns + 1)
            series = _Series(resource, subject.metadata, severity, reason, message, self._last_ns, now)
            history.series.append(series)
        series.message, series.last_at, series.count = message, now, series.count + 1
        if not series.unsent and history.spend(now):
            self._enqueue(series)

    def _enqueue(self, series: _Series) -> None:
        was_overflowing, self._overflowing = self._overflowing, len(self._unsent) >= _MAX_UNSENT
        if not self._overflowing:
            series.unsent = True
            self._unsent.append((self._loop.time(), series))
            self._wake.set()
        elif not was_overflowing:
            log.warning("Dropping events, because too many are unsent")

    async def _dispatch(self) -> None:
        while self._unsent or self._sending or not self._closing:
            if not self._unsent or len(self._sending) >= _SENDERS:
                self._wake.clear()
                await self._wake.wait()
            elif self._should_wait():
                await asyncio.sleep(_PAUSE_SECONDS)
            else:
                task = asyncio.create_task(self._deliver(self._unsent.popleft()[1]), name="send-event")
                self._sending.add(task)
                task.add_done_callback(self._delivered)

    def _should_wait(self) -> bool:
        is_recent = self._loop.time() - self._unsent[0][0] < _MAX_WAIT_SECONDS
        return is_recent and self._client.idle_seconds < _PAUSE_SECONDS and not self._closing

    def _delivered(self, task: asyncio.Task[None]) -> None:
        self._sending.discard(task)
        self._wake.set()

    async def _deliver(self, series: _Series) -> None:
        for tries in range(1, _MAX_TRIES + 1):
            count = series.count
            try:
                await self._send(series)
            except ApiError as error:
                if error.is_conflict:  # an earlier try was stored, and its reply lost
                    series.exists = True
                    continue
                if error.is_transient and tries < _MAX_TRIES:
                    await asyncio.sleep(_BACKOFF.delay(tries))
                    continue
                if not error.is_not_found and "being terminated" not in error.detail:  # the namespace is going
                    self._client.report(error)
            break
        series.unsent = False
        if series.count != count:
            self._enqueue(series)

    async def _send(self, series: _Series) -> None:
        subject = series.subject
        name = f"{subject.name[:_MAX_NAME_PREFIX].rstrip('.-')}.{series.first_ns:x}"
        namespace = subject.namespace or "default"
        latest: Json = {"count": series.count, "lastTimestamp": _time(series.last_at), "message": series.message}
        if series.exists:
            try:
                await self._client.patch(EVENTS, name, namespace, latest, lane=Lane.BACKGROUND)
                return
            except ApiError as error:
                if not error.is_not_found:  # events expire
                    raise
        event = latest | {
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": series.resource.api_version,
                "kind": series.resource.kind,
                "namespace": subject.namespace,
                "name": subject.name,
                "uid": subject.uid,
                "resourceVersion": subject.resource_version,
            },
            "type": series.severity,
            "reason": series.reason,
            "firstTimestamp": _time(series.first_ns / 1e9),
            "source": {"component": self._component},
            "reportingComponent": self._component,
        }
        await self._client.create(EVENTS, event, namespace, lane=Lane.BACKGROUND)
        series.exists = True
