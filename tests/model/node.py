"""The node: a model of the kubelet, or on the host the product's own node step."""

from tests.model.backend import FAILURES
from tests.model.world import LARGEST_DISK, Driver, Event, Move, NodeWork, changed, with_claim
from volgrow.core.expansion import NODE_TURN_STATES, ResizeState
from volgrow.core.failures import FailureClass
from volgrow.core.node_step import after_node_step, before_node_step, node_target


def node_moves(scenario, world):
    work = world.node
    if work is None:
        yield from _host_starts(scenario, world) if scenario.on_host else _kubelet_starts(world)
        return
    idle = world._replace(node=None)
    yield Move("node restarts", idle, (Event.NODE_FAILS,))
    if not work.succeeded:
        yield from _call(scenario, idle, work)
    elif scenario.on_host:
        finished = with_claim(idle, after_node_step(world.claim, None))
        yield Move("node records its success", finished._replace(open_node_size=0))
    elif work.claim_is_current:
        yield Move("node records its success", with_claim(idle, _kubelet_finished(world.claim, work.size)))
    else:
        yield Move("node meets a conflict", idle)


def _host_starts(scenario, world):
    size = node_target(world.claim)
    # The host's node step always follows a pass, and any pass repairs a volume's record that is behind the claim.
    if size is not None and size <= world.backing.size_bytes and world.mounted and world.leader is None:
        started = with_claim(world, before_node_step(world.claim))
        if scenario.host_node_grows_disk:
            started = started._replace(open_node_size=size)
        yield Move("node starts", started._replace(node=NodeWork(size), refusal_recorded=False))


def _kubelet_starts(world):
    """The volume's size wakes the kubelet and the claim's state permits it. It may wait any time for a pod."""
    claim = world.claim
    if world.backing.size_bytes <= claim.capacity_bytes:
        return
    if claim.state is None and claim.allocated_bytes is None:
        work = NodeWork(world.backing.size_bytes, records_errors=False)
        yield Move("node starts without a state", world._replace(node=work))
    elif claim.state in NODE_TURN_STATES:
        started = with_claim(world, changed(claim, state=ResizeState.NODE_IN_PROGRESS))
        yield Move("node starts", started._replace(node=NodeWork(claim.allocated_bytes)))


def _kubelet_finished(claim, size):
    conditions = {"resizing": False, "node_step_owed": False, "controller_error": None, "node_error": None}
    return changed(claim, capacity_bytes=size, state=None, error_is_final=False, **conditions)


def _call(scenario, idle, work):
    if scenario.driver is Driver.NODE_ONLY and work.size > LARGEST_DISK:
        yield Move("node refuses an impossible size", _failed(scenario, idle, FailureClass.INFEASIBLE))
        grown = idle
    else:
        # As with the real tools, growing the filesystem on a disk that has not grown succeeds.
        disk = max(idle.disk, work.size) if scenario.driver is Driver.NODE_ONLY else idle.disk
        grown = idle._replace(disk=disk, filesystem=disk)
        yield Move("node grows the filesystem", grown._replace(node=work._replace(succeeded=True)))
    if not work.records_errors:
        return  # so a failure is no different from a restart
    yield Move("node times out", _failed(scenario, grown, FailureClass.UNCERTAIN), (Event.NODE_FAILS,))
    for kind in FailureClass.INFEASIBLE, FailureClass.DEFINITE, FailureClass.IN_USE:
        yield Move(f"node fails ({kind.name.lower()})", _failed(scenario, idle, kind), (Event.NODE_FAILS,))
    if not scenario.on_host and idle.claim.requested_bytes != idle.claim.allocated_bytes:
        handed_back = _failed(scenario, grown, FailureClass.INFEASIBLE)
        yield Move("node times out and hands back the changed request", handed_back, (Event.NODE_FAILS,))


def _failed(scenario, world, kind):
    """The kubelet's error write is unguarded, so it lands on whatever the claim has become."""
    claim = world.claim
    if scenario.on_host:
        claim = after_node_step(claim, FAILURES[kind])
    else:
        state = ResizeState.NODE_INFEASIBLE if kind is FailureClass.INFEASIBLE else claim.state
        claim = changed(claim, state=state, node_error=FAILURES[kind].message)
    # The kubelet does not tell the resizer that any other error was definite.
    definite = kind is FailureClass.INFEASIBLE or (scenario.on_host and kind is FailureClass.DEFINITE)
    if definite:
        world = world._replace(open_node_size=0)
    return with_claim(world, claim)._replace(refusal_recorded=definite and scenario.driver is Driver.NODE_ONLY)
