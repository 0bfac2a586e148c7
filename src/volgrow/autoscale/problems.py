"""What keeps a volume from growing as it should."""

from dataclasses import dataclass, replace
from enum import StrEnum

from volgrow.autoscale.samples import Doubt
from volgrow.core.errors import VolgrowError
from volgrow.core.sizes import format_size
from volgrow.core.view import VolumeView
from volgrow.diagnosis.diagnose import diagnose, finding_of
from volgrow.diagnosis.report import FULL_CAUSES, Finding, Report, State
from volgrow.diagnosis.rulebook import rulebook_of, situation_of
from volgrow.workflow.changes import Action, Change


class ProblemKind(StrEnum):
    HARMS_OPERATOR = "harms-operator"
    LIMIT_REACHED = "limit-reached"
    BUDGET_SPENT = "budget-spent"
    INVALID_ANNOTATION = "invalid-annotation"
    REFUSED = "refused"
    STUCK = "stuck"
    NO_EFFECT = "no-effect"
    DAMAGED = "damaged"
    BLIND = "blind"

    @property
    def event_reason(self) -> str:
        return "Autoscale" + self.title().replace("-", "")


@dataclass(frozen=True, slots=True)
class Problem:
    kind: ProblemKind
    message: str
    change: Change  # how `--once` shows it
    doubt: Doubt | None = None  # why it is blind

    @property
    def cause(self) -> str:
        return self.change.report.cause or ""

    @property
    def labels(self) -> tuple[str, str]:
        """A problem with other labels is another problem."""
        return self.doubt or self.kind, self.cause


def _in_words(finding: Finding) -> str:
    return f"{finding.summary} ({finding.cause}: {'; '.join(finding.evidence)}) {finding.remedy}"


def _report(view: VolumeView, cause_id: str, evidence: str) -> Report:
    cause = rulebook_of(view).by_id[cause_id]
    report, finding = diagnose(view), finding_of(cause, (evidence,), situation_of(view))
    full = (each for each in report.findings if each.cause in FULL_CAUSES)
    return replace(report, state=cause.state, cause=cause.id, findings=(finding, *full))


def held_back(view: VolumeView, cause_id: str, evidence: str) -> Problem:
    report = _report(view, cause_id, evidence)
    return Problem(ProblemKind(cause_id), _in_words(report.findings[0]), Change(report, Action.UNCHANGED))


def refused(view: VolumeView, error: VolgrowError) -> Problem:
    report = replace(diagnose(view), cause=error.cause)
    return Problem(ProblemKind.REFUSED, str(error), Change(report, Action.FAILED, error=str(error)))


def unforeseen(view: VolumeView, error: Exception) -> Problem:
    message = f"{view.target}: {error!r}"
    return Problem(
        ProblemKind.REFUSED, message, Change(Report(view, State.FAILED, None, ()), Action.FAILED, error=message)
    )


def stuck(report: Report) -> Problem:
    why = _in_words(report.findings[0]) if report.cause else "No error has been recorded."
    message = f"The resize to {format_size(report.view.requested_bytes or 0)} has not finished. {why}"
    return Problem(ProblemKind.STUCK, message, Change(report, Action.UNCHANGED))


def damaged(view: VolumeView) -> Problem:
    report = diagnose(view)
    return Problem(ProblemKind.DAMAGED, " ".join(map(_in_words, report.findings)), Change(report, Action.UNCHANGED))


def blind(view: VolumeView, doubt: Doubt, evidence: str) -> Problem:
    report = diagnose(view)
    why = "; ".join(filter(None, (evidence, *view.unseen))) or "it is in use, and no sample can be believed"
    message = f"Its use cannot be measured, so it will not grow ({doubt}: {why})."
    if report.cause:
        message += f" {_in_words(report.findings[0])}"
    return Problem(ProblemKind.BLIND, message, Change(report, Action.UNCHANGED), doubt)


def no_effect(view: VolumeView) -> Problem:
    """A step of a few percent is within the diagnosis's tolerance, but we know the size from before it."""
    report = diagnose(view)
    if report.state is not State.FAILED:
        filesystem = format_size(view.usage.filesystem_bytes if view.usage else 0)
        report = _report(view, "filesystem-not-grown", f"the filesystem still has {filesystem}")
    message = f"The last resize had no effect, so no more is asked for. {_in_words(report.findings[0])}"
    return Problem(ProblemKind.NO_EFFECT, message, Change(report, Action.UNCHANGED))
