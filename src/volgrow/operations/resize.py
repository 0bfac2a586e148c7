"""Growing volumes on any platform."""

from dataclasses import replace

from volgrow.core.errors import BadInput
from volgrow.core.sizes import SizeRequest
from volgrow.core.targets import Scope, Target
from volgrow.operations.flags import check_usage, image_or_default
from volgrow.operations.targets import entry_for
from volgrow.workflow.changes import Change
from volgrow.workflow.growing import ResizeOptions
from volgrow.workflow.platform import Dialogue


async def resize(
    target: Target, size: SizeRequest, scope: Scope, options: ResizeOptions, dialogue: Dialogue
) -> list[Change]:
    if options.finish:
        options = replace(options, image=image_or_default(options.image, "--finish"))
    check_usage("resize", target, scope, size, options)
    if target.name is None and target.kind == "sts":
        raise BadInput("grow one StatefulSet at a time: sts/NAME")
    if target.name is None and not (options.every or scope.selector):
        raise BadInput(f"{target} means every volume there; name one as {target}/NAME, or give -l or --all")
    # No statistics are read, since a dead node must delay nothing.
    options = replace(
        options, platform=replace(options.platform, read_usage=False, read_records=False, keeps_looking=True)
    )
    return await entry_for(target).resize(target, size, scope, options, dialogue)
