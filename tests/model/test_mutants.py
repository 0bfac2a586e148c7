"""The search can fail: known defects, put back as wrappers round the real decision, are each caught."""

from dataclasses import replace

from tests.model.controller import is_short
from tests.model.promises import Promise
from tests.model.scenarios import SCENARIOS
from tests.model.search import explore
from tests.model.world import Driver, Event, Scenario
from volgrow.core.expansion import (
    Grown,
    Outcome,
    RecordBacking,
    RecordOutcome,
    RecordTarget,
    ResizeState,
    next_step,
)
from volgrow.core.failures import Failure, FailureClass

FIRST_WRITE = ["leader starts a pass", "leader writes the claim"]
NODE_STEP = ["node starts", "node grows the filesystem", "node records its success"]


def caught(mutant, promise, events, **settings):
    """The shortest trace by which the mutant breaks the promise, in a scenario that the real code passes."""
    scenario = Scenario(name=mutant.__name__, events=frozenset({Event.USER_ACTS, *events}), requests=(2, 3), **settings)
    assert not explore(scenario).violations
    trace = explore(scenario, mutant, stop_at=promise).violations[promise]
    print(f"{mutant.__name__}: {promise.value}\n{trace}")
    return trace


def sends_the_stale_size(claim, backing, attempt, rules):
    step = next_step(claim, backing, attempt, rules)
    if isinstance(step, RecordOutcome) and step.outcome is Outcome.HANDED_TO_NODE:
        return replace(step, claim=replace(step.claim, allocated_bytes=attempt.target_bytes))
    stale = claim.allocated_bytes
    if isinstance(step, RecordTarget) and stale and not claim.state and backing.size_bytes >= claim.requested_bytes:
        return RecordTarget(replace(step.claim, allocated_bytes=stale), replace(step.attempt, target_bytes=stale))
    return step


def test_the_livelock_on_a_stale_allocated_size_is_caught():
    trace = caught(sends_the_stale_size, Promise.NO_CYCLE, {Event.ROUNDS_UP})

    labels = trace.labels()
    start = next(number for number, label in enumerate(labels) if "the cycle starts here" in label)
    assert "leader asks for 2; driver rounds up" in labels[:start]
    assert {*FIRST_WRITE, "leader asks for 2; driver answers OK", *NODE_STEP} <= set(labels[start + 1 :])
    assert trace.world.claim.requested_bytes == 3


def repeats_while_marked_infeasible(claim, backing, attempt, rules):
    if claim.state is not ResizeState.CONTROLLER_INFEASIBLE:
        return next_step(claim, backing, attempt, rules)
    if attempt is None:
        step = next_step(claim, backing, attempt, rules)
        return replace(step, claim=claim) if step.attempt.target_bytes == claim.allocated_bytes else step
    if isinstance(attempt.answer, Failure) and attempt.answer.kind is FailureClass.UNCERTAIN:
        return RecordOutcome(claim, Outcome.FAILED, attempt.answer)
    return next_step(replace(claim, state=ResizeState.CONTROLLER_IN_PROGRESS), backing, attempt, rules)


def test_the_quota_gap_is_caught():
    trace = caught(repeats_while_marked_infeasible, Promise.QUOTA, {Event.REFUSES, Event.TIMES_OUT}, max_events=4)

    assert trace.labels() == [
        "user asks for 3",
        *FIRST_WRITE,
        "leader asks for 3; driver refuses as infeasible",
        "leader writes the claim",
        *FIRST_WRITE,
        "user asks for 2",
        "leader asks for 3; driver times out and carries on",
        *FIRST_WRITE,
    ]
    assert (trace.world.claim.allocated_bytes, trace.world.running_call) == (2, 3)


def trusts_a_short_reply(claim, backing, attempt, rules):
    if attempt and is_short(attempt):
        size = attempt.answer.size_bytes
        return next_step(replace(claim, allocated_bytes=size), backing, replace(attempt, target_bytes=size), rules)
    return next_step(claim, backing, attempt, rules)


def test_trust_in_a_short_reply_is_caught():
    trace = caught(trusts_a_short_reply, Promise.REPLIES_ARE_JUDGED, {Event.ANSWERS_SHORT}, driver=Driver.NEVER)

    short_reply = "leader asks for 2; driver answers OK, short"
    assert trace.labels() == ["user asks for 2", *FIRST_WRITE, short_reply, "leader writes the claim"]


def writes_the_claim_before_the_volume(claim, backing, attempt, rules):
    if attempt is None or not isinstance(attempt.answer, Grown):
        return next_step(claim, backing, attempt, rules)
    grown = replace(backing, size_bytes=attempt.answer.size_bytes)
    if claim.resizing:
        # `RecordOutcome` would end the pass. The model sends a write to whichever record it holds.
        return RecordBacking(next_step(claim, grown, attempt, rules).claim)
    return RecordBacking(grown) if grown != backing else RecordOutcome(claim, Outcome.FINISHED)


def test_swapping_the_volume_and_claim_writes_is_caught():
    mutant = writes_the_claim_before_the_volume
    without_faults = Scenario(name="no faults", events=frozenset({Event.USER_ACTS}), driver=Driver.NEVER)
    assert not explore(without_faults, mutant).violations

    trace = caught(mutant, Promise.RIGHT_END, {Event.RESTART}, driver=Driver.NEVER)

    assert trace.labels() == [
        "user asks for 2",
        *FIRST_WRITE,
        "leader asks for 2; driver answers OK, no node step",
        "leader writes the claim",
        "leader restarts, or its request fails",
    ]
    assert (trace.world.claim.capacity_bytes, trace.world.backing.size_bytes) == (2, 1)


def overtakes_an_open_node_call(claim, backing, attempt, rules):
    if claim.state is ResizeState.NODE_IN_PROGRESS and claim.requested_bytes > claim.allocated_bytes:
        claim = replace(claim, state=ResizeState.NODE_PENDING)
    return next_step(claim, backing, attempt, rules)


def test_forgetting_a_size_that_the_hosts_node_was_sent_is_caught():
    (host,) = (scenario for scenario in SCENARIOS if scenario.host_node_grows_disk)
    settings = {"on_host": True, "driver": host.driver, "rules": host.rules}

    trace = caught(overtakes_an_open_node_call, Promise.NOTHING_SHRINKS, {Event.NODE_FAILS}, **settings)

    assert "node restarts" in trace.labels()
    assert (trace.world.open_node_size, trace.world.backing.size_bytes) == (2, 1)
