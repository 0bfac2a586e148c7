"""Whole attempts against records in memory: what is written, in which order, and what conflicts change."""

from dataclasses import replace

import pytest

from volgrow.core.attempt import Conflict, Result, run_attempt
from volgrow.core.expansion import Backing, Claim, Grown, Outcome, ResizeState, Rules, choose_target
from volgrow.core.failures import Failure, FailureClass
from volgrow.core.node_step import after_node_step, before_node_step, node_target

IN_PROGRESS, INFEASIBLE = ResizeState.CONTROLLER_IN_PROGRESS, ResizeState.CONTROLLER_INFEASIBLE
NODE_PENDING, NODE_INFEASIBLE = ResizeState.NODE_PENDING, ResizeState.NODE_INFEASIBLE
KUBERNETES = Rules()
HOST = Rules(node_finishes_first=False, record_pre_resize=False, node_can_expand=True)
NODE_ONLY_HOST = replace(HOST, node_only=True)
ASKED, SMALL = Claim(20, 10), Backing(10)
UNKNOWN = Claim(20, 10, 20, IN_PROGRESS, resizing=True)
HANDED_OVER = Claim(20, 10, 20, NODE_PENDING, resizing=True, node_step_owed=True)
FINISHED = Claim(20, 20, 20, node_step_waived=True)
WITH_NODE_STEP, NO_NODE_STEP = Grown(20, node_step=True), Grown(20, node_step=False)


def failure(kind):
    return Failure(kind, "no")


class Volume:
    """`edits` maps the number of a request to another writer's change, which makes that write conflict."""

    def __init__(self, *answers, claim=ASKED, backing=SMALL, edits=None, discards=None):
        self.claim, self.backing, self.answers = claim, backing, list(answers)
        self.edits, self.discards, self.requests = edits or {}, discards or {}, []

    def _write(self, name, record):
        self.requests.append(name)
        if len(self.requests) in self.edits:
            self.claim = replace(self.claim, **self.edits[len(self.requests)])
            raise Conflict
        setattr(self, name, replace(record, **self.discards.get(name, {})))

    async def write_claim(self, claim):
        self._write("claim", claim)

    async def write_backing(self, backing):
        self._write("backing", backing)

    async def expand(self, size_bytes):
        self.requests.append(size_bytes)
        self.claim_at_call = self.claim
        return self.answers.pop(0)

    def ask(self, size_bytes):
        self.claim = replace(self.claim, requested_bytes=size_bytes)


async def test_an_expansion_is_three_writes_and_one_call_with_the_size_recorded_first():
    volume = Volume(NO_NODE_STEP)
    assert await run_attempt(volume, KUBERNETES) == Result(Outcome.FINISHED)
    assert volume.requests == ["claim", 20, "backing", "claim"]
    assert (volume.claim_at_call, volume.claim, volume.backing) == (UNKNOWN, FINISHED, Backing(20))


async def test_a_settled_volume_causes_no_request():
    volume = Volume(claim=FINISHED, backing=Backing(20))
    assert await run_attempt(volume, KUBERNETES) == Result(Outcome.NOTHING_TO_DO)
    assert volume.requests == []


@pytest.mark.parametrize(("rules", "note"), [(KUBERNETES, 10), (Rules(record_pre_resize=False), None)])
async def test_a_node_step_leaves_the_capacity_and_clears_old_errors(rules, note):
    volume = Volume(
        WITH_NODE_STEP, claim=replace(ASKED, controller_error="old", node_error="old", node_step_waived=True)
    )
    assert await run_attempt(volume, rules) == Result(Outcome.HANDED_TO_NODE)
    assert (volume.claim, volume.backing) == (HANDED_OVER, Backing(20, note))


@pytest.mark.parametrize(
    ("claim", "backing", "note"),
    [
        (Claim(20, 20, 20), Backing(20, 10), None),
        (Claim(20, 20, 20), Backing(40, 10), None),
        (HANDED_OVER, Backing(20, 10), 10),
        (Claim(10, 10), Backing(20, 10), 10),
        (Claim(10, 10, 10), Backing(20, 10), 10),
    ],
    ids=["finished", "rounded up by another resizer", "pending", "claim made again", "claim cache behind"],
)
async def test_the_pre_resize_note_goes_only_once_the_node_has_finished(claim, backing, note):
    volume = Volume(claim=claim, backing=backing)
    assert await run_attempt(volume, KUBERNETES) == Result(Outcome.NOTHING_TO_DO)
    assert volume.backing == replace(backing, pre_resize_bytes=note)


