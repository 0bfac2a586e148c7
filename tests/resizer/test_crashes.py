"""Kill the resizer before and after every write and driver call of a clean run, and fail each of its requests.

Each fault gets a claim of its own. They share processes, which are killed when all have reached their points.
"""

import itertools
import threading
from dataclasses import dataclass

import pytest

from tests.resizer.bed import QUICK_RETRY, about, annotations, handle, state, state_writes
from tests.support import api_proxy
from tests.support.scripted_driver import EXPAND, MODIFY, Abort
from tests.support.waiting import wait_for
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, parse_quantity
from volgrow.csi import csi_pb2

pytestmark = pytest.mark.root


@dataclass(frozen=True)
class Journey:
    writes: int
    calls: int
    sizes: tuple = ("2Gi",)  # each later size is asked for once the one before has proved infeasible
    node_step: bool = False
    modifies: bool = False
    flags: tuple = ()


JOURNEYS = {
    "controller-only": Journey(3, 1),
    "node-step": Journey(4, 1, node_step=True),
    "lowered-after-infeasible": Journey(5, 2, sizes=("100Gi", "2Gi")),
    "without-recovery": Journey(3, 1, flags=("--feature-gates=RecoverVolumeExpansionFailure=false",)),
    "modify": Journey(3, 1, sizes=(), modifies=True),
}
REQUEST_FAULTS = {
    "conflict": api_proxy.conflict,
    "throttled": api_proxy.throttled,
    "server-error": api_proxy.answer(500, "InternalError"),
    "gateway-page": api_proxy.page(502, "<h1>Bad Gateway</h1>"),
    "reset": api_proxy.reset,
    "lost-reply": api_proxy.lose_reply,
}


class Run:
    """Takes claims through a journey, playing the user and the kubelet, and checks safety whenever it looks."""

    def __init__(self, bed, proxy, journey):
        self.bed, self.proxy, self.journey = bed, proxy, journey
        self.call_faults = {}  # by volume id and the number of the call
        self.violations = []
        self._claims = {}
        self._numbers = itertools.count()
        bed.driver.node_step = journey.node_step
        bed.driver.controller.add("MODIFY_VOLUME")
        bed.driver.scripts = {EXPAND: self._serve, MODIFY: self._serve}
        bed.attributes_class("gold")

    def start(self):
        # The long interval keeps a retry of the infeasible size out of the trace.
        return self.bed.run(QUICK_RETRY[0], "--timeout=5m", *self.journey.flags, proxy=self.proxy)

    def new_claim(self):
        claim = self.bed.claim(name=f"data-{next(self._numbers)}")
        self._claims[handle(claim)] = claim
        self.bed.driver.sizes[handle(claim)] = GIB
        return claim

    def begin(self, claim):
        return (
            self.bed.want_class(claim, "gold") if self.journey.modifies else self.bed.ask(claim, self.journey.sizes[0])
        )

    def calls(self, claim):
        return [
            call for call in self.bed.driver.calls if call.method in (EXPAND, MODIFY) and about(claim)(call.request)
        ]

    def concerns(self, claim):
        return lambda seen: seen.verb == "patch" and seen.name in (claim["metadata"]["name"], handle(claim))

    def _serve(self, request):
        claim = self._claims[request.volume_id]
        stored = self.bed.admin.get(claim)["status"]
        if not (stored.get("conditions") or stored.get("modifyVolumeStatus")):
            self.violations.append(f"{request.volume_id}: called before anything was recorded")
        fault = self.call_faults.get((request.volume_id, len(self.calls(claim)) - 1), lambda work: work())
        return fault(lambda: self._work(request))

    def _work(self, request):
        is_expansion = isinstance(request, csi_pb2.ControllerExpandVolumeRequest)
        if is_expansion and request.capacity_range.required_bytes > 10 * GIB:
            raise Abort(Code.OUT_OF_RANGE)
        return self.bed.driver.handle(request)

    def step(self, claim):
        """The claim's state, without what differs from one claim to the next."""
        bed = self.bed
        stored, volume = bed.admin.get(claim), bed.volume(claim)
        recorded = [parse_quantity(each["capacity"]["storage"]) for each in (stored["status"], volume["spec"])]
        real = bed.driver.sizes[handle(claim)]
        if not GIB <= recorded[0] <= recorded[1] <= real:
            self.violations.append(f"{handle(claim)}: recorded {recorded}, really {real}")
        if state(stored) == "ControllerResizeInfeasible":
            bed.ask(claim, self.journey.sizes[-1])
        elif state(stored) == "NodeResizePending":
            bed.finish_on_node(claim)
        volume_class = volume["spec"].get("volumeAttributesClassName")
        return stored["status"], annotations(stored), recorded, real, volume_class, annotations(volume)

    def clean(self):
        """The end state of a run without faults. Its trace must have the length that the crash points assume."""
        claim = self.begin(self.new_claim())

        def has_ended():
            self.step(claim)
            return len([seen for seen in state_writes(self.proxy) if seen.status == 200]) == self.journey.writes

        wait_for(has_ended, "the clean run")
        ending = self.step(claim)
        status, _, recorded, real, volume_class, notes = ending
        assert recorded == [real, real] and not notes and not status.get("conditions")
        assert volume_class if self.journey.modifies else real == 2 * GIB
        return ending, len(state_writes(self.proxy)), len(self.calls(claim))

    def finish(self, claims, ending):
        wait_for(lambda: all([self.step(claim) == ending for claim in claims]), "all to end as the clean run")  # noqa: C419
        assert not self.violations


