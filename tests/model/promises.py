"""What must hold. Each check compares the records with what really happened, and uses none of the product's logic."""

from enum import Enum

from tests.model.controller import is_short, rules_now
from tests.model.process import Records
from tests.model.world import is_refused_for_good
from volgrow.core.attempt import Result
from volgrow.core.expansion import Backing, Claim, Expand, Grown, Outcome

_ENDS_OF_A_CALL = (Outcome.FINISHED, Outcome.HANDED_TO_NODE, Outcome.FAILED)


class Promise(Enum):
    NOTHING_SHRINKS = "no recorded size falls, except one that a node-only driver refused or was never sent"
    RECORDED_FIRST = "the size is recorded before the driver is called"
    SIZE_STAYS_FIXED = "the size stays fixed while a call's outcome is unknown"
    LOWER_REQUEST_SERVED = "after a definite failure, or before any call, a lower request is served at once"
    RECORDS_ARE_TRUE = "no recorded size exceeds the real one"
    REPLIES_ARE_JUDGED = "a short reply fails, and a reply of 0 or of enough succeeds"
    NODE_STEP_REMEMBERED = "a node step that is owed is remembered"
    ONE_CALL = "a pass calls the driver once at most, whatever conflicts it meets"
    QUOTA = "every size that the backend has accepted, or may yet accept, is charged"
    RECORDED_GROWTH_STAYS_CHARGED = "the charge never falls below growth that the volume's record shows"
    NO_CYCLE = "once faults stop, every run ends"
    RIGHT_END = "a run ends with the request met, or with its refusal on record"


def _committed(scenario, claim):
    return claim.allocated_bytes if scenario.tracks_state else claim.requested_bytes


def broken_in(scenario, process, world):
    claim, volume = world.claim, world.backing.size_bytes
    requests = [running.point.request for running in (world.leader, world.rival) if running]
    calls = [request.size_bytes for request in requests if isinstance(request, Expand)]
    if any(size and size != _committed(scenario, claim) for size in (world.open_size, world.open_node_size, *calls)):
        yield Promise.SIZE_STAYS_FIXED
    if max([world.granted_size, *calls]) > _charged(scenario, claim):
        yield Promise.QUOTA
    if claim.capacity_bytes > world.filesystem or (volume > world.disk and not scenario.rules.node_only):
        yield Promise.RECORDS_ARE_TRUE
    # Without a state, it is the gap between the two records that sends the kubelet to work.
    kubelet_will_act = not scenario.on_host and claim.allocated_bytes is None and volume > claim.capacity_bytes
    if volume > world.filesystem and not (claim.state or claim.node_step_owed or kubelet_will_act):
        yield Promise.NODE_STEP_REMEMBERED
    # With nothing open and no error, a node-only driver has not heard of the size.
    unsent = scenario.host_node_grows_disk and not (world.open_node_size or claim.node_error)
    if (world.refusal_recorded or unsent) and not _serves_lower_request(scenario, process, world):
        yield Promise.LOWER_REQUEST_SERVED


def _charged(scenario, claim):
    return max(claim.requested_bytes, claim.allocated_bytes or 0, claim.capacity_bytes if scenario.on_host else 0)


def _serves_lower_request(scenario, process, world):
    """The first write of the next pass must give up the refused size, keeping only what the disk already has."""
    claim = world.claim
    enough = max(claim.requested_bytes, claim.capacity_bytes if scenario.rules.node_only else world.backing.size_bytes)
    if (claim.allocated_bytes or 0) <= enough:
        return True
    point = process.start(Records(claim, world.backing), rules_now(scenario, world))
    if isinstance(point.request, Backing):
        point = process.resume(point, point.request)
    return isinstance(point.request, Claim) and (point.request.allocated_bytes or 0) <= enough


def broken_by(scenario, before, move):
    after = move.world
    if after.claim is not before.claim:
        if after.claim.capacity_bytes < before.claim.capacity_bytes:
            yield Promise.NOTHING_SHRINKS
        kept = min(before.claim.allocated_bytes or 0, before.backing.size_bytes)
        if _charged(scenario, after.claim) < kept and not scenario.rules.node_only:
            yield Promise.RECORDED_GROWTH_STAYS_CHARGED
    if after.backing.size_bytes < before.backing.size_bytes:
        unwanted = not before.open_node_size if scenario.on_host else before.claim.node_error is not None
        if not (scenario.rules.node_only and unwanted) or after.backing.size_bytes < before.claim.capacity_bytes:
            yield Promise.NOTHING_SHRINKS
    if move.reached:
        yield from _broken_at(scenario, move.reached, after)


def _broken_at(scenario, point, world):
    request, attempt = point.request, point.attempt
    if isinstance(request, Expand):
        if _committed(scenario, world.claim) != request.size_bytes or not world.claim.resizing:
            yield Promise.RECORDED_FIRST
        if point.has_called:
            yield Promise.ONE_CALL
    elif isinstance(request, Result) and request.outcome in _ENDS_OF_A_CALL:
        should_succeed = isinstance(attempt.answer, Grown) and not is_short(attempt)
        if should_succeed == (request.outcome is Outcome.FAILED):
            yield Promise.REPLIES_ARE_JUDGED


def is_right_end(world):
    claim, backing = world.claim, world.backing
    if is_refused_for_good(world):
        return bool(claim.controller_error or claim.node_error)
    leftovers = (claim.state, claim.resizing, claim.node_step_owed, claim.controller_error, claim.node_error)
    sizes_agree = claim.requested_bytes <= claim.capacity_bytes <= backing.size_bytes <= world.filesystem
    return sizes_agree and not any(leftovers) and backing.pre_resize_bytes is None