@pytest.mark.parametrize(
    ("kind", "state", "next_size"),
    [
        (FailureClass.INFEASIBLE, INFEASIBLE, 15),
        (FailureClass.DEFINITE, IN_PROGRESS, 15),
        (FailureClass.IN_USE, IN_PROGRESS, 15),
        (FailureClass.UNSENT, IN_PROGRESS, 15),
        (FailureClass.UNCERTAIN, IN_PROGRESS, 20),
    ],
)
async def test_a_failure_is_recorded_and_its_class_decides_whether_the_request_can_be_lowered(kind, state, next_size):
    volume = Volume(failure(kind))
    assert await run_attempt(volume, KUBERNETES) == Result(Outcome.FAILED, failure(kind))
    assert (volume.claim.state, volume.claim.controller_error, volume.backing) == (state, "no", SMALL)
    volume.ask(15)
    assert choose_target(volume.claim, volume.backing, KUBERNETES) == next_size


async def test_a_call_that_was_never_sent_does_not_settle_an_earlier_one():
    volume = Volume(failure(FailureClass.UNSENT), claim=UNKNOWN)
    await run_attempt(volume, KUBERNETES)
    assert volume.claim.outcome_unknown


async def test_repeating_an_infeasible_size_fixes_it_again_before_the_call():
    volume = Volume(failure(FailureClass.INFEASIBLE), failure(FailureClass.UNCERTAIN))
    await run_attempt(volume, KUBERNETES)
    await run_attempt(volume, KUBERNETES)
    assert volume.claim_at_call.outcome_unknown and volume.claim.outcome_unknown


async def test_an_error_that_is_already_recorded_is_not_written_again():
    volume = Volume(failure(FailureClass.UNCERTAIN), claim=replace(UNKNOWN, controller_error="no"))
    await run_attempt(volume, KUBERNETES)
    assert volume.requests == ["claim", 20]


async def test_a_reply_of_zero_means_as_asked():
    volume = Volume(Grown(0, node_step=False))
    await run_attempt(volume, KUBERNETES)
    assert (volume.claim, volume.backing) == (FINISHED, Backing(20))


@pytest.mark.parametrize("size", [-1, 1, 19])
@pytest.mark.parametrize("node_step", [False, True])
async def test_a_short_reply_is_a_driver_fault_and_changes_no_size(size, node_step):
    volume = Volume(Grown(size, node_step))
    result = await run_attempt(volume, KUBERNETES)
    assert result.outcome is Outcome.FAILED and f"{size} bytes, less than the 20" in result.failure.message
    assert volume.claim == replace(UNKNOWN, controller_error=result.failure.message, error_is_final=True)
    assert volume.backing == SMALL


@pytest.mark.parametrize(
    ("node_step", "claim"),
    [(False, replace(FINISHED, capacity_bytes=32)), (True, replace(HANDED_OVER, allocated_bytes=32))],
)
async def test_what_the_driver_rounds_up_becomes_usable(node_step, claim):
    volume = Volume(Grown(32, node_step))
    await run_attempt(volume, KUBERNETES)
    assert (volume.claim, volume.backing.size_bytes) == (claim, 32)


async def test_a_larger_record_stays_and_is_not_taken_for_capacity():
    volume = Volume(NO_NODE_STEP, backing=Backing(40))
    await run_attempt(volume, KUBERNETES)
    assert (volume.claim, volume.backing, volume.requests) == (FINISHED, Backing(40), ["claim", 20, "claim"])


@pytest.mark.parametrize(
    ("claim", "backing", "rules"),
    [
        (replace(HANDED_OVER, state=NODE_INFEASIBLE), Backing(20), KUBERNETES),
        (UNKNOWN, Backing(20, 10), KUBERNETES),
        (ASKED, Backing(20, 10), KUBERNETES),
        (UNKNOWN, SMALL, HOST),
        (ASKED, Backing(20, 5), Rules(recovery=False)),
    ],
    ids=["owed", "crash after the volume's write", "claim made again", "lost reply", "earlier step just finished"],
)
async def test_a_later_no_node_step_does_not_cancel_one_that_may_be_owed(claim, backing, rules):
    volume = Volume(NO_NODE_STEP, claim=claim, backing=backing)
    assert await run_attempt(volume, rules) == Result(Outcome.HANDED_TO_NODE)
    assert volume.claim.capacity_bytes == 10


