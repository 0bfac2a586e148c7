"""What can happen to a pass of the resizer or of the host's reconciler. The pass itself is the product's."""

from tests.model.backend import FAILURES, answers, still_working
from tests.model.process import Records
from tests.model.world import Driver, Event, Move, Pass, changed, is_refused_for_good, with_backing, with_claim
from volgrow.core.attempt import Result
from volgrow.core.expansion import Claim, Expand, Grown
from volgrow.core.failures import FailureClass
from volgrow.platforms.host.reconciler import ABSENT_DRIVER_RULES

_NOT_REFUSALS = (FailureClass.UNCERTAIN, FailureClass.UNSENT)


def rules_now(scenario, world):
    if scenario.driver is Driver.ONLY_WHILE_MOUNTED and not world.mounted:
        return changed(scenario.rules, controller_grows_filesystem=True)
    return scenario.rules


def controller_moves(scenario, process, world):
    if world.leader:
        yield from _steps(scenario, process, world, "leader")
    elif not (scenario.on_host and world.node):  # the host holds one lock for both halves
        yield from _starts(process, world, "leader", rules_now(scenario, world), ())
        if scenario.host_node_grows_disk:  # which the host cannot know of a driver that does not answer
            yield from _starts(process, world, "leader", ABSENT_DRIVER_RULES, (Event.CALL_UNSENT,))
    if world.rival:
        yield from _steps(scenario, process, world, "rival")
    elif Event.SECOND_LEADER in scenario.events:
        yield from _starts(process, world, "rival", scenario.rules, (Event.SECOND_LEADER,))


def _starts(process, world, who, rules, events):
    if is_refused_for_good(world):
        events = (*events, Event.SLOW_RETRY)
    records = Records(world.stale_claim or world.claim, world.stale_backing or world.backing)
    point = process.start(records, rules)
    if not isinstance(point.request, Result):
        started = Pass(point, world.stale_claim is None, world.stale_backing is None)
        yield Move(f"{who} starts a pass", world._replace(**{who: started}), events, point)


def _holding(world, who, running):
    return world._replace(**{who: None if running is None or isinstance(running.point.request, Result) else running})


def _steps(scenario, process, world, who):
    running = getattr(world, who)
    request = running.point.request
    yield Move(f"{who} restarts, or its request fails", _holding(world, who, None), (Event.RESTART,))
    if isinstance(request, Expand):
        yield from _call(scenario, process, world, who)
    elif running.backing_read_again is None and (
        running.claim_is_current if isinstance(request, Claim) else running.backing_is_current
    ):
        yield from _write(scenario, process, world, who)
    else:
        yield _conflict(process, world, who)


def _call(scenario, process, world, who):
    running = getattr(world, who)
    size = running.point.request.size_bytes
    if scenario.host_node_grows_disk:  # only a pass that found the driver absent gets here
        point = process.resume(running.point, FAILURES[FailureClass.UNSENT])
        yield Move(f"{who} finds no driver to ask", _holding(world, who, running._replace(point=point)), (), point)
        return
    abandoned = _holding(still_working(world, size), who, None)
    yield Move(f"{who} restarts while its call for {size} runs", abandoned, (Event.RESTART,))
    for words, after, answer, event in answers(scenario, world, size):
        if event is None or event in scenario.events:
            point = process.resume(running.point, answer)
            after = _holding(after, who, running._replace(point=point))
            yield Move(f"{who} asks for {size}; driver {words}", after, (event,) if event else (), point)


def _write(scenario, process, world, who):
    running = getattr(world, who)
    record = running.point.request
    if isinstance(record, Claim):
        if not scenario.server_keeps_state:
            record = changed(record, allocated_bytes=None, state=None)
        name, cache, written = "claim", "stale_claim", _noting_answer(with_claim(world, record), running.point.attempt)
    else:
        name, cache, written = "volume", "stale_backing", with_backing(world, record)
    yield Move(f"{who} writes the {name}; the reply is lost", _holding(written, who, None), (Event.WRITE_REPLY_LOST,))
    if who == "leader":
        written = written._replace(**{cache: None})  # a cache holds its own process's writes
    point = process.resume(running.point, record)
    yield Move(f"{who} writes the {name}", _holding(written, who, running._replace(point=point)), (), point)


def is_short(attempt):
    return isinstance(attempt.answer, Grown) and 0 < attempt.answer.size_bytes < attempt.target_bytes


def _noting_answer(world, attempt):
    """Keep track of what the driver really said to the pass that has just written the claim."""
    if attempt is None or attempt.answer is None:
        return world._replace(refusal_recorded=False)
    if isinstance(attempt.answer, Grown) and not is_short(attempt):
        still_open = 0 if world.open_size == attempt.target_bytes else world.open_size
        return world._replace(refusal_recorded=False, open_size=still_open)
    refused = is_short(attempt) or attempt.answer.kind not in _NOT_REFUSALS
    return world._replace(refusal_recorded=refused and world.claim.controller_error is not None)


def _conflict(process, world, who):
    running = getattr(world, who)
    if who == "rival" and running.backing_read_again is None:
        # The two reads are separate requests, which matters only where another resizer can write between them.
        halfway = Pass(running.point, claim_is_current=False, backing_read_again=world.backing)
        return Move("rival meets a conflict and reads the volume", world._replace(rival=halfway))
    point = process.resume(running.point, Records(world.claim, running.backing_read_again or world.backing))
    if who == "rival":
        resumed = Pass(point, backing_is_current=running.backing_is_current)
        return Move("rival reads the claim", _holding(world, who, resumed), (), point)
    after = _holding(world._replace(stale_claim=None, stale_backing=None), who, Pass(point))
    return Move("leader meets a conflict and reads both records", after, (), point)
