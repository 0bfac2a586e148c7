"""`resize` for PVCs: in place, or by a procedure with --offline or --finish."""

from collections.abc import Sequence
from functools import partial

from volgrow.core.sizes import SizeRequest, format_exact
from volgrow.core.view import VolumeView
from volgrow.diagnosis.diagnose import diagnose
from volgrow.platforms.kubernetes.procedures import finish, offline
from volgrow.platforms.kubernetes.procedures.resize_steps import resumed_size
from volgrow.platforms.kubernetes.pvc.platform import PvcPlatform
from volgrow.platforms.kubernetes.pvc.preflight import review
from volgrow.platforms.kubernetes.pvc.records import find_record
from volgrow.workflow.changes import Change
from volgrow.workflow.checks import confirm_large
from volgrow.workflow.growing import ResizeOptions, plan_resize, resize_views
from volgrow.workflow.platform import Dialogue
from volgrow.workflow.procedure_kinds import FINISH, OFFLINE
from volgrow.workflow.runner import confirm_plan


def resume_command(target: str, size_bytes: int, options: ResizeOptions) -> list[str]:
    values = {"--hold": options.hold, "--image": options.image, "--template": options.template}
    switches = {"--offline": options.offline, "--finish": options.finish, "--claims-only": options.claims_only}
    words = ["resize", target, format_exact(size_bytes), *(flag for flag, is_on in switches.items() if is_on)]
    return words + [word for flag, value in values.items() if value for word in (flag, value)]


async def resize_in_place(
    platform: PvcPlatform, views: Sequence[VolumeView], size: SizeRequest, options: ResizeOptions, dialogue: Dialogue
) -> list[Change]:
    reviewing = partial(review, platform.client, options=options, dialogue=dialogue)
    return await resize_views(platform, views, size, options, dialogue, reviewing)


async def resize_by_procedure(
    platform: PvcPlatform, namespace: str, name: str, size: SizeRequest, options: ResizeOptions, dialogue: Dialogue
) -> list[Change]:
    flags = platform.command_flags
    found, recorded_bytes = await find_record(platform.client, namespace, name), None
    if found and options.offline:
        recorded_bytes = found.details(OFFLINE.name, offline.OfflineDetails, flags).size_bytes
    elif found:
        recorded_bytes = found.details(FINISH.name, finish.FinishDetails, flags).size_bytes
    (view,) = await platform.views_of([await platform.get(name, namespace)])
    if options.finish and not found and any(user.running for user in view.users or ()):
        dialogue.note(f"{view.target}: a pod has it mounted, so it needs no other")
        return await resize_in_place(platform, [view], size, options, dialogue)
    plan = await plan_resize(platform, view, resumed_size(size, view, recorded_bytes))
    if plan.size_bytes is None and not found:
        return [Change(diagnose(view), plan.action, plan)]

    await review(platform.client, [plan], options, dialogue, is_offline=True)
    command = resume_command(view.target, plan.size_bytes or view.requested_bytes or 0, options)
    work: offline.OfflineResize | finish.FinishByPod
    if options.offline:
        work = await offline.plan_offline(platform, plan, found, command, options, dialogue)
    else:
        work = await finish.plan_finish(platform, plan, found, command, options, dialogue)
    if not options.dry_run:
        confirm_large([plan], dialogue)
    heading = f"{view.full_name}: these steps follow, and growth cannot be undone:"
    stops_pods = isinstance(work, offline.OfflineResize) and work.record.details.hold is not None
    if not await confirm_plan(heading, [work.procedure], options, dialogue, asks=stops_pods):
        return [Change(diagnose(view), plan.dry_run_action, plan)]
    return [await work.run()]
