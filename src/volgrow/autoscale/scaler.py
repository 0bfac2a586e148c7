"""One pass over a fleet: decide for each volume, start what follows from that, and say what is in the way."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial

from volgrow.autoscale import problems
from volgrow.autoscale.decision import GROW, NO_POLICY, Grow, Hold, Reason, Rest, decide
from volgrow.autoscale.metrics import Metrics
from volgrow.autoscale.problems import Problem, ProblemKind
from volgrow.autoscale.samples import Doubt, SampleHistory, had_no_effect, observe
from volgrow.core.errors import VolgrowError
from volgrow.core.retry import Backoff
from volgrow.core.size_changes import format_change
from volgrow.core.view import VolumeView
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.report import Report, State
from volgrow.workflow.changes import Action, Change, Plan
from volgrow.workflow.fleet import AutoscaleOptions, Fleet, Subject, Survey, Tone, taking_turns
from volgrow.workflow.following import carry_out
from volgrow.workflow.platform import Dialogue

log = logging.getLogger(__name__)

_VERDICTS = (GROW, NO_POLICY, ProblemKind.INVALID_ANNOTATION, ProblemKind.DAMAGED, *Rest, *Doubt)
_STUCK_AFTER = timedelta(minutes=10)
_REMIND_AFTER = timedelta(minutes=30)  # an event expires after an hour
_LONGEST_RETRY_SECONDS = 300
_AT_ONCE = 16
_PASSES_TO_FIRST_SAMPLE = 3  # a kubelet takes a minute or two to measure a new mount


@dataclass(slots=True)
class Tracked:
    """What is remembered of one volume between passes. Losing it costs the fill rate and nothing else."""

    subject: Subject
    history: SampleHistory = field(default_factory=SampleHistory)
    verdict: str = ""
    verdict_since: datetime | None = None
    tries: int = 0  # under this verdict
    next_try_at: datetime | None = None
    is_busy: bool = False
    change: Change | None = None
    problem: Problem | None = None
    announced_at: datetime | None = None

    @property
    def labels(self) -> tuple[str, str]:
        return self.subject.view.namespace or "", self.subject.view.name

    @property
    def was_judged(self) -> bool:
        """Something was done or found, beyond that it cannot be measured."""
        is_blocked = self.problem is not None and self.problem.kind is not ProblemKind.BLIND
        return bool(self.change) or is_blocked

    @property
    def outcome(self) -> Change:
        if self.change or not self.problem:
            return self.change or Change(diagnose(self.subject.view), Action.UNCHANGED)
        return self.problem.change


def _log_fields(view: VolumeView) -> dict[str, object]:
    return {"target": view.target, "namespace": view.namespace}


class Scaler:
    def __init__(self, fleet: Fleet, options: AutoscaleOptions, metrics: Metrics, dialogue: Dialogue) -> None:
        self.tracked: dict[str, Tracked] = {}
        self._fleet, self._options, self._metrics, self._dialogue = fleet, options, metrics, dialogue
        # Apart, so that resizes which are slow to finish never hold up a new request.
        self._requesting, self._following, self._attending = (asyncio.Semaphore(_AT_ONCE) for _ in range(3))
        seconds = options.interval.total_seconds()
        self._backoff = Backoff(min(seconds, _LONGEST_RETRY_SECONDS) / 2, _LONGEST_RETRY_SECONDS)

    async def run_pass(self, tasks: asyncio.TaskGroup) -> Survey:
        """Returns when every volume is decided. Requests, and the following of them, go on in `tasks`."""
        # Work that ends during the survey may have changed its volume after it was read.
        busy = {identity for identity, tracked in self.tracked.items() if tracked.is_busy}
        survey = await self._fleet.survey()
        self._metrics.statistics_errors.inc(len(survey.failures))
        for identity in self.tracked.keys() - {subject.identity for subject in survey.subjects} - busy:
            gone = self.tracked.pop(identity)
            self._set_problem(gone, None)
            self._metrics.forget_growths(*gone.labels)
        async for subject in taking_turns(survey.subjects):
            tracked = self.tracked.get(subject.identity) or self.tracked.setdefault(subject.identity, Tracked(subject))
            if subject.identity not in busy and (work := self._judge_alone(tracked, subject)):
                tracked.is_busy = True
                tasks.create_task(self._work_on(tracked, work), name=f"autoscale {subject.view.target}")
        counts = Counter(tracked.verdict for tracked in self.tracked.values())
        for verdict in _VERDICTS:
            self._metrics.volumes.labels(verdict).set(counts[verdict])
        self._metrics.last_pass.set((survey.now or datetime.now(UTC)).timestamp())
        return survey

    def _judge_alone(self, tracked: Tracked, subject: Subject) -> Callable[[], Awaitable[None]] | None:
        try:
            return self._judge(tracked, subject)
        except Exception as error:  # one volume must not stop the others from growing
            self._note_fault(tracked, error)
            return None

    def _judge(self, tracked: Tracked, subject: Subject) -> Callable[[], Awaitable[None]] | None:
        """Decide, and return the work that the decision calls for."""
        view, tracked.subject = subject.view, subject
        tracked.history = observe(tracked.history, view, subject.record)
        if subject.is_damaged:
            self._note_verdict(tracked, ProblemKind.DAMAGED)
            self._set_problem(tracked, problems.damaged(view))
            return None
        if subject.invalid:
            self._note_verdict(tracked, ProblemKind.INVALID_ANNOTATION)
            self._set_problem(tracked, problems.held_back(view, ProblemKind.INVALID_ANNOTATION.value, subject.invalid))
            return None
        if subject.policy is None:
            self._note_verdict(tracked, NO_POLICY)
            return None
        decision = decide(
            subject.policy,
            view,
            tracked.history,
            subject.record,
            self._options.interval,
            subject.out_of_space,
            subject.harm,
        )
        since = self._note_verdict(tracked, GROW if isinstance(decision, Grow) else decision.why)
        is_due = tracked.next_try_at is None or view.now >= tracked.next_try_at
        match decision:
            case Grow() if is_due:
                return partial(self._grow, tracked, decision)
            case Hold(Rest.UNFINISHED) if is_due:
                return partial(self._attend, tracked, since)
            case Hold(Rest.HARMS_OPERATOR | Rest.LIMIT_REACHED | Rest.BUDGET_SPENT as why, evidence):
                self._set_problem(tracked, problems.held_back(view, why.value, evidence))
            case Hold(Doubt.PRE_EXPANSION) if had_no_effect(view, since):
                self._set_problem(tracked, problems.no_effect(view))
            case Hold(Doubt() as doubt, evidence) if doubt is not Doubt.PRE_EXPANSION:
                is_blind = self._is_blind(view, since)
                self._set_problem(tracked, problems.blind(view, doubt, evidence) if is_blind else None)
        return None

    def _is_blind(self, view: VolumeView, since: datetime) -> bool:
        """Nothing fills a volume that nobody uses. A cause, such as a crashing pod, need not be waited out."""
        if view.users is not None and not any(user.running for user in view.users):
            return False
        return view.now - since >= self._options.interval * _PASSES_TO_FIRST_SAMPLE or diagnose(view).cause is not None

    def _note_verdict(self, tracked: Tracked, verdict: str) -> datetime:
        """Returns since when the volume has had it. A new verdict ends the last one's problem and backoff."""
        if verdict != tracked.verdict or tracked.verdict_since is None:
            tracked.verdict, tracked.verdict_since = verdict, tracked.subject.view.now
            tracked.tries, tracked.next_try_at = 0, None
            self._set_problem(tracked, None)
        return tracked.verdict_since

    async def _work_on(self, tracked: Tracked, work: Callable[[], Awaitable[None]]) -> None:
        view = tracked.subject.view
        tracked.tries += 1
        tracked.next_try_at = view.now + timedelta(seconds=self._backoff.delay(tracked.tries))
        try:
            await work()
        except VolgrowError as error:
            self._set_problem(tracked, problems.refused(view, error))
        except Exception as error:  # one volume must not stop the others from growing
            self._note_fault(tracked, error)
        finally:
            tracked.is_busy = False

    def _note_fault(self, tracked: Tracked, error: Exception) -> None:
        """A fault of ours, which the volume's own diagnosis may be the very cause of."""
        view = tracked.subject.view
        if tracked.problem is None:
            log.error("Cannot work on a volume", extra=_log_fields(view), exc_info=error)
        self._set_problem(tracked, problems.unforeseen(view, error))

    async def _grow(self, tracked: Tracked, growth: Grow) -> None:
        record = replace(tracked.subject.record, unmeasured=growth.reason is Reason.OUT_OF_SPACE)
        subject = replace(tracked.subject, record=record)
        async with self._requesting:
            change = await self._fleet.request(subject, growth.size_bytes)
        if change is None or change.plan is None:
            return
        tracked.change = change
        size_bytes = change.plan.size_bytes or growth.size_bytes
        sizes = f"from {format_change(subject.view.capacity_bytes or 0, size_bytes, 'to')}"
        why = {"sizes": sizes, "reason": growth.reason, "evidence": growth.evidence}
        log.info("Would grow" if change.is_dry_run else "Growing", extra=_log_fields(subject.view) | why)
        self._dialogue.note(f"{subject.view.target}: {growth.evidence} ({growth.reason})")
        if change.is_dry_run:
            return
        self._note_verdict(tracked, Rest.UNFINISHED)
        if change.action is not Action.FAILED:
            self._metrics.growths.labels(*tracked.labels, growth.reason).inc()
            message = f"Asked to grow {sizes} ({growth.reason}: {growth.evidence})"
            self._fleet.announce(subject, Tone.NORMAL, "AutoscaleGrowing", message)
        if not change.report.settled:
            tracked.change = await self._follow(subject, change.plan, change)
        self._note_progress(tracked, tracked.change.report, subject.view.now)

    async def _follow(self, subject: Subject, plan: Plan, requested: Change) -> Change:
        """Following only hurries a resize along, so it is left out when many are under way, and may fail."""

        async def already_requested() -> VolumeView:
            return requested.report.view

        if self._following.locked():
            return requested
        platform, options = self._fleet.platform(subject), replace(self._options, wait=True)
        try:
            async with self._following:
                return await carry_out(platform, plan, already_requested, options, self._dialogue)
        except VolgrowError as error:
            log.warning("Cannot follow a resize", extra=_log_fields(subject.view) | {"error": str(error)})
            return requested

    async def _attend(self, tracked: Tracked, since: datetime) -> None:
        async with self._attending:
            report = await self._fleet.attend(tracked.subject)
        action = Action.GROWN if report.view.capacity_bytes != tracked.subject.view.capacity_bytes else Action.UNCHANGED
        tracked.change = Change(report, action)
        self._note_progress(tracked, report, since)

    def _note_progress(self, tracked: Tracked, report: Report, since: datetime) -> None:
        is_overdue = report.view.now - min(report.view.since or since, since) > _STUCK_AFTER
        is_stuck = report.state is State.FAILED or (is_overdue and report.state is not State.READY)
        self._set_problem(tracked, problems.stuck(report) if is_stuck else None)

    def _set_problem(self, tracked: Tracked, problem: Problem | None) -> None:
        old, tracked.problem = tracked.problem, problem
        if old and not (problem and problem.labels == old.labels):
            self._metrics.clear_problem(*tracked.labels, old)
            tracked.announced_at = None
        view = tracked.subject.view
        if problem is None or (tracked.announced_at and view.now - tracked.announced_at < _REMIND_AFTER):
            return
        tracked.announced_at = view.now
        self._metrics.raise_problem(*tracked.labels, problem)
        fields = {"problem": problem.kind, "cause": problem.cause, "detail": problem.message}
        log.warning("A volume cannot grow", extra=_log_fields(view) | fields)
        if not self._options.dry_run:
            self._fleet.announce(tracked.subject, Tone.WARNING, problem.kind.event_reason, problem.message)
