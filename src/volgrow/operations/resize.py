"""Growing volumes on any platform: check, request, follow."""

from dataclasses import replace
from functools import partial

from volgrow.core.errors import BadInput, NotFound
from volgrow.core.sizes import SizeRequest, format_size
from volgrow.core.targets import Scope, Target, TargetKind
from volgrow.operations.platforms import check_scope, open_platform
from volgrow.workflow.changes import Change, Plan
from volgrow.workflow.checks import confirm_large, plan_all
from volgrow.workflow.following import carry_out_all
from volgrow.workflow.growing import ResizeOptions, plan_resize, resize_volume
from volgrow.workflow.platform import Dialogue


async def resize(
    target: Target, size: SizeRequest, scope: Scope, options: ResizeOptions, dialogue: Dialogue
) -> list[Change]:
    check_scope(target, scope)
    options = replace(options, platform=replace(options.platform, read_usage=False))  # a dead node must delay nothing
    if target.kind is TargetKind.STATEFULSET:
        from volgrow.platforms.kubernetes.statefulset.resize import resize_statefulset

        if target.name is None:
            raise BadInput("grow one StatefulSet at a time: sts/NAME")
        return await resize_statefulset(target.name, size, scope, options, dialogue)
    if options.template or options.claims_only:
        raise BadInput(f"--template and --claims-only are for a StatefulSet, and {target} is not one")
    if target.name is None and not (options.every or scope.selector):
        raise BadInput(f"{target} means every volume there; name one as {target}/NAME, or give -l or --all")
    async with open_platform(target.kind, scope, options.platform) as platform:
        views = await platform.views(target.name)
        if not views:
            raise NotFound(f"no volume matches; `volgrow status {target}` lists them")
        plans = await plan_all(views, lambda view: plan_resize(platform, view, size))
        if sum(plan.size_bytes is not None for plan in plans) > 1:
            await platform.check_together(plans, dialogue.note)
        if not options.dry_run:
            confirm_large(plans, dialogue)
            _confirm_several(plans, dialogue)
        return await carry_out_all(
            [(plan, partial(resize_volume, platform, plan, options, dialogue)) for plan in plans]
        )


def _confirm_several(plans: list[Plan], dialogue: Dialogue) -> None:
    lines = [f"  {plan.view.full_name}: to {format_size(plan.size_bytes)}" for plan in plans if plan.size_bytes]
    if len(lines) > 1:
        dialogue.confirm("\n".join([f"{len(lines)} volumes will grow, which cannot be undone:", *lines]), "--yes")
