"""`rebind` and `migrate`, on whichever platform has them."""

from volgrow.core.errors import BadInput
from volgrow.core.sizes import parse_size_request
from volgrow.core.targets import Scope, Target
from volgrow.core.text import quoted
from volgrow.operations.targets import entry_for
from volgrow.workflow.moves import MigrateOptions, Move, RebindOptions
from volgrow.workflow.platform import Dialogue


def parse_new_size(text: str) -> int:
    """Never relative: repeating the command after a kill must mean the same size."""
    size = parse_size_request(text)
    if size.is_relative or not size.fixed_bytes:
        raise BadInput(f"{quoted(text)} is not a size for a new volume; give the whole size, such as 20GiB")
    return size.fixed_bytes


async def move(target: Target, scope: Scope, options: RebindOptions | MigrateOptions, dialogue: Dialogue) -> list[Move]:
    entry = entry_for(target)
    entry.check_scope(target, scope)
    return await entry.move(target, scope, options, dialogue)
