"""Undoing an interrupted procedure."""

from volgrow.core.errors import BadInput
from volgrow.core.targets import Scope, Target
from volgrow.operations.targets import entry_for
from volgrow.workflow.following import ChangeOptions
from volgrow.workflow.platform import Dialogue
from volgrow.workflow.procedure import Aborted


async def abort(target: Target, scope: Scope, options: ChangeOptions, dialogue: Dialogue) -> list[Aborted]:
    """Empty if nothing was interrupted."""
    entry = entry_for(target)
    entry.check_scope(target, scope)
    if target.name is None:
        raise BadInput("abort one at a time: pvc/NAME or sts/NAME. `volgrow explain pvc -A` finds them")
    return await entry.abort(target, scope, options, dialogue)