@pytest.mark.parametrize("name", JOURNEYS)
def test_a_kill_at_any_step_is_repaired_by_starting_again(bed, proxy, name):
    run = Run(bed, proxy, JOURNEYS[name])
    resizer = run.start()
    ending, writes, calls = run.clean()
    assert (writes, calls) == (run.journey.writes, run.journey.calls)

    killed, arrived, claims = threading.Event(), [], []

    def stall():
        arrived.append(None)
        killed.wait(120)

    def stall_before_work(_):
        stall()
        raise Abort(Code.CANCELLED)

    def stall_after_work(work):
        try:
            return work()
        finally:
            stall()

    async def stall_before_write(exchange):
        arrived.append(None)
        await api_proxy.silence(exchange)

    async def stall_after_write(exchange):
        await exchange.fetch()
        await stall_before_write(exchange)

    for number, action in itertools.product(range(writes), (stall_before_write, stall_after_write)):
        claims.append(run.new_claim())
        proxy.inject(action, when=run.concerns(claims[-1]), skip=number)
    for number, fault in itertools.product(range(calls), (stall_before_work, stall_after_work)):
        claims.append(run.new_claim())
        run.call_faults[handle(claims[-1]), number] = fault
    for claim in claims:
        run.begin(claim)
    wait_for(lambda: [run.step(claim) for claim in claims] and len(arrived) == len(claims), "every crash point")
    resizer.kill()
    killed.set()

    run.start()
    run.finish(claims, ending)


@pytest.mark.parametrize("name", JOURNEYS)
def test_a_fault_in_any_request_is_repaired_without_a_restart(bed, proxy, name):
    run = Run(bed, proxy, JOURNEYS[name])
    resizer = run.start()
    ending, writes, calls = run.clean()

    def lose_the_answer(work):
        try:
            work()
        finally:
            raise Abort(Code.DEADLINE_EXCEEDED)

    spared, claims = [], []
    for number, action in itertools.product(range(writes), REQUEST_FAULTS.values()):
        spared.append(run.new_claim())
        proxy.inject(action, when=run.concerns(spared[-1]), skip=number)
    for number in range(calls):
        claims.append(run.new_claim())
        run.call_faults[handle(claims[-1]), number] = lose_the_answer
    for claim in (*spared, *claims):
        run.begin(claim)
    run.finish([*spared, *claims], ending)
    assert [len(run.calls(claim)) for claim in spared] == [calls] * len(spared), "a failed write cost a driver call"
    assert [len(run.calls(claim)) for claim in claims] == [calls + 1] * len(claims)
    assert resizer.running and "Traceback" not in resizer.log()
