"""An md RAID 1 array, which is as large as its smallest member."""

from collections.abc import Sequence
from dataclasses import dataclass

from volgrow.core.sizes import KIB, MIB, format_size
from volgrow.platforms.disks.devices import SYSFS_SECTOR_BYTES, BlockDevice, ReadLayer
from volgrow.platforms.disks.stack import BlockLayer, LayerPlan, LayerStep, Obstacle, round_down

_METADATA_AT_START, _METADATA_AT_END = ("1.1", "1.2"), ("0.90", "1.0")


@dataclass(frozen=True, slots=True, kw_only=True)
class Mirror(BlockLayer):
    device: BlockDevice
    metadata_bytes: int  # what each member keeps for itself
    # Enlarging a member would hide such metadata, and until the array has grown it could not be assembled.
    has_metadata_at_end: bool = False
    busy: str | None = None

    @property
    def hindrance(self) -> Obstacle | None:
        return self.fault or (Obstacle("raid-not-ready", f"{self.name} is {self.busy}") if self.busy else None)

    def _size_with(self, member_bytes: int) -> int:
        size = round_down(member_bytes - self.metadata_bytes, MIB)
        return size if size - self.size_bytes >= MIB else self.size_bytes

    def size_on(self, below_bytes: Sequence[int]) -> int:
        if self.has_metadata_at_end:
            below_bytes = [member.size_bytes if member.below else member.reach_bytes for member in self.below]
        return self._size_with(min(below_bytes))

    def _obstacle(self, missing_bytes: int) -> Obstacle | None:
        smallest = min(self.below, key=lambda member: member.reach_bytes)
        if self._size_with(smallest.reach_bytes) > self.reach_bytes:
            detail = (
                f"{self.name} keeps its metadata at the end of each member, so a stop between growing the members "
                "and growing the array would leave it unable to start"
            )
            return Obstacle("layer-unsupported", detail)
        if self._size_with(max(member.reach_bytes for member in self.below)) > self.reach_bytes:
            detail = f"{self.name} is held to its smallest member, {smallest.name}"
            return smallest.obstacle(0) or Obstacle("disk-too-small", detail)
        return None

    def _plan(self, size_bytes: int) -> LayerPlan:
        if size_bytes <= self.size_bytes:
            return LayerPlan(self.size_bytes, tuple(step for member in self.below for step in member.plan(0).steps))
        size = self.reach_bytes  # at once, since each growth costs a resync, during which no other can start
        steps = [step for member in self.below for step in member.plan(size + self.metadata_bytes).steps]
        own = LayerStep(
            summary=f"{self} to {format_size(size)}",
            command=("mdadm", "--grow", self.name, "--size", f"{size // KIB}K"),
            is_done=self.device.has(size),
            warning=f"{self.name} will resync its new space in the background.",
        )
        return LayerPlan(size, (*steps, own))


def read_raid(device: BlockDevice, read: ReadLayer) -> BlockLayer:
    level, metadata = device.text("md/level"), device.text("md/metadata_version")
    name, size_bytes, members = device.path, device.size_bytes(), tuple(map(read, device.slaves()))
    offsets = [int(device.text(f"md/dev-{each.kernel_name}/offset") or 0) for each in device.slaves()]
    used_bytes = int(device.text("md/component_size") or 0) * KIB
    shares = tuple(offset * SYSFS_SECTOR_BYTES + used_bytes for offset in offsets) if used_bytes else ()
    if level != "raid1" or metadata not in (*_METADATA_AT_START, *_METADATA_AT_END):
        fault = Obstacle("layer-unsupported", f"{name} is {level} with metadata {metadata}", is_local=True)
        # Only a mirror is sure to use as much of each member: a journal or a spare may be smaller.
        shares = tuple(min(share, member.size_bytes) for share, member in zip(shares, members, strict=False))
        return BlockLayer(kind=level, name=name, size_bytes=size_bytes, below=members, shares=shares, fault=fault)
    action = device.text("md/sync_action")
    busy = "degraded" if device.text("md/degraded") != "0" else None if action == "idle" else f"busy with a {action}"
    return Mirror(
        kind=level,
        name=name,
        size_bytes=size_bytes,
        below=members,
        shares=shares,
        detail=busy or "",
        device=device,
        metadata_bytes=max(offsets) * SYSFS_SECTOR_BYTES or MIB,
        has_metadata_at_end=metadata in _METADATA_AT_END,
        busy=busy,
    )
