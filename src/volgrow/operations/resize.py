"""Growing volumes on any platform."""

from dataclasses import replace

from volgrow.core.errors import BadInput
from volgrow.core.sizes import SizeRequest
from volgrow.core.targets import Scope, Target
from volgrow.operations.targets import entry_for
from volgrow.workflow.changes import Change
from volgrow.workflow.growing import ResizeOptions
from volgrow.workflow.platform import Dialogue


async def resize(
    target: Target, size: SizeRequest, scope: Scope, options: ResizeOptions, dialogue: Dialogue
) -> list[Change]:
    entry = entry_for(target)
    entry.check_scope(target, scope)
    if not entry.has_layers and (size.is_max or options.platform.key_file):
        raise BadInput(f"max and --key-file are for a mount's path, such as /data; give {target} a size")
    if not entry.uses_kubeconfig and options.runs_procedure:
        raise BadInput(f"--offline, --hold, --finish and --image are for Kubernetes, and {target} is not")
    # No statistics are read, since a dead node must delay nothing.
    options = replace(
        options, platform=replace(options.platform, read_usage=False, read_records=False, keeps_looking=True)
    )
    return await entry.resize(target, size, scope, options, dialogue)
