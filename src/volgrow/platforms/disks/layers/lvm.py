"""Logical volumes and the PVs of their group, and how they grow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from volgrow.core.sizes import format_size, round_up
from volgrow.platforms.disks.devices import BlockDevice
from volgrow.platforms.disks.layers.disk import disks_under
from volgrow.platforms.disks.stack import BlockLayer, LayerPlan, LayerStep, Obstacle, round_down

_NO_BACKUP = ("--config", "backup{backup=0 archive=0}")


def is_any_suspended(*devices: BlockDevice) -> bool:
    return any(each.text("dm/suspended") == "1" for each in devices)


@dataclass(frozen=True, slots=True, kw_only=True)
class VolumeGroup:
    name: str
    extent_bytes: int
    sector_bytes: int = 512
    revision: str = ""  # its UUID, and how often it has been changed
    can_back_up: bool = True  # LVM fails if it cannot write to /etc/lvm, as on the full root that is to be grown

    def command(self, tool: str, *arguments: str) -> tuple[str, ...]:
        return (tool, *(() if self.can_back_up else _NO_BACKUP), *arguments)

    @property
    def probe(self) -> tuple[str, ...]:
        """Fails if LVM would refuse to change the group."""
        return ("lvm", *self.command("vgchange", "--test", "--addtag", "volgrow", self.name))

    def extension(
        self, name: str, size_bytes: int, *arguments: str, is_done: Callable[[], bool], warnings: Sequence[str] = ()
    ) -> LayerStep:
        if not self.can_back_up:
            warnings = [*warnings, f"/etc/lvm has no room for a backup; afterwards, run: vgcfgbackup {self.name}"]
        return LayerStep(
            summary=f"LV {name} to {format_size(size_bytes)}",
            command=self.command("lvextend", "-l", str(size_bytes // self.extent_bytes), name, *arguments),
            is_done=is_done,
            warning="\n".join(warnings) or None,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class PhysicalVolume(BlockLayer):
    group: VolumeGroup
    free_bytes: int
    metadata_bytes: int
    is_used: bool  # by the LV above
    measure: Callable[[], int] = field(compare=False)
    image: int | None = None  # which of a RAID LV's copies it holds
    is_new: bool = False  # it was named, and is yet to join the group
    is_fixed: bool = False  # it offers only the free extents that it has

    def size_on(self, below_bytes: Sequence[int]) -> int:
        return 0 if self.is_fixed else round_down(sum(below_bytes) - self.metadata_bytes, self.group.extent_bytes)

    def _obstacle(self, missing_bytes: int) -> Obstacle | None:
        return None if self.is_fixed else BlockLayer._obstacle(self, missing_bytes)

    def _plan(self, size_bytes: int) -> LayerPlan:
        if size_bytes <= self.size_bytes:
            holders = () if self.is_fixed else self.below
            return LayerPlan(self.size_bytes, tuple(step for holder in holders for step in holder.plan(0).steps))
        [holder], size = self.below, self.reach_bytes  # what this LV leaves is free for the whole group
        step = LayerStep(
            summary=f"{self} to {format_size(size)}",
            command=self.group.command("pvresize", self.name),
            probe=self.group.probe,  # `pvresize --test` fails on a sound PV with a second copy of the metadata
            is_done=lambda: self.measure() >= size,
        )
        return LayerPlan(size, (*holder.plan(holder.reach_bytes).steps, step))


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupMember(BlockLayer):
    """An LV of any kind. Its size is the one in LVM's metadata, and a killed lvextend can leave the kernel behind."""

    device: BlockDevice
    hidden: tuple[BlockDevice, ...] = ()  # that LVM suspends with it
    group: VolumeGroup
    # The growth that the filesystem above is planning, and the most that this will write.
    added_bytes: int = 0
    written_bytes: int = 0

    def preparation(self) -> tuple[LayerStep, ...]:
        if not self.interruption:
            return ()
        command = self.group.command("lvchange", "--refresh", self.name)
        return (LayerStep(summary=f"refresh {self}", command=command, is_done=self._has(self.size_bytes)),)

    def _after(self, lower: Sequence[LayerStep], extension: LayerStep, size_bytes: int) -> LayerPlan:
        """LVM can try an extension out only if the room for it is there already."""
        probe = () if lower else ("lvm", *extension.command, "--test")
        return LayerPlan(size_bytes, (*lower, replace(extension, probe=probe)))

    def _has(self, size_bytes: int) -> Callable[[], bool]:
        return lambda: self.device.size_bytes() >= size_bytes and not is_any_suspended(self.device, *self.hidden)


