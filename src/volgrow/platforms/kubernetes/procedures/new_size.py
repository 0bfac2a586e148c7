"""The size of a migration's new volume: no typo, and room to spare."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from volgrow.core.shrinking import share_after_move, why_too_small
from volgrow.core.sizes import format_size
from volgrow.core.view import VolumeView
from volgrow.platforms.kubernetes.procedures.move import MoveState
from volgrow.platforms.kubernetes.procedures.preflight import unchanged
from volgrow.workflow.changes import Action, Plan
from volgrow.workflow.checks import confirm_large
from volgrow.workflow.moves import MigrateOptions

MinSizeOf = Callable[[VolumeView], Awaitable[int]]  # from the autoscaler's annotations, which a higher layer reads


async def review_size(state: MoveState, size_bytes: int, options: MigrateOptions, min_size_of: MinSizeOf) -> list[str]:
    """By the kubelet's figures, where there are any. Returns warnings for the plan."""
    [view] = await state.platform.views(state.claim)
    usage, volume_bytes = view.usage, view.volume_bytes or 0
    if not options.dry_run and size_bytes > volume_bytes:
        confirm_large([Plan(replace(view, requested_bytes=None), Action.GROWN, size_bytes)], state.dialogue)
    share, size = share_after_move(usage, volume_bytes, size_bytes), format_size(size_bytes)
    if usage and share is not None:
        used = format_size(usage.used_bytes)
        if share > 1 and size_bytes < volume_bytes:
            raise unchanged(state.claim, f"{size} has no room for the {used} in use; give a larger --size")
        state.tell(f"{used} is in use ({usage.used_share:.0%}), so {size} will be about {share:.0%} full")
    elif size_bytes < volume_bytes:
        state.tell("its use is not known, so only the copy will show how full the new volume is")
    min_size_bytes = await min_size_of(view) if size_bytes < volume_bytes else 0
    if (reason := why_too_small(usage, volume_bytes, size_bytes, min_size_bytes)) is None:
        return []
    if not options.allow_small:
        raise unchanged(state.claim, f"{reason}; give a larger --size, or --allow-small")
    return [f"pvc/{state.claim}: {reason}"]
