"""A queue of keys to reconcile: each key once, one worker for each, with timers and a backoff of its own."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, TypeVar

from volgrow.core.retry import Backoff

K = TypeVar("K", bound=Hashable)
log = logging.getLogger(__name__)

_ROUTINE_EVERY = 8  # one turn in this many, so that a stream of changes cannot starve the rest


class Urgency(Enum):
    CHANGE = auto()  # goes first, and cuts a delay short
    ROUTINE = auto()  # a retry, a resync, or the echo of our own write: goes last, and leaves a delay alone


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueHooks:
    """For metrics. `started` gets the seconds that the key waited, and `finished` the seconds that its pass took."""

    added: Callable[[], None] = lambda: None
    retried: Callable[[], None] = lambda: None
    started: Callable[[float], None] = lambda _: None
    finished: Callable[[float], None] = lambda _: None


@dataclass(slots=True)
class _Pass:
    task: asyncio.Task[None]
    started_at: float
    again: Urgency | None = None
    removed: bool = False


class WorkQueue(Generic[K]):
    """The handler ends each pass with `forget`, `retry` or `add_after`. If it raises, the key is retried."""

    def __init__(self, backoff: Backoff, hooks: QueueHooks | None = None) -> None:
        self._backoff = backoff
        self._hooks = hooks or QueueHooks()
        self._loop = asyncio.get_running_loop()
        self._ready: dict[Urgency, OrderedDict[K, float]] = {urgency: OrderedDict() for urgency in Urgency}
        self._passes: dict[K, _Pass] = {}
        self._timers: dict[K, tuple[float, asyncio.TimerHandle]] = {}
        self._failures: dict[K, int] = {}
        self._turns = 0
        self._newest_next = False
        self._wake = asyncio.Event()
        self._drain_seconds: float | None = None

    @property
    def depth(self) -> int:
        """Keys that wait for a worker."""
        return sum(map(len, self._ready.values()))

    def running_seconds(self) -> list[float]:
        """The age of each pass that is under way."""
        return [self._loop.time() - each.started_at for each in self._passes.values()]

    def failures(self, key: K) -> int:
        return self._failures.get(key, 0)

    def add(self, key: K, urgency: Urgency = Urgency.CHANGE) -> None:
        if running := self._passes.get(key):
            if running.again is not Urgency.CHANGE:
                running.again = urgency
            return
        if key in self._ready[Urgency.CHANGE] or (urgency is Urgency.ROUTINE and key in self._timers):
            return
        self._cancel_timer(key)
        if key not in self._ready[Urgency.ROUTINE]:
            self._ready[urgency][key] = self._loop.time()
            self._hooks.added()
            self._wake.set()
        elif urgency is Urgency.CHANGE:
            self._ready[urgency][key] = self._ready[Urgency.ROUTINE].pop(key)

    def add_after(self, key: K, seconds: float) -> None:
        """A key has one timer, and the earlier time wins."""
        due, timer = self._loop.time() + seconds, self._timers.get(key)
        if self._was_removed(key) or (timer and timer[0] <= due) or any(key in keys for keys in self._ready.values()):
            return
        self._cancel_timer(key)
        self._timers[key] = due, self._loop.call_later(seconds, self._fire, key)

    def retry(self, key: K) -> None:
        """Count a failure, and run the key again after its backoff."""
        if not self._was_removed(key):
            self._failures[key] = self.failures(key) + 1
            self._hooks.retried()
            self.add_after(key, self._backoff.delay(self._failures[key]))

    def forget(self, key: K) -> None:
        """A success: the next failure starts the backoff afresh."""
        self._failures.pop(key, None)

    def remove(self, key: K) -> None:
        """The object is gone. Nothing stays for a later one of its name, not even from a pass that is under way."""
        self.forget(key)
        self._cancel_timer(key)
        for keys in self._ready.values():
            keys.pop(key, None)
        if running := self._passes.get(key):
            running.again, running.removed = None, True

    def shut_down(self, drain_seconds: float) -> None:
        """Start nothing more. `run` returns when the passes under way have ended, or cancels them after that time."""
        self._drain_seconds = drain_seconds
        self._wake.set()

    async def run(self, handler: Callable[[K], Awaitable[None]], workers: int) -> None:
        """Work until `shut_down`. Cancelling this cancels every pass at once."""
        try:
            while self._drain_seconds is None:
                while self.depth and len(self._passes) < workers:
                    self._start(handler)
                self._wake.clear()
                await self._wake.wait()
            if self._passes:
                await asyncio.wait([each.task for each in self._passes.values()], timeout=self._drain_seconds)
        finally:
            if unfinished := [each.task for each in self._passes.values() if each.task.cancel()]:
                await asyncio.wait(unfinished)
            for key in list(self._timers):
                self._cancel_timer(key)

    def _start(self, handler: Callable[[K], Awaitable[None]]) -> None:
        async def one_pass() -> None:
            await handler(key)

        key, queued_at = self._take_next()
        now = self._loop.time()
        self._hooks.started(now - queued_at)
        task = asyncio.create_task(one_pass(), name=f"reconcile {key}")
        self._passes[key] = _Pass(task, now)
        task.add_done_callback(lambda _: self._finish(key))

    def _take_next(self) -> tuple[K, float]:
        self._turns += 1
        changes, routine = self._ready[Urgency.CHANGE], self._ready[Urgency.ROUTINE]
        if not changes or (routine and self._turns % _ROUTINE_EVERY == 0):
            return routine.popitem(last=False)
        # From both ends in turn: a new change does not wait behind a backlog whose passes hang, and the backlog moves.
        newest, self._newest_next = self._newest_next, not self._newest_next
        return changes.popitem(last=newest)

    def _finish(self, key: K) -> None:
        task = self._passes[key].task
        if task.cancelled():
            self.retry(key)
        elif error := task.exception():
            log.error("A pass failed unexpectedly", exc_info=error, extra={"object": str(key)})
            self.retry(key)
        ended = self._passes.pop(key)
        self._hooks.finished(self._loop.time() - ended.started_at)
        if ended.again:
            self.add(key, ended.again)
        self._wake.set()

    def _fire(self, key: K) -> None:
        del self._timers[key]
        self.add(key, Urgency.ROUTINE)

    def _cancel_timer(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer[1].cancel()

    def _was_removed(self, key: K) -> bool:
        return key in self._passes and self._passes[key].removed
