"""Whether data would have room on a smaller volume."""

from volgrow.core.sizes import MIB, format_size
from volgrow.core.view import Usage

FULLEST_SHARE = 0.9
_LOG_BYTES = 64 * MIB  # XFS's smallest log, which does not shrink with the volume
_LOG_SHARE = 0.001  # and twice its usual one
_UNCOPIED_SHARE = 0.02  # an empty XFS reports about this much of its size as used, and so does the new one


def own_figures(usage: Usage | None, volume_bytes: int) -> Usage | None:
    """A filesystem that is larger than the volume is shared with others, and says nothing of this one."""
    return usage if usage and usage.is_possible and 0 < usage.filesystem_bytes <= volume_bytes else None


def share_after_move(usage: Usage | None, volume_bytes: int, size_bytes: int) -> float | None:
    """An estimate of how full a new volume of that size would be. None without figures of the volume's own."""
    if (usage := own_figures(usage, volume_bytes)) is None:
        return None
    overhead = volume_bytes - usage.used_bytes - usage.available_bytes
    room = size_bytes - max(overhead * size_bytes / volume_bytes, min(overhead, _LOG_BYTES))
    # ext4 takes its tables out of the size instead, and btrfs, which reports no inodes, makes them as it needs them.
    counts_tables_as_used = overhead <= _LOG_BYTES + _LOG_SHARE * volume_bytes and usage.inodes != 0
    uncopied = _UNCOPIED_SHARE * (usage.filesystem_bytes - room) if counts_tables_as_used else 0
    return max(usage.used_bytes - uncopied, 0) / max(room, 1)


def why_too_small(usage: Usage | None, volume_bytes: int, size_bytes: int, min_size_bytes: int = 0) -> str | None:
    """Why `migrate` refuses that size without --allow-small, or None if it takes it."""
    if size_bytes >= volume_bytes:
        return None
    share = share_after_move(usage, volume_bytes, size_bytes)
    if usage and share and share > FULLEST_SHARE:
        return (
            f"with {format_size(usage.used_bytes)} in use, {format_size(size_bytes)} would be about {share:.0%} full, "
            f"and a shrink must leave {1 - FULLEST_SHARE:.0%} free"
        )
    if size_bytes < min_size_bytes:
        return f"its min-size is {format_size(min_size_bytes)}, to which the autoscaler would grow it again"
    return None
