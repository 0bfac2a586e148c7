"""The driver's controller half: every way in which it may answer a call."""

from tests.model.world import LARGEST_DISK, Driver, Event, Move
from volgrow.core.expansion import Grown
from volgrow.core.failures import Failure, FailureClass

FAILURES = {kind: Failure(kind, "error") for kind in FailureClass}
_REFUSALS = {
    FailureClass.INFEASIBLE: "as infeasible",
    FailureClass.IN_USE: "as in use",
    FailureClass.DEFINITE: "with a final error",
}


def _grown(scenario, world, size):
    disk = max(world.disk, size)
    return world._replace(
        disk=disk,
        filesystem=disk if scenario.controller_grows_filesystem(world) else world.filesystem,
        running_call=world.running_call if world.running_call > disk else 0,
    )


def _accepted(world, size):
    return world._replace(open_size=size, granted_size=max(world.granted_size, size))


def still_working(world, size):
    """The caller has stopped waiting, and the backend carries on."""
    if size > LARGEST_DISK or size <= world.disk:
        return world._replace(open_size=size)
    return _accepted(world, size)._replace(running_call=max(world.running_call, size))


def answers(scenario, world, size):
    """Yield what happens, the world after it, the driver's answer, and the event if it is one."""
    refused = world._replace(open_size=0)
    forgetful = scenario.driver is Driver.ONLY_IF_THE_CALL_GREW_THE_DISK
    node_step = size > world.disk if forgetful else not scenario.controller_grows_filesystem(world)
    if size > LARGEST_DISK:
        yield "refuses an impossible size", refused, FAILURES[FailureClass.INFEASIBLE], None
    else:
        done = _grown(scenario, _accepted(world, size), size)
        yield "answers OK" + ("" if node_step else ", no node step"), done, Grown(done.disk, node_step), None
        yield "answers OK with size 0", done, Grown(0, node_step), Event.ANSWERS_ZERO
        if world.disk < size < LARGEST_DISK:
            yield "rounds up", _grown(scenario, done, LARGEST_DISK), Grown(LARGEST_DISK, node_step), Event.ROUNDS_UP
        uncertain = FAILURES[FailureClass.UNCERTAIN]
        yield "times out and carries on", still_working(world, size), uncertain, Event.TIMES_OUT
    yield "times out, doing nothing", world._replace(open_size=size), FAILURES[FailureClass.UNCERTAIN], Event.TIMES_OUT
    yield "is never reached", world, FAILURES[FailureClass.UNSENT], Event.CALL_UNSENT
    accepted_before = world.running_call or world.disk >= size
    for kind, words in _REFUSALS.items():
        event = Event.REFUSES_AFTER_ACCEPTING if accepted_before else Event.REFUSES
        yield f"refuses {words}", refused, FAILURES[kind], event
    if not accepted_before:
        yield "answers OK, short", _grown(scenario, refused, size - 1), Grown(size - 1, node_step), Event.ANSWERS_SHORT


def backend_moves(scenario, world):
    if world.running_call:
        yield Move("backend finishes the abandoned call", _grown(scenario, world, world.running_call))
