"""Growing volumes on any platform: check, request, follow."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from volgrow.core.errors import NotFound, Refused
from volgrow.core.sizes import SizeRequest, format_exact, format_size
from volgrow.core.targets import Target
from volgrow.core.view import VolumeView
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.refusals import refusal
from volgrow.diagnosis.report import State
from volgrow.workflow.changes import Action, Change, Plan
from volgrow.workflow.checks import confirm_large, plan_all
from volgrow.workflow.following import ChangeOptions, carry_out, carry_out_all
from volgrow.workflow.platform import Dialogue, Platform


@dataclass(frozen=True, slots=True, kw_only=True)
class ResizeOptions(ChangeOptions):
    every: bool = False  # a bare kind really means all of its volumes
    template: str | None = None
    claims_only: bool = False
    owner: bool = False  # change the size in the operator's resource
    offline: bool = False  # stop the pods while the disk grows
    hold: str | None = None  # what keeps them away meanwhile; None for the best that is allowed
    finish: bool = False  # mount an unused volume in a pod of `image`, for its node step
    image: str | None = None
    pod_overrides: str | None = None  # a file


async def views_to_grow(platform: Platform, target: Target) -> list[VolumeView]:
    if not (views := await platform.views(target.name)):
        raise NotFound(f"no volume matches; `volgrow status {target}` lists them")
    return views


def _resolve(view: VolumeView, size: SizeRequest, state: State) -> int:
    if not size.is_relative:
        return size.resolve(0)
    if view.capacity_bytes is None:
        raise Refused(f"the size of {view.target} is not known, so nothing can be added to it; give the new size")
    # From the capacity, so a repeat during an unfinished resize does not compound; nor does it lower a sound request.
    wanted = size.resolve(view.capacity_bytes)
    return wanted if state is State.FAILED else max(wanted, view.requested_bytes or 0)


async def plan_resize(platform: Platform, view: VolumeView, size: SizeRequest) -> Plan:
    """Raises `Refused` unless the request may be made. Changes nothing."""
    state = diagnose(view).state
    size_bytes = _resolve(view, size, state)
    capacity, requested = view.capacity_bytes or 0, view.requested_bytes or 0
    # Repeating a request that the driver rounded up is no attempt to shrink.
    if not size_bytes or (size_bytes < capacity and size_bytes != requested):
        detail = f"it has {format_exact(capacity)}, and {format_exact(size_bytes)} is less"
        raise refusal("shrink-refused", view, detail)
    if size_bytes <= capacity and requested <= capacity and view.state is None:
        return Plan(view, Action.UNCHANGED)
    await platform.check(view, size_bytes)
    notes: tuple[str, ...] = ()
    if view.allocated_bytes and size_bytes < view.allocated_bytes and (view.outcome_unknown or view.node_step_owed):
        earlier = format_size(view.allocated_bytes)
        notes = (f"{view.target}: the earlier request for {earlier} cannot be undone if it has reached the disk",)
    return Plan(view, Action.GROWN if size_bytes > capacity else Action.WITHDRAWN, size_bytes, notes)


async def resize_volume(platform: Platform, plan: Plan, options: ChangeOptions, dialogue: Dialogue) -> Change:
    if plan.size_bytes is None:
        return Change(diagnose(plan.view), Action.UNCHANGED, plan)
    for note in plan.notes:
        dialogue.note(note)
    return await carry_out(platform, plan, partial(platform.request, plan.view, plan.size_bytes), options, dialogue)


async def resize_views(
    platform: Platform,
    views: Sequence[VolumeView],
    size: SizeRequest,
    options: ResizeOptions,
    dialogue: Dialogue,
    review: Callable[[Sequence[Plan]], Awaitable[None]] | None = None,
) -> list[Change]:
    """Every volume is checked before any is changed. `review` may warn of the plans, or ask about them."""
    plans = await plan_all(views, lambda view: plan_resize(platform, view, size))
    if sum(plan.size_bytes is not None for plan in plans) > 1:
        await platform.check_together(plans, dialogue.note)
    if review:
        await review(plans)
    if not options.dry_run:
        confirm_large(plans, dialogue)
        confirm_several(plans, dialogue)
    return await carry_out_all([(plan, partial(resize_volume, platform, plan, options, dialogue)) for plan in plans])


def confirm_several(plans: list[Plan], dialogue: Dialogue) -> None:
    lines = [f"  {plan.view.full_name}: to {format_size(plan.size_bytes)}" for plan in plans if plan.size_bytes]
    if len(lines) > 1:
        dialogue.confirm("\n".join([f"{len(lines)} volumes will grow, which cannot be undone:", *lines]), "--yes")
