"""Looking at volumes on any platform."""

from volgrow.core.targets import Scope, Target, TargetKind
from volgrow.core.view import VolumeView
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.report import Report
from volgrow.operations.platforms import check_scope, open_platform
from volgrow.workflow.platform import PlatformOptions

_DEFAULTS = PlatformOptions()


async def volume_views(target: Target, scope: Scope, options: PlatformOptions = _DEFAULTS) -> list[VolumeView]:
    check_scope(target, scope)
    if target.kind is TargetKind.STATEFULSET:
        from volgrow.platforms.kubernetes.statefulset.members import statefulset_views

        return await statefulset_views(target.name, scope)
    async with open_platform(target.kind, scope, options) as platform:
        return await platform.views(target.name)


async def status(target: Target, scope: Scope) -> list[Report]:
    return [diagnose(view) for view in await volume_views(target, scope)]
