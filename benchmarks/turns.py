"""One resizer's turn on the fleet: start it with a burst of requests waiting, and measure what follows."""

import asyncio
import contextlib
import statistics
import time
from collections import Counter
from dataclasses import dataclass

from benchmarks.fleet import cpu_seconds, for_each, memory_mib
from tests.support.programs import VOLGROW
from tests.support.scripted_driver import EXPAND
from tests.support.waiting import async_wait_for
from volgrow.core.sizes import GIB, parse_quantity

OURS = (VOLGROW, "resizer")
NO_RATE_LIMIT = ("--kube-api-qps=100000", "--kube-api-burst=100000")

_SINGLES = 21
_PAUSE_SECONDS = 0.15
_EVENTS_END_SECONDS = 2.5  # of silence, after which no more are coming


@dataclass(frozen=True)
class Scenario:
    flags: tuple = ()
    driver_seconds: float = 0
    # A resizer that is still at work after this is judged by what it has finished.
    cut_off_seconds: float | None = None


EQUAL = Scenario((*NO_RATE_LIMIT, "--workers=100"))
DEFAULTS = Scenario(cut_off_seconds=12)
SLOW_DRIVER = Scenario(NO_RATE_LIMIT, driver_seconds=2, cut_off_seconds=12)


class _Growth:
    """Asks for a size that no claim has had yet, and notes when each claim reaches it."""

    def __init__(self, fleet, names):
        self.finished_at = {}
        self.all_finished = asyncio.Event()
        self._fleet, self._names = fleet, names
        self._size = GIB + max(parse_quantity(fleet.claim(name).spec.resources.requests.storage) for name in names)
        fleet.on_claim = self._on_claim

    async def ask(self):
        await for_each(self._names, lambda name: self._fleet.ask(name, self._size))

    def _on_claim(self, _, claim):
        if parse_quantity(claim.status.capacity.storage or "0") == self._size:
            self.finished_at.setdefault(claim.metadata.name, time.monotonic())
            if len(self.finished_at) == len(self._names):
                self.all_finished.set()


async def take_turn(fleet, command, scenario, burst):
    driver = fleet.driver
    driver.scripts[EXPAND] = lambda _: time.sleep(scenario.driver_seconds)
    growth = _Growth(fleet, fleet.names[:burst])
    await growth.ask()
    await asyncio.sleep(0.5)  # the API server is still passing those requests on
    driver.calls.clear()
    fleet.new_requests()
    started_at = time.monotonic()
    with fleet.start(command, *scenario.flags) as resizer:
        await async_wait_for(lambda: driver.asked, f"the first call from {command}", timeout=120)
        first_call_at = next(call.at for call in driver.calls if call.method == EXPAND)
        cpu_before = cpu_seconds(resizer)
        with contextlib.suppress(*([TimeoutError] if scenario.cut_off_seconds else [])):
            await asyncio.wait_for(growth.all_finished.wait(), scenario.cut_off_seconds or 600)
        finished = list(growth.finished_at.values())
        figures = {"start_seconds": first_call_at - started_at, "rate": len(finished) / (max(finished) - first_call_at)}
        if scenario is EQUAL:
            requests, last_event_at = await _requests_until_events_end(fleet)
            events = sum(resource == "events" for _, resource in requests)
            figures |= {
                # The rate leaves out what is done before the first call, so more requests in flight flatter it.
                "whole_seconds": max(finished) - started_at,
                "requests": (len(requests) - events) / burst,
                "events": events / burst,
                "rate_with_events": burst / (last_event_at - first_call_at),
                "cpu_ms": (cpu_seconds(resizer) - cpu_before) * 1000 / burst,
                "single_ms": await _single_expansion_seconds(fleet) * 1000,
                "peak_mib": memory_mib(resizer),
            }
    if scenario.cut_off_seconds and not growth.all_finished.is_set():
        driver.scripts.clear()
        with fleet.start(OURS):  # so that the next turn starts level
            await asyncio.wait_for(growth.all_finished.wait(), 600)
    return figures


async def _requests_until_events_end(fleet):
    requests, last_at = [], time.monotonic()
    while time.monotonic() - last_at < _EVENTS_END_SECONDS:
        if new := [(verb, resource) for verb, resource in fleet.new_requests() if verb not in ("list", "watch")]:
            requests += new
            last_at = time.monotonic()
        await asyncio.sleep(0.05)
    return requests, last_at


async def _single_expansion_seconds(fleet):
    """From the user's patch until a watch shows the new capacity."""
    taken = []
    for name in fleet.names[:_SINGLES]:
        await asyncio.sleep(_PAUSE_SECONDS)
        growth, asked_at = _Growth(fleet, [name]), time.monotonic()
        await growth.ask()
        await asyncio.wait_for(growth.all_finished.wait(), 60)
        taken.append(growth.finished_at[name] - asked_at)
    return statistics.median(taken)


async def idle_requests(fleet, seconds):
    """What our resizer asks of the API server, by verb and resource, while it leads with nothing to do."""
    flags = ["--leader-election", f"--leader-election-namespace={fleet.namespace.name}", "--resync-period=2s"]
    logged = (fleet.server.folder / "resizer.log").stat().st_size
    with fleet.start(OURS, *flags) as resizer:
        await async_wait_for(lambda: b"Started work" in resizer.log_path.read_bytes()[logged:], "work to start")
        await asyncio.sleep(_EVENTS_END_SECONDS)
        fleet.new_requests()
        await asyncio.sleep(seconds)
        return Counter(f"{verb} {resource}" for verb, resource in fleet.new_requests())
