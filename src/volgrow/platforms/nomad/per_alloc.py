"""The volumes ID[0], ID[1] and so on of a job with per_alloc. Nomad has no set of them, and no write spans two."""

import re
from collections.abc import Sequence
from functools import partial

from volgrow.core.sizes import SizeRequest, format_size
from volgrow.core.view import VolumeView
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.report import State
from volgrow.platforms.nomad.csi_volumes import CsiVolumes
from volgrow.workflow.changes import Action, Change, Plan
from volgrow.workflow.checks import confirm_large, plan_all
from volgrow.workflow.following import carry_out_all, without_raising
from volgrow.workflow.growing import ResizeOptions, confirm_several, plan_resize, resize_volume
from volgrow.workflow.platform import Dialogue, Platform


def member_index(name: str, source: str) -> int | None:
    found = re.fullmatch(rf"{re.escape(source)}\[([0-9]{{1,18}})\]", name)
    return int(found[1]) if found else None


async def _plans(platform: Platform, members: Sequence[VolumeView], size: SizeRequest) -> list[Plan]:
    smallest = min(view.capacity_bytes or 0 for view in members)
    if size.is_relative and smallest:  # one size for all, so that a repeat finishes the rest and compounds nothing
        size = SizeRequest(size.resolve(smallest))
    would_all_shrink = size.is_relative or size.fixed_bytes < smallest

    async def plan(view: VolumeView) -> Plan:
        if (view.capacity_bytes or 0) > size.fixed_bytes and not would_all_shrink:
            return Plan(view, Action.UNCHANGED)
        return await plan_resize(platform, view, size)

    return await plan_all(members, plan)


async def grow_members(
    platform: Platform,
    csi: CsiVolumes,
    members: Sequence[VolumeView],
    size: SizeRequest,
    options: ResizeOptions,
    dialogue: Dialogue,
) -> list[Change]:
    plans = await _plans(platform, members, size)
    if not options.dry_run:
        confirm_large(plans, dialogue)
        confirm_several(plans, dialogue)
    grow = partial(resize_volume, platform, options=options, dialogue=dialogue)
    growing = [plan for plan in plans if plan.size_bytes]
    if len(growing) < 2 or options.dry_run:
        return await carry_out_all([(plan, partial(grow, plan)) for plan in plans])
    # One that is in use tries the node step too.
    trial = min(growing, key=lambda plan: not any(user.running for user in plan.view.users or ()))
    dialogue.note(f"{trial.view.target}: trying {format_size(trial.size_bytes or 0)} on this one first")
    tried = await without_raising(trial, partial(grow, trial))
    rest = [plan for plan in plans if plan is not trial]
    if tried.report.state is State.READY:
        work = [(plan, partial(without_raising, plan, partial(grow, plan))) for plan in rest]
        changes = await csi.with_one_listing(carry_out_all(work))
    else:
        dialogue.note(f"{trial.view.target} did not grow, so the others were not asked; run this again to go on")
        changes = [Change(diagnose(plan.view), Action.UNCHANGED) for plan in rest]
    changes.insert(plans.index(trial), tried)
    return changes
