"""The commands that are procedures, which only Kubernetes has."""

from dataclasses import replace

from volgrow.core.errors import BadInput
from volgrow.core.sizes import parse_size_request
from volgrow.core.targets import Scope, Target
from volgrow.core.text import quoted
from volgrow.operations.flags import check_usage, image_or_default
from volgrow.platforms.kubernetes import entry as kubernetes
from volgrow.workflow.following import ChangeOptions
from volgrow.workflow.moves import MigrateOptions, Move, RebindOptions
from volgrow.workflow.platform import Dialogue
from volgrow.workflow.procedure import Aborted


def parse_new_size(text: str) -> int:
    """Never relative: repeating the command after a kill must mean the same size."""
    size = parse_size_request(text)
    if size.is_relative or not size.fixed_bytes:
        raise BadInput(f"{quoted(text)} is not a size for a new volume; give the whole size, such as 20GiB")
    return size.fixed_bytes


async def rebind(target: Target, scope: Scope, options: RebindOptions, dialogue: Dialogue) -> list[Move]:
    check_usage("rebind", target, scope, options)
    return await kubernetes.rebind(target, scope, options, dialogue)


async def migrate(target: Target, scope: Scope, options: MigrateOptions, dialogue: Dialogue) -> list[Move]:
    options = replace(options, image=image_or_default(options.image, "migrate"))
    check_usage("migrate", target, scope, options)
    return await kubernetes.migrate(target, scope, options, dialogue)


async def delete_pv(target: Target, scope: Scope, options: ChangeOptions, dialogue: Dialogue) -> str:
    """Returns a sentence on what has become of it."""
    check_usage("delete", target, scope, options)
    return await kubernetes.delete_pv(target, scope, options, dialogue)


async def abort(target: Target, scope: Scope, options: ChangeOptions, dialogue: Dialogue) -> list[Aborted]:
    """Empty if nothing was interrupted."""
    check_usage("abort", target, scope, options)
    return await kubernetes.abort(target, scope, options, dialogue)
