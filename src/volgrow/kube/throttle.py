"""Who may send a request now: a bound on those in flight and, if asked for, a hard limit on their rate."""

import asyncio
from collections import deque
from dataclasses import dataclass
from enum import Enum, auto

# Each request in flight needs a connection, and the first reply would wait for all those TLS handshakes.
_HEAD_START_REQUESTS = 2
_HEAD_START_SECONDS = 0.03


class Lane(Enum):
    WORK = auto()
    BACKGROUND = auto()  # events: only what the work leaves over
    URGENT = auto()  # the Lease: never waits


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    in_flight: int = 32  # each is a TLS connection, so this also bounds memory
    qps: float | None = None
    burst: int = 10
    request_seconds: float = 30
    # Servers send a bookmark about once a minute, and a needless new watch costs little.
    watch_silence_seconds: float = 90


class Throttle:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[Lane, deque[asyncio.Future[None]]] = {Lane.WORK: deque(), Lane.BACKGROUND: deque()}
        self._in_flight = dict.fromkeys(Lane, 0)
        self._width = min(_HEAD_START_REQUESTS, limits.in_flight)
        self._is_widening = False
        self._burst = max(limits.burst, 1)
        self._tokens = float(self._burst)
        self._counted_at = self._worked_at = self._loop.time()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def idle_seconds(self) -> float:
        """How long ago the last request of the work lane ended."""
        return 0 if self._in_flight[Lane.WORK] or self._waiting[Lane.WORK] else self._loop.time() - self._worked_at

    async def acquire(self, lane: Lane) -> None:
        if lane is Lane.URGENT:
            self._in_flight[lane] += 1
            return
        turn = self._loop.create_future()
        self._waiting[lane].append(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release(lane)
            raise

    def release(self, lane: Lane) -> None:
        self._in_flight[lane] -= 1
        if lane is Lane.WORK:
            self._worked_at = self._loop.time()
        self._admit()

    def _admit(self) -> None:
        for lane, waiting in self._waiting.items():
            while waiting:
                if waiting[0].cancelled():
                    waiting.popleft()
                    continue
                if self._in_flight[Lane.WORK] + self._in_flight[Lane.BACKGROUND] >= self._width:
                    if not self._is_widening:
                        self._is_widening = True
                        self._loop.call_later(_HEAD_START_SECONDS, self._widen)
                    return
                if not self._take_token(lane):
                    return
                self._in_flight[lane] += 1
                waiting.popleft().set_result(None)

    def _widen(self) -> None:
        self._width = self._limits.in_flight
        self._admit()

    def _take_token(self, lane: Lane) -> bool:
        qps = self._limits.qps
        if not qps:
            return True
        now = self._loop.time()
        self._tokens = min(self._burst, self._tokens + (now - self._counted_at) * qps)
        self._counted_at = now
        # Events leave half of the burst, so that the next expansion starts at once.
        needed = 1 if lane is Lane.WORK else max(1, self._burst / 2)
        if self._tokens >= needed:
            self._tokens -= 1
            return True
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(max((needed - self._tokens) / qps, 0.001), self._admit)
        return False
