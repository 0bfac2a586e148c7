"""Looking at volumes on any platform."""

from volgrow.core.targets import Scope, Target
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.report import Report
from volgrow.operations.targets import entry_for
from volgrow.workflow.platform import PlatformOptions

_DEFAULTS = PlatformOptions()


async def status(target: Target, scope: Scope, options: PlatformOptions = _DEFAULTS) -> list[Report]:
    entry = entry_for(target)
    entry.check_scope(target, scope)
    async with entry.open(scope, options) as platform:
        return [diagnose(view) for view in await platform.views(target.name)]