@dataclass(frozen=True, slots=True, kw_only=True)
class LogicalVolume(GroupMember):
    """One that takes extents from the PVs."""

    below: tuple[PhysicalVolume, ...] = ()
    siblings: int = 0
    stripes: int = 1
    copies: int = 1
    unplanned: str | None = None  # why it cannot be extended here, such as "a snapshot"
    snapshot_free_bytes: int | None = None  # of the fullest snapshot that a write to it goes to
    may_spread: bool = True  # onto a disk that it does not yet depend on

    def new_disks(self, pv: PhysicalVolume) -> list[str]:
        """What it would come to depend on by using that PV."""
        own = {name for each in self.below if each.is_used for name in disks_under(each)}
        return [name for name in disks_under(pv) if name not in own and not pv.is_new]

    def _offers(self, sizes: Mapping[PhysicalVolume, int]) -> dict[PhysicalVolume, int]:
        """What it could take from each of those PVs, if they had those sizes."""
        rooms = {pv: pv.free_bytes + size - pv.size_bytes for pv, size in sizes.items()}
        rooms = {pv: room for pv, room in rooms.items() if room and (self.may_spread or not self.new_disks(pv))}
        if (width := self.stripes * self.copies) == 1:
            return rooms
        # Each stripe and each copy takes the same amount, from a PV of its own.
        chosen: list[PhysicalVolume] = []
        for pv in sorted(rooms, key=lambda pv: (-rooms[pv], not pv.is_used)):
            if len(chosen) < width and (pv.image is None or all(pv.image != other.image for other in chosen)):
                chosen.append(pv)
        return dict.fromkeys(chosen, rooms[chosen[-1]]) if len(chosen) == width else {}

    def _size_with(self, offered_bytes: int) -> int:
        return self.size_bytes + offered_bytes // self.copies

    def size_on(self, below_bytes: Sequence[int]) -> int:
        offers = self._offers(dict(zip(self.below, below_bytes, strict=True)))
        return self.size_bytes if self.unplanned else self._size_with(sum(offers.values()))

    def _obstacle(self, missing_bytes: int) -> Obstacle | None:
        if self.unplanned and (missing_bytes or self._offers({pv: pv.reach_bytes for pv in self.below})):
            return Obstacle("layer-unsupported", f"{self.name} is {self.unplanned}")
        roomy = [pv for pv in self.below if pv.free_bytes or pv.reach_bytes > pv.size_bytes]
        if missing_bytes and not self.may_spread and (others := [name for pv in roomy for name in self.new_disks(pv)]):
            detail = f"{self.group.name} has more on {', '.join(others)}, which {self.name} does not yet depend on"
            return Obstacle("other-disk-needed", detail)
        own = [pv for pv in self.below if pv.is_used]
        if blocked := next(filter(None, (pv.obstacle(missing_bytes * (len(own) == 1)) for pv in own)), None):
            return blocked
        if self.stripes * self.copies > 1 and self.reach_bytes == self.size_bytes and set(own) & set(roomy):
            detail = f"{self.name} needs free space on {self.stripes * self.copies} PVs, one for each stripe or copy"
            return Obstacle("disk-too-small", detail)
        return None

    def _sources(self, needed_bytes: int) -> dict[PhysicalVolume, int]:
        """The PVs to take from, each with its size to be. The LV stays on its own if it can, and few layers change."""
        circles = (
            [pv for pv in self.below if pv.is_used or pv.is_new],
            [pv for pv in self.below if not self.new_disks(pv)],
            list(self.below),
        )
        choices = [
            {pv: pv.reach_bytes if grown else pv.size_bytes for pv in pvs} for pvs in circles for grown in (False, True)
        ]
        best = next(sizes for sizes in choices if sum(self._offers(sizes).values()) >= needed_bytes)
        return {pv: best[pv] for pv in self.below if pv in self._offers(best)}

    def _steps_below(self, sources: Mapping[PhysicalVolume, int]) -> list[LayerStep]:
        involved = [pv for pv in self.below if pv.is_used or pv.is_new or pv in sources]
        return [step for pv in involved for step in pv.plan(sources.get(pv, 0)).steps]

    def _taking(self, size: int, needed_bytes: int, *options: str, is_done: Callable[[], bool]) -> LayerPlan:
        """Grow to that size, by taking that much from the PVs."""
        sources = self._sources(needed_bytes)
        left = sum(pv.free_bytes + sources.get(pv, pv.size_bytes) - pv.size_bytes for pv in self.below) - needed_bytes
        taking = (
            f"{self.name} takes {needed_bytes // self.group.extent_bytes} free extents ({format_size(needed_bytes)})"
        )
        others = f" for its {self.siblings} other LV{'s' * (self.siblings > 1)}" if self.siblings else ""
        warnings = [f"{taking} for good, and leaves {self.group.name} {format_size(left)}{others}."]
        if spread := ", ".join(dict.fromkeys(name for pv in sources for name in self.new_disks(pv))):
            warnings.append(f"It will then depend on {spread} as well. --same-disks keeps it where it is.")
        pvs = (pv.name for pv in sources)
        step = self.group.extension(self.name, size, *options, *pvs, is_done=is_done, warnings=warnings)
        question = f"This spreads {self.name} onto {spread}." if spread else None
        return self._after(self._steps_below(sources), replace(step, question=question), size)

    def _plan(self, size_bytes: int) -> LayerPlan:
        if self.snapshot_free_bytes is not None and self.written_bytes > self.snapshot_free_bytes:
            detail = (
                f"{self.name} is {self.unplanned}. Growth writes up to {format_size(self.written_bytes)}, and the "
                f"snapshot, which is lost once it is full, has {format_size(self.snapshot_free_bytes)} free"
            )
            raise Obstacle("layer-unsupported", detail).refusal()
        added = round_up(max(size_bytes - self.size_bytes, 0), self.group.extent_bytes * self.stripes)
        if not added:
            return LayerPlan(self.size_bytes, tuple(self._steps_below({})))
        return self._taking(self.size_bytes + added, added * self.copies, is_done=self._has(self.size_bytes + added))
