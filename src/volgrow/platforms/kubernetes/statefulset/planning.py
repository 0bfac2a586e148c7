"""What each claim of a StatefulSet will be asked for. Everything is checked before anything changes."""

from collections.abc import Sequence

from volgrow.core.errors import Refused
from volgrow.core.sizes import SizeRequest, format_exact
from volgrow.core.view import VolumeView
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.refusals import refusal
from volgrow.diagnosis.report import Report, State
from volgrow.diagnosis.rulebook import wording_of
from volgrow.workflow.changes import Action, Plan
from volgrow.workflow.checks import plan_all
from volgrow.workflow.growing import plan_resize
from volgrow.workflow.platform import Platform


def is_done(report: Report) -> bool:
    """A claim that no pod mounts is as done as it can be once its disk has grown."""
    return report.state is State.READY or report.cause == "waiting-for-pod"


def resolve(size: SizeRequest, whole_set: VolumeView, members: Sequence[VolumeView], pinned_bytes: int | None) -> int:
    """One size for all. A relative size adds to the largest claim, or to the template if that is larger."""
    present = [each.capacity_bytes or 0 for each in (whole_set, *members)]
    if not size.is_relative:
        size_bytes = size.resolve(0)
        if not size_bytes or (size_bytes < min(present) and size_bytes != whole_set.requested_bytes):
            detail = f"it has {format_exact(min(present))} or more, and {format_exact(size_bytes)} is less"
            raise refusal("shrink-refused", whole_set, detail)
        return size_bytes
    asked = max(each.requested_bytes or 0 for each in (whole_set, *members))
    sound = [each.requested_bytes or 0 for each in members if diagnose(each).state is not State.FAILED]
    afresh = max([size.resolve(max(present)), *sound])
    # Below that range the set has moved on since. Above it, no run of this command can have come to that size.
    return pinned_bytes if pinned_bytes and asked <= pinned_bytes <= afresh else afresh


async def _plan_member(platform: Platform, view: VolumeView, size_bytes: int) -> Plan:
    report, requested = diagnose(view), view.requested_bytes or 0
    is_large_enough = (view.capacity_bytes or 0) >= size_bytes
    is_bound = view.capacity_bytes is not None
    if (is_large_enough and requested <= (view.capacity_bytes or 0)) or (
        requested >= size_bytes and (is_done(report) or not is_bound)
    ):
        return Plan(view, Action.UNCHANGED)
    # A failed request may be replaced, which is how a mistyped size is lowered.
    may_replace = is_done(report) or (report.state is State.FAILED and not is_large_enough)
    if requested != size_bytes and is_bound and not may_replace:
        raise Refused(
            f"{view.target}: its resize to {format_exact(requested)} is unfinished; "
            f"wait for it, or see why:\n  {wording_of(view).explain}",
            cause=report.cause,
        )
    return await plan_resize(platform, view, SizeRequest(fixed_bytes=size_bytes))


async def plan_members(platform: Platform, members: Sequence[VolumeView], size_bytes: int) -> list[Plan]:
    return await plan_all(members, lambda view: _plan_member(platform, view, size_bytes))


def in_trial_order(plans: Sequence[Plan]) -> list[Plan]:
    """Those with work to do. First one that is under way or has failed, else one whose filesystem will grow too."""

    def rank(plan: Plan) -> tuple[bool, bool]:
        return is_done(diagnose(plan.view)), not any(user.running for user in plan.view.users or ())

    return sorted((plan for plan in plans if plan.size_bytes), key=rank)