async def test_a_pre_resize_note_from_an_earlier_expansion_forces_no_node_step():
    volume = Volume(NO_NODE_STEP, claim=Claim(20, 10, 10), backing=Backing(12, 5))
    assert await run_attempt(volume, KUBERNETES) == Result(Outcome.FINISHED)
    assert volume.backing == Backing(20)


@pytest.mark.parametrize(
    ("claim", "answer"), [(UNKNOWN, failure(FailureClass.DEFINITE)), (ASKED, Grown(15, node_step=True))]
)
async def test_on_the_host_a_failure_does_not_hide_that_the_disk_may_have_grown(claim, answer):
    volume = Volume(answer, NO_NODE_STEP, claim=claim)
    await run_attempt(volume, HOST)
    assert await run_attempt(volume, HOST) == Result(Outcome.HANDED_TO_NODE)


async def test_a_controller_that_grows_the_filesystem_settles_an_owed_node_step():
    volume = Volume(NO_NODE_STEP, claim=HANDED_OVER, backing=Backing(20))
    await run_attempt(volume, replace(HOST, controller_grows_filesystem=True))
    assert volume.claim == FINISHED


@pytest.mark.parametrize("claim", [ASKED, UNKNOWN])
async def test_a_withdrawn_request_leaves_no_trace(claim):
    volume = Volume(failure(FailureClass.INFEASIBLE), claim=claim)
    await run_attempt(volume, HOST)
    volume.ask(10)
    assert await run_attempt(volume, HOST) == Result(Outcome.WITHDRAWN)
    assert volume.claim == Claim(10, 10)


async def test_withdrawing_a_request_keeps_the_node_step_of_an_earlier_one():
    volume = Volume(
        failure(FailureClass.INFEASIBLE), claim=replace(HANDED_OVER, requested_bytes=99), backing=Backing(20)
    )
    await run_attempt(volume, HOST)
    volume.ask(10)
    await run_attempt(volume, HOST)
    assert node_target(volume.claim) == 20 and volume.claim.controller_error is None


@pytest.mark.parametrize("kind", [FailureClass.INFEASIBLE, FailureClass.DEFINITE])
@pytest.mark.parametrize(
    ("size", "claim"), [(10, Claim(10, 10)), (15, replace(HANDED_OVER, requested_bytes=15, allocated_bytes=15))]
)
async def test_a_size_that_a_node_only_driver_refused_can_be_lowered_or_withdrawn(kind, size, claim):
    volume = Volume()
    await run_attempt(volume, NODE_ONLY_HOST)
    assert (volume.claim, volume.requests) == (HANDED_OVER, ["claim", "backing", "claim"])
    volume.claim = after_node_step(before_node_step(volume.claim), failure(kind))
    volume.ask(size)
    await run_attempt(volume, NODE_ONLY_HOST)
    assert (volume.claim, volume.backing) == (claim, Backing(size))


@pytest.mark.parametrize(("size", "volume_bytes", "node_bytes"), [(10, 10, None), (20, 20, 20)])
async def test_a_withdrawal_cut_short_is_completed_or_undone_by_the_next_pass(size, volume_bytes, node_bytes):
    refused = after_node_step(before_node_step(HANDED_OVER), failure(FailureClass.DEFINITE))
    volume = Volume(claim=replace(refused, requested_bytes=size), backing=SMALL)
    await run_attempt(volume, NODE_ONLY_HOST)
    assert (volume.backing, node_target(volume.claim)) == (Backing(volume_bytes), node_bytes)


async def test_a_node_only_size_whose_outcome_is_unknown_stays():
    claim = after_node_step(before_node_step(HANDED_OVER), failure(FailureClass.UNCERTAIN))
    volume = Volume(claim=replace(claim, requested_bytes=15), backing=Backing(20))
    await run_attempt(volume, NODE_ONLY_HOST)
    assert volume.requests == [] and node_target(volume.claim) == 20


