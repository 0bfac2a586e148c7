"""The runner's rules, on a procedure whose world is a set of words."""

import asyncio
from dataclasses import replace

import pytest

from volgrow.core.errors import Refused, Unfinished
from volgrow.workflow.following import ChangeOptions
from volgrow.workflow.platform import Dialogue
from volgrow.workflow.procedure import NotYet, Overtaken, Procedure, Step
from volgrow.workflow.runner import abort_procedure, confirm_plan, run_procedure


class World:
    """Also the record. `troubles` maps a step's name to what happens in place of its next try."""

    def __init__(self, *facts, **troubles):
        self.facts, self.troubles, self.log, self.said = set(facts), troubles, [], []
        self.was_found, self.record, self.is_overtaken = bool(facts), "left" if facts else None, False
        self.dialogue = Dialogue(lambda question, _: self.said.append(question), self.said.append, self.said.append)
        steps = [
            self.step("hold", undoes=True),
            self.step("grow", lasting="the disk has grown", is_landmark=True),
            self.step("stop", undoes=True),
            self.step("swap", commits=True),
            self.step("release"),
        ]
        self.procedure = Procedure(
            target="it", title="job", steps=steps, record=self, ways_on="Go on.", is_passing=lambda e: e.cause == "blip"
        )

    def step(self, name, undoes=False, **traits):
        async def is_done():
            return name in self.facts

        async def change(word, apply):
            if trouble := self.troubles.pop(word, None):
                await trouble()
            self.log.append(word)
            apply(name)

        undo = (lambda: change(f"un{name}", self.facts.discard)) if undoes else None
        return Step(sentence=name, is_done=is_done, act=lambda: change(name, self.facts.add), undo=undo, **traits)

    async def check_free(self, note):
        pass

    async def take(self):
        self.record = "held"

    async def renew(self):
        if self.is_overtaken:
            raise Overtaken("another run")

    async def leave(self):
        self.record = "left"

    async def remove(self):
        self.record = None

    def run(self, **options):
        asyncio.run(run_procedure(self.procedure, ChangeOptions(**options), self.dialogue))

    def abort(self, **options):
        return asyncio.run(abort_procedure(self.procedure, ChangeOptions(**options), self.dialogue))


def test_a_warning_is_no_part_of_the_question_and_comes_once():
    asked, noted = [], []
    dialogue = Dialogue(lambda question, _: asked.append(question), noted.append)
    asyncio.run(confirm_plan("Plan:", [World().procedure, "warning: hot", "warning: hot"], ChangeOptions(), dialogue))
    assert noted == ["warning: hot"] and "hot" not in asked[0]


def test_a_step_has_its_extra_time_beyond_the_timeout():
    world = World(hold=lambda: asyncio.sleep(0.1))
    first = world.procedure.steps[0]
    world.procedure = replace(world.procedure, steps=[replace(first, extra_seconds=60)])
    world.run(timeout_seconds=0.05)
    assert world.log == ["hold"]


async def test_ctrl_c_while_the_record_is_being_stored_leaves_none():
    world = World()

    async def take():
        world.record = "held"
        run.cancel()
        await asyncio.sleep(0.01)

    world.take = take
    run = asyncio.create_task(run_procedure(world.procedure, ChangeOptions(), world.dialogue))
    with pytest.raises(asyncio.CancelledError):
        await run
    assert (world.record, world.log) == (None, [])


async def test_the_first_ctrl_c_does_not_cut_short_the_undo_of_a_failure():
    async def interrupt():
        run.cancel()
        await asyncio.sleep(0)

    world = World(swap=raising(Refused("no")), unstop=interrupt)
    run = asyncio.create_task(run_procedure(world.procedure, ChangeOptions(), world.dialogue))
    with pytest.raises(asyncio.CancelledError):
        await run
    assert (world.record, world.facts) == (None, {"grow"})


def raising(error):
    async def trouble():
        raise error

    return trouble


async def ctrl_c():
    asyncio.current_task().cancel()
    await asyncio.Future()


def test_a_wait_and_a_passing_error_are_tried_again():
    world = World(hold=raising(NotYet("a budget")), grow=raising(Refused("lost", cause="blip")))
    world.run()
    assert (world.log, world.record) == (["hold", "grow", "stop", "swap", "release"], None)
    assert "it: a budget" in world.said


def test_a_later_run_shows_and_takes_only_the_steps_after_the_last_landmark():
    world = World("grow")
    assert asyncio.run(confirm_plan("Plan:", [world.procedure, "more"], ChangeOptions(), world.dialogue))
    assert world.said[0].splitlines()[2:] == ["  stop", "  swap", "  release", "  more"] and "resuming" in world.said[0]
    world.run()
    assert world.log == ["stop", "swap", "release"]


def test_a_dry_run_changes_nothing():
    world, options = World("hold"), ChangeOptions(dry_run=True)
    assert not asyncio.run(confirm_plan("Plan:", [world.procedure], options, world.dialogue))
    assert not world.abort(dry_run=True).was_finished
    assert (world.log, world.record) == ([], "left") and "  swap" in world.said


@pytest.mark.parametrize(
    ("trouble", "error"),
    [
        (raising(Refused("no")), Refused),
        (raising(KeyError()), KeyError),
        (asyncio.Future, Unfinished),
        (ctrl_c, asyncio.CancelledError),
    ],
)
def test_whatever_ends_a_run_undoes_it_in_reverse_and_says_what_lasts(trouble, error):
    world = World(swap=trouble)
    with pytest.raises(error) as caught:
        world.run(timeout_seconds=0.2)
    assert (world.log[-2:], world.facts, world.record) == (["unstop", "unhold"], {"grow"}, None)
    assert "the disk has grown, which cannot be undone" in f"{caught.value} {world.said}"


def test_an_undo_that_fails_stops_the_undoing_and_keeps_the_record():
    world = World(swap=raising(Refused("no")), unstop=raising(Refused("stuck")))
    with pytest.raises(Refused, match=r"no\nstuck\nit: the job is unfinished. Go on."):
        world.run()
    assert "hold" in world.facts and world.record == "left"
    assert world.abort().lasting == ("the disk has grown",) and (world.facts, world.record) == ({"grow"}, None)


def test_after_the_commit_a_failure_keeps_the_record_and_abort_finishes():
    world = World(release=raising(Refused("no")))
    with pytest.raises(Refused, match="unfinished"):
        world.run()
    assert world.record == "left" and world.abort().was_finished
    assert (world.log, world.record) == (["hold", "grow", "stop", "swap", "release"], None)


def test_after_the_commit_ctrl_c_finishes():
    world = World(release=ctrl_c)
    with pytest.raises(asyncio.CancelledError):
        world.run()
    assert (world.log[-2:], world.record) == (["swap", "release"], None)


@pytest.mark.slow
def test_a_run_that_is_overtaken_in_a_long_step_stops_and_undoes_nothing():
    async def overtake():
        world.is_overtaken = True
        await asyncio.Future()

    world = World(stop=overtake)
    with pytest.raises(Overtaken):
        world.run()
    assert world.log == ["hold", "grow"]


def test_a_step_without_a_deadline_outlasts_the_timeout():
    world = World()
    world.procedure = replace(world.procedure, steps=[Step(act=lambda: asyncio.sleep(0.1), has_deadline=False)])
    world.run(timeout_seconds=0.01)
    assert world.record is None
