"""`resize pvc/NAME` with --offline or --finish."""

from volgrow.core.errors import BadInput
from volgrow.core.sizes import SizeRequest, format_exact
from volgrow.core.targets import Scope, Target
from volgrow.core.text import quoted
from volgrow.diagnosis.diagnose import diagnose
from volgrow.platforms.kubernetes.procedures import finish, offline
from volgrow.platforms.kubernetes.procedures.growth import resumed_size
from volgrow.platforms.kubernetes.procedures.records import PLAIN_WORD, find_record
from volgrow.platforms.kubernetes.pvc.platform import open_platform
from volgrow.platforms.kubernetes.pvc.review import review
from volgrow.workflow.changes import Change
from volgrow.workflow.checks import confirm_large
from volgrow.workflow.growing import ResizeOptions, plan_resize, resize_views
from volgrow.workflow.platform import Dialogue
from volgrow.workflow.runner import confirm_plan


def check_procedure_options(target: Target, options: ResizeOptions) -> None:
    offline.parse_hold(options.hold)
    if options.hold is not None and not options.offline:
        raise BadInput("--hold is for --offline")
    if options.finish != (options.image is not None):
        raise BadInput(
            "--finish and --image go together: the pod that mounts the volume needs an image, such as busybox"
        )
    if options.image is not None and not PLAIN_WORD.fullmatch(options.image):
        raise BadInput(f"{quoted(options.image)} is not the name of an image")
    if options.finish and (options.offline or target.kind != "pvc"):
        raise BadInput("--finish is for one claim that no pod mounts: pvc/NAME, without --offline")
    if (options.offline or options.finish) and target.name is None:
        raise BadInput("--offline and --finish take one target at a time: pvc/NAME or sts/NAME")
    if (options.offline or options.finish) and not options.wait:
        raise BadInput("--offline and --finish must stay until the end, so --no-wait does not apply")


def resume_command(target: str, size_bytes: int, options: ResizeOptions) -> list[str]:
    values = {"--hold": options.hold, "--image": options.image, "--template": options.template}
    switches = {"--offline": options.offline, "--finish": options.finish, "--claims-only": options.claims_only}
    words = ["resize", target, format_exact(size_bytes), *(flag for flag, is_on in switches.items() if is_on)]
    return words + [word for flag, value in values.items() if value for word in (flag, value)]


async def resize_by_procedure(
    name: str, size: SizeRequest, scope: Scope, options: ResizeOptions, dialogue: Dialogue
) -> list[Change]:
    if options.template or options.claims_only:
        raise BadInput(f"--template and --claims-only are for a StatefulSet, and pvc/{name} is not one")
    async with open_platform(scope, options.platform) as platform:
        namespace, flags = scope.namespace or platform.client.config.namespace, platform.command_flags
        found, recorded_bytes = await find_record(platform.client, namespace, name), None
        if found and options.offline:
            recorded_bytes = found.details(offline.KIND, offline.OfflineDetails, flags).size_bytes
        elif found:
            recorded_bytes = found.details(finish.KIND, finish.FinishDetails, flags).size_bytes
        (view,) = await platform.views_of([await platform.get(name, namespace)])
        if options.finish and not found and any(user.running for user in view.users or ()):
            dialogue.note(f"{view.target}: a pod has it mounted, so it needs no other")
            return await resize_views(platform, [view], size, options, dialogue)
        plan = await plan_resize(platform, view, resumed_size(size, view, recorded_bytes))
        if plan.size_bytes is None and not found:
            return [Change(diagnose(view), plan.action, plan)]

        await review(platform.client, [plan], dialogue=dialogue, dry_run=options.dry_run, is_offline=True)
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
