"""The smallest size that a volume could move to, and whether that is worth a restart."""

import math
from dataclasses import dataclass
from datetime import timedelta

from volgrow.core.durations import format_age
from volgrow.core.growth.policy import Amount, Policy
from volgrow.core.shrinking import own_figures, why_too_small
from volgrow.core.sizes import GIB, KIB, MAX_BYTES, MIB, format_size
from volgrow.core.view import Usage, VolumeView
from volgrow.diagnosis.drivers import DiskType

HORIZON = timedelta(days=90)
_BURST = timedelta(days=1)  # for so long the rate of the last hours may go on. Longer would rule out every daily cycle
_FREE_PERCENT = 30
_LEAST_GAIN_BYTES, _LEAST_GAIN_SHARE = GIB, 0.2

# A small filesystem loses more to its metadata than a large one does.
_JOURNAL_BYTES, _METADATA_SHARE = 72 * MIB, 0.01
_EXT4_BYTES_PER_INODE = 16 * KIB  # one that began below 512 MiB has four times as many, and its copy would not


@dataclass(frozen=True, slots=True)
class Demand:
    """For bytes or for inodes."""

    peak: float = 0
    per_second: float = 0

    def at_horizon(self, present: int) -> float:
        return max(self.peak, present) + max(self.per_second, 0) * HORIZON.total_seconds()


@dataclass(frozen=True, slots=True)
class UsageHistory:
    space: Demand = Demand()
    inodes: Demand = Demand()
    span: timedelta | None = None  # None if it is too short to show a trend


def disk_bytes(view: VolumeView) -> int:
    return view.volume_bytes or view.capacity_bytes or 0


def _recent_rate(view: VolumeView, usage: Usage) -> float:
    return usage.available_bytes / view.seconds_until_full if view.seconds_until_full else 0


def _space(view: VolumeView, usage: Usage, history: UsageHistory) -> Demand:
    return history.space if history.span else Demand(history.space.peak, _recent_rate(view, usage))


def _size_for(demand: float, whole: float, per_byte: float, lost: int, threshold: Amount) -> float:
    """Of the `whole` that each byte of a disk supplies, `per_byte` can be used, less `lost` in all."""
    spare = per_byte - whole * threshold.percent / 100  # the autoscaler's threshold must stay free too
    if spare <= 0:
        return math.inf
    return max((demand / (1 - _FREE_PERCENT / 100) + lost) / per_byte, (demand + threshold.fixed + lost) / spare)


def right_size(
    view: VolumeView,
    disk: DiskType,
    history: UsageHistory | None = None,
    policy: Policy | None = None,
    fs_type: str = "",
) -> int | None:
    """It holds the peak and the growth with room to spare, and the autoscaler would leave it. None if unmeasured."""
    history, present_bytes = history or UsageHistory(), disk_bytes(view)
    if view.is_block or (usage := own_figures(view.usage, present_bytes)) is None:
        return None
    watched = policy if policy and policy.follows_usage else None
    used_bytes = max(
        _space(view, usage, history).at_horizon(usage.used_bytes),
        usage.used_bytes + _recent_rate(view, usage) * _BURST.total_seconds(),
    )
    usable_share = min((usage.used_bytes + usage.available_bytes) / present_bytes, 1) - _METADATA_SHARE
    size = _size_for(used_bytes, 1, usable_share, _JOURNAL_BYTES, watched.threshold if watched else Amount())
    if counts := usage.inode_counts:
        total, free = counts
        per_byte = min(total / present_bytes, 1 if fs_type == "xfs" else 1 / _EXT4_BYTES_PER_INODE)
        threshold = watched.inodes_threshold if watched else Amount()
        size = max(size, _size_for(history.inodes.at_horizon(total - free), per_byte, per_byte, 0, threshold))
    min_size_bytes = policy.min_size_bytes if policy else 0
    size_bytes = disk.size_for(max(math.ceil(min(size, MAX_BYTES)), min_size_bytes))
    return None if why_too_small(usage, present_bytes, size_bytes, min_size_bytes) else size_bytes


def is_worth_moving(present_bytes: int, size_bytes: int) -> bool:
    return present_bytes - size_bytes >= max(_LEAST_GAIN_BYTES, present_bytes * _LEAST_GAIN_SHARE)


def basis_of(view: VolumeView, history: UsageHistory | None) -> str:
    usage = view.usage
    assert usage
    counts = usage.inode_counts
    inodes = max(counts[0] - counts[1], history.inodes.peak if history else 0) if counts else 0
    files = f" and {inodes:,.0f} inodes" if counts and inodes / counts[0] > usage.used_share else ""
    if history is None:
        return f"one sample: {format_size(usage.used_bytes)}{files} in use; its peak and growth are unknown"
    space = _space(view, usage, history)
    daily = round(space.per_second * 86400)
    growth = f"growing by {format_size(daily)} a day" if daily >= KIB else "not growing"
    span = f"{format_age(history.span)} of history" if history.span else "too little history for a trend"
    return f"{span}: a peak of {format_size(round(max(space.peak, usage.used_bytes)))}{files}, {growth}"
