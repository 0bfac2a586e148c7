"""Which statistics to believe, and what is remembered of them from one pass to the next."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum

from volgrow.autoscale.trend import Trend
from volgrow.core.growth.budget import GrowthRecord
from volgrow.core.sizes import MIB
from volgrow.core.view import Usage, VolumeView
from volgrow.diagnosis.situation import filesystem_falls_short

# A kubelet refreshes its figures every one to two minutes by default, and its clock is not ours.
MAX_AGE = timedelta(minutes=5)
_FULL_SHARE = 0.01
_TELLING_GROWTH_BYTES = 256 * MIB  # ext4 adds inodes only with each block group, of 128 MiB


class Doubt(StrEnum):
    MISSING = "no-statistics"
    STALE = "stale-statistics"
    IMPOSSIBLE = "impossible-statistics"
    PRE_EXPANSION = "pre-expansion-statistics"


@dataclass(frozen=True, slots=True)
class SampleHistory:
    capacity_bytes: int | None = None
    filesystem_bytes: int | None = None  # the first that was believed at that capacity
    outgrown_bytes: int = 0  # the same for the capacity before: no larger filesystem means no news of the expansion
    space: Trend | None = None
    inodes: Trend | None = None


def _doubt_on_its_face(view: VolumeView, usage: Usage) -> Doubt | None:
    if abs(view.now - usage.sampled_at) > MAX_AGE:
        return Doubt.STALE
    parts = (usage.used_bytes, usage.available_bytes)
    if min(parts) < 0 or max(parts) > usage.filesystem_bytes:
        return Doubt.IMPOSSIBLE
    # A driver that leaves a figure out sends zero, which would read as a full disk.
    if not usage.available_bytes and usage.used_bytes * 2 <= usage.filesystem_bytes:
        return Doubt.IMPOSSIBLE
    return None


def _growth_added_no_inodes(filesystem_bytes: int, inodes: int, record: GrowthRecord) -> bool:
    """A filesystem that has a stock of inodes gains them in proportion to its size. Half of that will do."""
    if not record.inodes or not record.filesystem_bytes:
        return False
    added_bytes = filesystem_bytes - record.filesystem_bytes
    due = record.inodes * added_bytes / record.filesystem_bytes
    return added_bytes >= _TELLING_GROWTH_BYTES and inodes - record.inodes < due / 2


def inode_counts(usage: Usage, record: GrowthRecord) -> tuple[int, int] | None:
    """How many inodes there are and how many are free, where both can be believed."""
    total, free = usage.inodes, usage.inodes_free
    # btrfs and CephFS make inodes on demand. One reports a total of 0, and the other -1 free.
    if not total or free is None or not 0 <= free <= total:
        return None
    if free:
        return total, free
    # As with bytes, a figure that the driver left out arrives as zero. Some give the number of files as the total.
    is_left_out = usage.inodes_used is not None and usage.inodes_used * 2 <= total
    return None if is_left_out or _growth_added_no_inodes(usage.filesystem_bytes, total, record) else (total, free)


def doubt(view: VolumeView, history: SampleHistory, record: GrowthRecord) -> Doubt | None:
    """Why the view's statistics must not cause growth, if there is a reason."""
    usage = view.usage
    if usage is None:
        return Doubt.MISSING
    if found := _doubt_on_its_face(view, usage):
        return found
    # Sizes are compared as well as times, because Prometheus stamps a kubelet's old figures with the time of scraping.
    if usage.filesystem_bytes == record.filesystem_bytes or usage.filesystem_bytes <= history.outgrown_bytes:
        return Doubt.PRE_EXPANSION
    if view.expanded_at is not None and usage.sampled_at < view.expanded_at:
        return Doubt.PRE_EXPANSION
    # With no size to compare, as after a restart. Long after an expansion, a claim's small filesystem is taken as it
    # is, since snapshots can cause that. Without a stored sample, nothing else would stop repeated growth.
    may_be_recent = view.expanded_at is None or view.now - view.expanded_at <= MAX_AGE
    if may_be_recent or not record.keeps_sample:
        return Doubt.PRE_EXPANSION if filesystem_falls_short(usage.filesystem_bytes, view.capacity_bytes or 0) else None
    return None


def had_no_effect(view: VolumeView, doubted_since: datetime) -> bool:
    """Whether pre-expansion statistics have lasted too long to be merely late."""
    finished_at = min(view.expanded_at or doubted_since, doubted_since)
    return view.usage is not None and view.usage.sampled_at - finished_at > MAX_AGE


def _extend(trend: Trend | None, usage: Usage, level: int, free_share: float) -> Trend:
    at_seconds = usage.sampled_at.timestamp()
    return trend.after(at_seconds, level, was_full=free_share < _FULL_SHARE) if trend else Trend(at_seconds, level)


def observe(history: SampleHistory, view: VolumeView, record: GrowthRecord) -> SampleHistory:
    """Take in one pass's view of the volume."""
    if view.capacity_bytes != history.capacity_bytes:
        grew = (view.capacity_bytes or 0) > (history.capacity_bytes or 0)
        outgrown_bytes = (history.filesystem_bytes or history.outgrown_bytes) if grew else 0
        history = SampleHistory(view.capacity_bytes, None, outgrown_bytes, history.space, history.inodes)
    usage = view.usage
    # A sample from before an expansion still tells the truth about what is used.
    if usage is None or _doubt_on_its_face(view, usage):
        return history
    if history.filesystem_bytes is None and view.is_settled and not doubt(view, history, record):
        history = replace(history, filesystem_bytes=usage.filesystem_bytes)
    space, inodes = history.space, history.inodes
    if space is None and record.changes and record.used_bytes is not None:
        space = Trend(record.changes[-1].timestamp(), record.used_bytes)  # a first estimate after a restart
    space = _extend(space, usage, usage.used_bytes, usage.available_bytes / usage.filesystem_bytes)
    if counts := inode_counts(usage, record):
        total, free = counts
        inodes = _extend(inodes, usage, total - free, free / total)
    return SampleHistory(history.capacity_bytes, history.filesystem_bytes, history.outgrown_bytes, space, inodes)
