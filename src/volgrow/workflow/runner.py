"""The one runner of procedures: the plan, the question, the steps, and the way back.

how a run ends                before the step that commits       after it
failure or timeout            undo, and drop the record          keep the record
Ctrl-C or `abort`             undo, and drop the record          finish
a kill, or an undo that fails keep the record                    keep the record
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from volgrow.core.errors import Refused, Unfinished, VolgrowError
from volgrow.core.retry import Backoff
from volgrow.workflow.following import ChangeOptions
from volgrow.workflow.platform import Dialogue
from volgrow.workflow.procedure import Aborted, NotYet, Overtaken, Procedure, Step

_BETWEEN_LOOKS = Backoff(0.02, 0.25)  # a pod may be down meanwhile
_AFTER_ERRORS = Backoff(0.05, 2)
_UPKEEP_SECONDS = 1
_UNDO_SECONDS = 60  # for each step, however short the timeout that led to the undoing
_LEAVE_SECONDS = 5


async def plan_lines(procedure: Procedure) -> list[str]:
    """The steps that remain, indented."""
    resumed = [f"(resuming the {procedure.title} of {procedure.target}, which was interrupted)"]
    sentences = [step.sentence for step in procedure.steps[await _first_step(procedure) :] if step.sentence]
    return [f"  {line}" for line in (resumed if procedure.record.was_found else []) + sentences]


async def confirm_plan(
    heading: str, parts: Sequence[Procedure | str], options: ChangeOptions, dialogue: Dialogue, *, asks: bool = True
) -> bool:
    """Ask once for all the parts; a string is a line of the caller's own. A dry run only shows them, and is False.

    A line that starts with "warning:" is no part of the question, so --yes does not hide it.
    """
    lines, warnings = [heading], []
    for part in parts:
        if isinstance(part, Procedure):
            await part.record.check_free(dialogue.note)
            lines += await plan_lines(part)
        elif part.startswith("warning:"):
            warnings.append(part)
        else:
            lines.append(f"  {part}")
    for warning in dict.fromkeys(warnings):
        dialogue.note(warning)
    _put(lines, dialogue, as_question=asks and not options.dry_run)
    return not options.dry_run


def _put(lines: Sequence[str], dialogue: Dialogue, *, as_question: bool) -> None:
    if as_question:
        dialogue.confirm("\n".join(lines), "--yes")
    else:
        for line in lines:
            dialogue.note(line)


async def run_procedure(procedure: Procedure, options: ChangeOptions, dialogue: Dialogue) -> None:
    """Carry out a confirmed procedure. Its record is gone when this returns."""
    run = _Run(procedure, options.timeout_seconds, dialogue)
    async with run.holding_record():
        try:
            await run.forward_or_back()
        except asyncio.CancelledError:  # also during the undo of a failure, which must still be finished
            if not run.overtaken:
                dialogue.note(f"{procedure.target}: stopping safely; Ctrl-C again leaves things as they are")
                dialogue.interrupted(await run.way_out(may_finish=True))
            raise


async def abort_procedure(procedure: Procedure, options: ChangeOptions, dialogue: Dialogue) -> Aborted:
    """Show what aborting means, ask, and do it. A dry run returns what would come of it."""
    await procedure.record.check_free(dialogue.note)
    run = _Run(procedure, options.timeout_seconds, dialogue)
    outcome = await run.foresee_abort()
    if outcome.was_finished:
        lines = [f"{procedure.target}: the {procedure.title} is too far along to undo, so these steps follow:"]
        lines += await plan_lines(procedure)
    else:
        lines = [f"{procedure.target}: whatever the {procedure.title} did of these steps will be undone:"]
        lines += [f"  {step.sentence}" for step in reversed(procedure.steps) if step.undo and step.sentence]
        lines += [f"  (not undone: {each})" for each in outcome.lasting]
    _put(lines, dialogue, as_question=not (options.dry_run or procedure.undo_only_releases))
    if options.dry_run:
        return replace(outcome, is_dry_run=True)
    async with run.holding_record():
        if (await run.foresee_abort()).was_finished != outcome.was_finished:
            raise Refused(f"{procedure.target} has changed since that plan was shown; run the command again")
        await (run.forward() if outcome.was_finished else run.backward())
    dialogue.finished(outcome)
    return outcome


async def _is_done(step: Step) -> bool:
    try:
        return step.is_done is not None and await step.is_done()
    except NotYet:
        return False


async def _first_step(procedure: Procedure) -> int:
    for place, step in reversed(list(enumerate(procedure.steps))):
        if (step.is_landmark or step.commits) and await _is_done(step):
            return place + 1
    return 0


@dataclass(slots=True)
class _Run:
    procedure: Procedure
    timeout_seconds: float | None
    dialogue: Dialogue
    overtaken: Overtaken | None = None
    _is_removed: bool = False

    @asynccontextmanager
    async def holding_record(self) -> AsyncIterator[None]:
        record = self.procedure.record
        try:
            await self._take_record()
            async with asyncio.timeout(None) as stop:
                upkeep = asyncio.create_task(self._keep_up(stop), name="procedure-upkeep")
                try:
                    yield
                finally:
                    upkeep.cancel()
        except TimeoutError:
            if self.overtaken:
                raise self.overtaken from None
            raise
        finally:
            if not self._is_removed:
                with suppress(VolgrowError, TimeoutError):
                    await asyncio.wait_for(record.leave(), _LEAVE_SECONDS)

    async def _take_record(self) -> None:
        """Ctrl-C does not call back a write that is on its way, and a new record would then stay."""
        record = self.procedure.record
        taking = asyncio.create_task(self._insist("store the record", record.take, self.timeout_seconds))
        try:
            await asyncio.shield(taking)
        except asyncio.CancelledError:
            with suppress(VolgrowError, TimeoutError):
                await asyncio.wait_for(taking, _LEAVE_SECONDS)
                if not record.was_found:
                    await self._remove_record()
            raise

    async def _keep_up(self, stop: asyncio.Timeout) -> None:
        while True:
            await asyncio.sleep(_UPKEEP_SECONDS)
            try:
                await self.procedure.record.renew()
                if self.procedure.upkeep:
                    await self.procedure.upkeep()
            except Overtaken as error:
                self.overtaken = error
                stop.reschedule(0)
                return
            except (VolgrowError, NotYet):
                continue  # the steps meet the same trouble, and report it

    async def forward(self) -> None:
        first = 0

        async def locate() -> None:
            nonlocal first
            first = await _first_step(self.procedure)

        await self._insist("see how far it has come", locate, self.timeout_seconds)
        for step in self.procedure.steps[first:]:
            await self._take(step)
        await self._remove_record()

    async def forward_or_back(self) -> None:
        try:
            await self.forward()
        except Overtaken:
            raise
        except VolgrowError as error:
            # A check that is repeated during the run words its refusal for the plan.
            error.args = (
                f"{str(error).removesuffix(' Nothing was changed.')}\n{await self.way_out(may_finish=False)}",
            )
            raise
        except Exception:
            self.dialogue.note(await self.way_out(may_finish=False))
            raise

    async def backward(self) -> None:
        """In reverse order, and no further than the first undo that fails: a later one may rely on it."""
        for step in reversed(self.procedure.steps):
            if step.undo:
                await self._insist(f"undo: {step.sentence or 'a step'}", step.undo, self._undo_seconds)
        await self._remove_record()

    @property
    def _undo_seconds(self) -> float:
        return max(self.timeout_seconds or 0, _UNDO_SECONDS)

    async def foresee_abort(self) -> Aborted:
        steps = self.procedure.steps
        is_committed = any([await _is_done(step) for step in steps if step.commits])
        lasting = [step.lasting for step in steps if step.lasting and not is_committed and await _is_done(step)]
        return Aborted(self.procedure.target, self.procedure.title, is_committed, tuple(lasting))

    async def way_out(self, *, may_finish: bool) -> str:
        """Undo or finish, and say how that went."""
        procedure, outcomes = self.procedure, []
        unfinished = f"{procedure.target}: the {procedure.title} is unfinished"

        async def foresee() -> None:
            outcomes.append(await self.foresee_abort())

        try:
            await self._insist("see how far it has come", foresee, _UNDO_SECONDS)
            if outcomes[0].was_finished and not may_finish:
                return f"{unfinished}. {procedure.ways_on}"
            await (self.forward() if outcomes[0].was_finished else self.backward())
        except VolgrowError as error:
            return f"{error}\n{unfinished}. {procedure.ways_on}"
        return outcomes[0].summary

    async def _take(self, step: Step) -> None:
        is_announced = not step.sentence

        async def attempt() -> None:
            nonlocal is_announced
            if step.is_done and await step.is_done():
                return
            if not is_announced:
                is_announced = True
                self.dialogue.note(f"{self.procedure.target}: {step.sentence}")
            if step.act:
                await self.procedure.record.renew()
                await step.act()
            if step.is_done and not (step.act and await step.is_done()):
                raise NotYet

        seconds = self.timeout_seconds + step.extra_seconds if self.timeout_seconds and step.has_deadline else None
        await self._insist(step.sentence.partition("\n")[0] or "finish", attempt, seconds)

    async def _remove_record(self) -> None:
        await self._insist("remove the record", self.procedure.record.remove, self._undo_seconds)
        self._is_removed = True

    async def _insist(self, what: str, attempt: Callable[[], Awaitable[object]], seconds: float | None) -> None:
        """Repeat until it neither raises `NotYet` nor meets a passing error."""
        target, reason, tries = self.procedure.target, "", 0
        try:
            async with asyncio.timeout(seconds):
                while True:
                    try:
                        await attempt()
                        return
                    except NotYet as wait:
                        pause = _BETWEEN_LOOKS
                        if str(wait) not in ("", reason):
                            reason = str(wait)
                            self.dialogue.note(f"{target}: {reason}")
                    except VolgrowError as error:
                        if not self.procedure.is_passing(error):
                            raise
                        pause, reason = _AFTER_ERRORS, str(error)
                    tries += 1
                    await asyncio.sleep(pause.delay(tries))
        except TimeoutError:
            why = f": {reason}" if reason else ""
            raise Unfinished(f'{target}: "{what}" was not done after {seconds or 0:g} s{why}') from None
