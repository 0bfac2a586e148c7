"""A thin LV, whose size is only a promise, and the pool that has to keep it."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from volgrow.core.sizes import GIB, KIB, MAX_BYTES, MIB, format_size, round_up
from volgrow.platforms.disks.layers.lvm import GroupMember, LogicalVolume
from volgrow.platforms.disks.stack import LayerPlan, Obstacle, round_down

FULL_PERCENT = 90
_METADATA_BYTES_PER_CHUNK = 128  # twice what LVM gives a new pool, below which lvextend would add some unplanned
_LARGEST_METADATA_BYTES = 15 * GIB + 768 * MIB  # just under the kernel's limit


@dataclass(frozen=True, slots=True, kw_only=True)
class ThinPool(LogicalVolume):
    """Its size and its device are those of its data."""

    data_percent: float
    metadata_percent: float
    metadata_bytes: int = 4 * MIB
    spare_bytes: int = 0  # LVM keeps a spare for repairs, and grows it to match
    chunk_bytes: int = 64 * KIB
    measure_metadata: Callable[[], int] = field(default=int, compare=False)

    @property
    def use(self) -> str:
        shares = f"data {self.data_percent:g}%, metadata {self.metadata_percent:g}%"
        return f"pool {self.name} of {format_size(self.size_bytes)}: {shares}"

    @property
    def used_bytes(self) -> int:
        return int(self.size_bytes * self.data_percent / 100)

    def metadata_for(self, size_bytes: int) -> int:
        """It keeps its share of the pool, up to 1%, and is doubled when it is nearly full."""
        wanted = self.metadata_bytes * (2 if self.metadata_percent >= FULL_PERCENT else 1)
        if size_bytes > self.size_bytes:
            share = min(self.metadata_bytes * size_bytes // self.size_bytes, size_bytes // 100)
            wanted = max(wanted, share, size_bytes // self.chunk_bytes * _METADATA_BYTES_PER_CHUNK)
        return max(round_up(min(wanted, _LARGEST_METADATA_BYTES), self.group.extent_bytes), self.metadata_bytes)

    def _cost(self, size_bytes: int) -> int:
        metadata = self.metadata_for(size_bytes)
        return size_bytes - self.size_bytes + metadata - self.metadata_bytes + max(metadata - self.spare_bytes, 0)

    def _size_with(self, offered_bytes: int) -> int:
        unit = self.group.extent_bytes
        sizes = range(self.size_bytes + unit, self.size_bytes + offered_bytes + 1, unit)
        return self.size_bytes + bisect_right(sizes, offered_bytes, key=self._cost) * unit

    def _plan(self, size_bytes: int) -> LayerPlan:
        size = round_up(size_bytes, self.group.extent_bytes)
        if size <= self.size_bytes:
            return LogicalVolume._plan(self, 0)
        metadata, has_size = self.metadata_for(size), self._has(size)
        options = ("--poolmetadatasize", f"{metadata // KIB}k") if metadata > self.metadata_bytes else ()
        return self._taking(
            size, self._cost(size), *options, is_done=lambda: has_size() and self.measure_metadata() >= metadata
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class ThinVolume(GroupMember):
    below: tuple[ThinPool]
    others_bytes: int = 0  # of the pool: what its other LVs were promised, or what they and the snapshots hold
    may_overcommit: bool = False  # only a size that was asked for may promise more than the pool has
    takes_all: bool = False  # the pool grows as far as it can, even if this LV does not

    @property
    def pool(self) -> ThinPool:
        return self.below[0]

    def size_on(self, below_bytes: Sequence[int]) -> int:
        return round_down(
            MAX_BYTES if self.may_overcommit else below_bytes[0] - self.others_bytes, self.group.extent_bytes
        )

    def _pool_size_for(self, size_bytes: int) -> int:
        """It gains as much as the filesystem, and ends with room, but gets no more than keeps every promise."""
        pool = self.pool
        if self.takes_all:
            return pool.reach_bytes
        if not self.added_bytes:
            return pool.size_bytes
        wanted = size_bytes + self.others_bytes
        if self.may_overcommit:
            roomy = (pool.used_bytes + self.written_bytes) * 100 // (FULL_PERCENT - 1)
            wanted = min(max(pool.size_bytes + self.added_bytes, roomy), wanted)
        return min(max(wanted, pool.size_bytes + (pool.metadata_percent >= FULL_PERCENT)), pool.reach_bytes)

    def _require_room(self, size_bytes: int, pool_bytes: int) -> None:
        pool = self.pool
        lacks_data = (pool.used_bytes + self.written_bytes) * 100 >= pool_bytes * FULL_PERCENT
        lacks_metadata = pool.metadata_percent >= FULL_PERCENT and pool_bytes == pool.size_bytes
        if lacks_metadata or (lacks_data and pool_bytes < size_bytes + self.others_bytes):
            detail = (
                f"growth writes up to {format_size(self.written_bytes)} to the {pool.use}, "
                f"which can reach only {format_size(pool_bytes)}"
            )
            raise Obstacle("thin-pool-full", detail).refusal()

    def _plan(self, size_bytes: int) -> LayerPlan:
        size = max(round_up(size_bytes, self.group.extent_bytes), self.size_bytes)
        lower = self.pool.plan(self._pool_size_for(size))
        if self.added_bytes:
            self._require_room(size, lower.size_bytes)
        if size == self.size_bytes:
            return LayerPlan(size, lower.steps)
        excess = size + self.others_bytes - lower.size_bytes
        warnings = [f"{self.pool.name} will promise {format_size(excess)} more than it has."] if excess > 0 else []
        step = self.group.extension(self.name, size, is_done=self._has(size), warnings=warnings)
        return self._after(lower.steps, step, size)
