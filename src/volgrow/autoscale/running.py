"""The autoscaler as one pass, and as a service."""

import asyncio
import logging
import time
from functools import partial
from typing import NoReturn

from volgrow.autoscale.decision import NO_POLICY
from volgrow.autoscale.metrics import Metrics
from volgrow.autoscale.samples import Doubt
from volgrow.autoscale.scaler import Scaler
from volgrow.autoscale.serving import SLOWEST_PASS_SECONDS, serve, unwrapped
from volgrow.core.errors import CannotLook, Refused, VolgrowError
from volgrow.core.targets import Scope, Target
from volgrow.platforms.entry import Entry
from volgrow.workflow.changes import Change
from volgrow.workflow.fleet import AutoscaleOptions, ServiceOptions
from volgrow.workflow.platform import Dialogue

log = logging.getLogger(__name__)

_FAILURES_SHOWN = 5


async def autoscale_once(
    entry: Entry, target: Target, scope: Scope, options: AutoscaleOptions, dialogue: Dialogue
) -> list[Change]:
    """One pass, followed to its end."""
    async with unwrapped(), entry.open_fleet(target, scope, options, dialogue, None) as fleet:
        scaler = Scaler(fleet, options, Metrics(), dialogue)
        async with asyncio.TaskGroup() as tasks:
            survey = await scaler.run_pass(tasks)
    volumes = sorted(scaler.tracked.values(), key=lambda tracked: tracked.labels)
    if not any(tracked.verdict != NO_POLICY for tracked in volumes):
        if target.name:
            raise Refused(f"{target} is not set to grow, and never grows without a limit; {entry.how_to_limit}")
        dialogue.note(f"no volume is set to grow; {entry.how_to_limit}")
    elif (
        survey.is_blind
        and any(each.lacks_statistics for each in survey.subjects)
        and not any(tracked.was_judged for tracked in volumes)
    ):
        raise CannotLook(f"no statistics could be read: {survey.failures[0]}")
    for failure in survey.failures[:_FAILURES_SHOWN]:
        dialogue.note(f"no statistics: {failure}")
    for tracked in volumes:
        if tracked.verdict in (NO_POLICY, *Doubt) and not tracked.was_judged:
            dialogue.note(f"{tracked.subject.view.target}: left alone: {tracked.verdict}")
    return [tracked.outcome for tracked in volumes]


class _Service:
    def __init__(
        self, entry: Entry, target: Target, scope: Scope, options: AutoscaleOptions, service: ServiceOptions
    ) -> None:
        self.metrics, self._entry = Metrics(), entry
        self._target, self._scope, self._options, self._service = target, scope, options, service
        self._interval_seconds = options.interval.total_seconds()
        self._dialogue = Dialogue(self._never_asked, lambda text: log.debug("Progress", extra={"detail": text}))
        self._active_at: float | None = time.monotonic()  # None on a standby

    @staticmethod
    def _never_asked(question: str, _flag: str) -> None:
        raise Refused(question)

    def health_problem(self) -> str | None:
        silent_seconds = 0 if self._active_at is None else time.monotonic() - self._active_at
        is_late = silent_seconds > self._interval_seconds + SLOWEST_PASS_SECONDS
        return f"no pass has finished for {silent_seconds:.0f} s" if is_late else None

    async def run(self) -> None:
        opening = self._entry.open_fleet(self._target, self._scope, self._options, self._dialogue, self._service)
        async with opening as fleet:
            self._active_at = None
            await fleet.lead(partial(self._passes, Scaler(fleet, self._options, self.metrics, self._dialogue)))

    async def _passes(self, scaler: Scaler) -> NoReturn:
        log.info("Autoscaling", extra={"target": str(self._target), "dry_run": self._options.dry_run})
        self._active_at = time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            while True:
                due = time.monotonic() + self._interval_seconds
                try:
                    survey = await scaler.run_pass(tasks)
                except VolgrowError as error:
                    log.warning("A pass failed", extra={"error": str(error)})
                else:
                    self._active_at = time.monotonic()
                    for failure in survey.failures[:_FAILURES_SHOWN]:
                        log.warning("No statistics", extra={"error": failure, "sources": len(survey.failures)})
                await asyncio.sleep(due - time.monotonic())


async def autoscale(
    entry: Entry, target: Target, scope: Scope, options: AutoscaleOptions, service: ServiceOptions
) -> None:
    """Run until SIGTERM or SIGINT. Every step may be repeated, so stopping does not wait for a resize."""
    autoscaler = _Service(entry, target, scope, options, service)
    await serve(autoscaler.run, service.http_endpoint or None, autoscaler.metrics.registry, autoscaler.health_problem)
