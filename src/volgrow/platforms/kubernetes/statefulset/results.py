"""What `resize sts/NAME` reports. It comes from a last read, since a long wait lies behind each earlier one."""

from collections.abc import Sequence
from dataclasses import replace

from volgrow.core.sizes import format_exact
from volgrow.core.view import VolumeView
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.report import Report, State
from volgrow.platforms.kubernetes.causes.facts import as_pvc
from volgrow.platforms.kubernetes.statefulset.planning import is_done
from volgrow.workflow.changes import Action, Change, Plan


def has_failed(change: Change) -> bool:
    return change.action is Action.FAILED


def has_succeeded(change: Change) -> bool:
    return not has_failed(change) and not change.error and is_done(change.report)


def failure(view: VolumeView, problem: str, plan: Plan | None = None) -> Change:
    return Change(Report(view, State.FAILED, None, ()), Action.FAILED, plan, f"{view.target} {problem}")


def _uid(view: VolumeView) -> str:
    return as_pvc(view).cluster.uid


def _read_back(view: VolumeView, plan: Plan | None, made: Change | None, size_bytes: int | None) -> Change:
    if plan and _uid(plan.view) != _uid(view):
        return failure(view, "was deleted and created again meanwhile, and may have lost its data; look at it")
    if made and not has_succeeded(made):
        return made
    present = max(view.requested_bytes or 0, view.capacity_bytes or 0)
    if size_bytes and present < size_bytes:
        return failure(view, f"has only {format_exact(present)}; run the same command again once it is bound", plan)
    return replace(made, report=diagnose(view)) if made else Change(diagnose(view), Action.UNCHANGED)


def read_back(
    members: Sequence[VolumeView], plans: Sequence[Plan], made: Sequence[Change], size_bytes: int | None
) -> list[Change]:
    """A change for each member, and each that has gone. With `size_bytes`, a member that has less is a failure."""
    planned, changed = {each.view.name: each for each in plans}, {each.report.view.name: each for each in made}
    changes = [_read_back(view, planned.get(view.name), changed.get(view.name), size_bytes) for view in members]
    gone = changed.keys() - {view.name for view in members}
    return changes + [failure(changed[name].report.view, "was deleted meanwhile") for name in sorted(gone)]
