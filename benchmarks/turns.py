"""One resizer's turn on the fleet: start it with a burst of requests waiting, and measure what follows."""

import asyncio
import contextlib
import itertools
import statistics
import time
from collections import Counter
from dataclasses import dataclass

from benchmarks.fleet import cpu_seconds, for_each, memory_mib
from tests.support.programs import VOLGROW
from tests.support.scripted_driver import EXPAND
from tests.support.waiting import async_wait_for
from volgrow.core.sizes import GIB, parse_quantity
from volgrow.kube.informer import Informer
from volgrow.kube.resources import LEASES

OURS = (VOLGROW, "resizer")
NO_RATE_LIMIT = ("--kube-api-qps=100000", "--kube-api-burst=100000")

HUNG_CLAIMS = 600

_CALL_SECONDS = 10  # both resizers' default --timeout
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
START = Scenario(EQUAL.flags, cut_off_seconds=60)
DEFAULTS = Scenario(cut_off_seconds=12)
SLOW_DRIVER = Scenario(NO_RATE_LIMIT, driver_seconds=2, cut_off_seconds=12)


class _Growth:
    """Asks for a size that no claim has had yet, and notes when each claim reaches it."""

    def __init__(self, fleet, names):
        self.finished_at = {}
        self.all_finished = asyncio.Event()
        self._fleet, self._names = fleet, set(names)
        self._size = GIB + max(parse_quantity(fleet.claim(name).spec.resources.requests.storage) for name in names)
        self.listen()

    def listen(self):
        """Only one at a time hears of changes."""
        self._fleet.on_claim = self._on_claim
        for name in self._names:
            self._on_claim(None, self._fleet.claim(name))

    async def ask(self):
        await for_each(self._names, lambda name: self._fleet.ask(name, self._size))

    def _on_claim(self, _, claim):
        if claim and claim.metadata.name in self._names and parse_quantity(claim.status.capacity.storage) == self._size:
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


async def wait_behind_hung_calls(fleet, command):
    """A healthy claim asks once the workers are busy with claims whose calls hang."""
    driver, hung, healthy = fleet.driver, set(fleet.names[:HUNG_CLAIMS]), fleet.names[HUNG_CLAIMS]
    driver.scripts[EXPAND] = lambda request: time.sleep(_CALL_SECONDS + 0.5 if request.volume_id in hung else 0)
    driver.calls.clear()
    with fleet.start(command, *EQUAL.flags):
        await _grow(fleet, [healthy])  # which shows that it is at work
        stuck = _Growth(fleet, hung)
        await stuck.ask()
        await async_wait_for(lambda: len(driver.asked) > 100, "the workers to be busy")
        waited_seconds = await _grow(fleet, [healthy])
        stuck.listen()
        driver.scripts.clear()
        await asyncio.wait_for(stuck.all_finished.wait(), 600)
    return {"waited_seconds": waited_seconds}


async def lead_while_listing(fleet, command):
    """Start with --leader-election and one request waiting, and watch the Lease until well after that is served."""
    written_at, where = [], fleet.namespace.name
    leases = Informer(fleet.client, LEASES, where, on_change=lambda *_: written_at.append(time.monotonic()))
    await asyncio.to_thread(fleet.server.admin.request, "DELETE", LEASES.path(where))
    watch = asyncio.create_task(leases.run())
    await leases.synced.wait()
    fleet.driver.scripts.clear()
    growth = _Growth(fleet, fleet.names[-1:])
    await growth.ask()
    started_at = time.monotonic()
    with fleet.start(command, *EQUAL.flags, "--leader-election", f"--leader-election-namespace={where}") as resizer:
        await async_wait_for(lambda: growth.finished_at or not resizer.running, "the request to be served", timeout=900)
        served_at = time.monotonic()
        await asyncio.sleep(_CALL_SECONDS)
        if not resizer.running:
            raise SystemExit(f"{command[0]} ended, perhaps for a lost Lease:\n{resizer.log()[-2000:]}")
        peak_mib = memory_mib(resizer)
    watch.cancel()
    gap_seconds = max(later - earlier for earlier, later in itertools.pairwise([*written_at, time.monotonic()]))
    return {"peak_mib": peak_mib, "served_seconds": served_at - started_at, "gap_seconds": gap_seconds}


async def _grow(fleet, names):
    """The seconds from the user's patches until a watch shows the new capacity."""
    growth, asked_at = _Growth(fleet, names), time.monotonic()
    await growth.ask()
    await asyncio.wait_for(growth.all_finished.wait(), 600)
    return max(growth.finished_at.values()) - asked_at


async def _requests_until_events_end(fleet):
    requests, last_at = [], time.monotonic()
    while time.monotonic() - last_at < _EVENTS_END_SECONDS:
        if new := [(verb, resource) for verb, resource in fleet.new_requests() if verb not in ("list", "watch")]:
            requests += new
            last_at = time.monotonic()
        await asyncio.sleep(0.05)
    return requests, last_at


async def _single_expansion_seconds(fleet):
    taken = []
    for name in fleet.names[:_SINGLES]:
        await asyncio.sleep(_PAUSE_SECONDS)
        taken.append(await _grow(fleet, [name]))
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