def test_a_node_step_that_succeeds_finishes_the_claim():
    failed_before = after_node_step(HANDED_OVER, failure(FailureClass.DEFINITE))
    assert after_node_step(before_node_step(failed_before), None) == Claim(20, 20, 20)


without_state = pytest.mark.parametrize(
    ("rules", "discards"),
    [(Rules(recovery=False), {}), (KUBERNETES, {"claim": {"allocated_bytes": None, "state": None}})],
    ids=["recovery off", "server discards the state"],
)


@without_state
@pytest.mark.parametrize(
    ("answer", "claim"), [(NO_NODE_STEP, Claim(20, 20)), (WITH_NODE_STEP, Claim(20, 10, node_step_owed=True))]
)
async def test_without_a_state_an_expansion_ends_and_is_not_repeated(rules, discards, answer, claim):
    volume = Volume(answer, discards=discards)
    await run_attempt(volume, rules)
    await run_attempt(volume, rules)
    assert (volume.claim, volume.requests) == (claim, ["claim", 20, "backing", "claim"])


@without_state
async def test_without_a_state_no_error_is_written(rules, discards):
    volume = Volume(failure(FailureClass.INFEASIBLE), discards=discards)
    assert (await run_attempt(volume, rules)).outcome is Outcome.FAILED
    assert volume.claim == Claim(20, 10, resizing=True)


@without_state
async def test_without_a_state_the_answer_survives_the_kubelet_finishing_an_earlier_size(rules, discards):
    volume = Volume(WITH_NODE_STEP, discards=discards, edits={4: {"capacity_bytes": 15, "resizing": False}})
    assert await run_attempt(volume, rules) == Result(Outcome.HANDED_TO_NODE)
    assert volume.claim == Claim(20, 15, node_step_owed=True)


async def test_a_conflict_before_the_call_chooses_the_size_again():
    volume = Volume(Grown(15, node_step=False), edits={1: {"requested_bytes": 15}})
    await run_attempt(volume, KUBERNETES)
    assert volume.requests == ["claim", "claim", 15, "backing", "claim"]


@pytest.mark.parametrize("number", [3, 4])
@pytest.mark.parametrize("edit", [{}, {"requested_bytes": 30}, {"requested_bytes": 15}])
async def test_an_edit_during_the_call_costs_no_second_call(number, edit):
    volume = Volume(NO_NODE_STEP, edits={number: edit})
    assert await run_attempt(volume, KUBERNETES) == Result(Outcome.FINISHED)
    assert volume.claim == replace(FINISHED, **edit)


async def test_a_late_writer_does_not_reset_the_progress_of_the_node():
    volume = Volume(WITH_NODE_STEP, edits={4: {"state": ResizeState.NODE_IN_PROGRESS, "node_step_owed": True}})
    assert await run_attempt(volume, KUBERNETES) == Result(Outcome.NOTHING_TO_DO)
    assert volume.claim.state is ResizeState.NODE_IN_PROGRESS


async def test_a_late_error_is_not_put_on_a_newer_attempt():
    newer = {"requested_bytes": 30, "allocated_bytes": 30}
    volume = Volume(failure(FailureClass.INFEASIBLE), edits={3: newer})
    with pytest.raises(Conflict):
        await run_attempt(volume, KUBERNETES)
    assert volume.claim == replace(UNKNOWN, **newer)


@pytest.mark.parametrize(
    "store",
    [
        {"edits": {number: {} for number in range(1, 99)}},
        {"edits": {number: {} for number in range(3, 99)}},
        {"discards": {"backing": {"pre_resize_bytes": None}}},
        {"discards": {"backing": {"size_bytes": 10}}},
        {"discards": {"claim": {"state": None}}},
        {"discards": {"claim": {"allocated_bytes": 5}}},
        {"claim": FINISHED, "backing": Backing(20, 10), "discards": {"backing": {"pre_resize_bytes": 10}}},
    ],
)
async def test_no_store_can_keep_an_attempt_going_for_ever(store):
    volume = Volume(WITH_NODE_STEP, **store)
    with pytest.raises(Conflict):
        await run_attempt(volume, KUBERNETES)
    assert len(volume.requests) <= 16
