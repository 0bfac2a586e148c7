"""The size to offer for a volume that is out of room: enough to last, and no more than would be granted."""

from collections.abc import Callable

from volgrow.core.sizes import GIB, MAX_BYTES, MIB, format_size, round_up
from volgrow.core.view import Ceiling, VolumeView
from volgrow.diagnosis.drivers import driver_facts


def describe_more_room(view: VolumeView, resize: Callable[[int], str], watch: str) -> str:
    if not view.is_settled:
        return f"The resize that was asked for gives it room once that has finished:\n  {watch}"
    # A filesystem that is larger than its volume is a share, whose size is no guide.
    present = max(view.capacity_bytes or 0, view.volume_bytes or 0) or (
        view.usage.filesystem_bytes if view.usage else 0
    )
    budget = known.budget if (known := driver_facts(view.driver)) else None
    wanted = round_up(present * 2 if budget else present * 3 // 2, GIB if present >= 2 * GIB else 64 * MIB)
    if view.usage and view.usage.inodes_free == 0:  # ext4 gains inodes only with a new block group, of 128 MiB
        wanted = max(wanted, round_up(present, 128 * MIB) + 64 * MIB)
    own = Ceiling(view.limit_bytes or MAX_BYTES, "its limit")
    ceiling = min((own, *view.ceilings), key=lambda each: each.size_bytes)
    most = ceiling.size_bytes // MIB * MIB
    if wanted <= most:
        why = f" by enough to last, given {budget.changes} changes in {budget.hours} hours" if budget else ""
        return f"Grow it{why}, which cannot be undone:\n  {resize(wanted)}"
    if most <= present:
        return f"It cannot grow, since {ceiling.source} allows {format_size(most)}. Raise that, or free some space."
    return f"Grow it as far as {ceiling.source} allows, which cannot be undone:\n  {resize(most)}"
