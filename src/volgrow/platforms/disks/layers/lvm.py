"""Logical volumes and the PVs of their group, and how they grow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from volgrow.core.sizes import MAX_BYTES, format_size, round_up
from volgrow.platforms.disks.devices import BlockDevice
from volgrow.platforms.disks.stack import BlockLayer, LayerPlan, LayerStep, Obstacle, round_down

_NO_BACKUP = ("--config", "backup{backup=0 archive=0}")


@dataclass(frozen=True, slots=True, kw_only=True)
class VolumeGroup:
    name: str
    extent_bytes: int
    can_back_up: bool = True  # LVM fails if it cannot write to /etc/lvm, as on the full root that is to be grown

    def command(self, tool: str, *arguments: str) -> tuple[str, ...]:
        return (tool, *(() if self.can_back_up else _NO_BACKUP), *arguments)


@dataclass(frozen=True, slots=True, kw_only=True)
class PhysicalVolume(BlockLayer):
    """With nothing below it, it offers only the free extents that it has."""

    group: VolumeGroup
    free_bytes: int
    metadata_bytes: int
    is_used: bool  # by the LV above
    measure: Callable[[], int] = field(compare=False)

    def size_on(self, below_bytes: Sequence[int]) -> int:
        return round_down(sum(below_bytes) - self.metadata_bytes, self.group.extent_bytes)

    def _plan(self, size_bytes: int) -> LayerPlan:
        if size_bytes <= self.size_bytes:
            sound = [holder for holder in self.below if not holder.first_fault()]
            return LayerPlan(self.size_bytes, tuple(step for holder in sound for step in holder.plan(0).steps))
        [holder], size = self.below, self.reach_bytes  # what this LV leaves is free for the whole group
        step = LayerStep(
            summary=f"{self} to {format_size(size)}",
            command=self.group.command("pvresize", self.name),
            is_done=lambda: self.measure() >= size,
        )
        return LayerPlan(size, (*holder.plan(holder.reach_bytes).steps, step))


@dataclass(frozen=True, slots=True, kw_only=True)
class LogicalVolume(BlockLayer):
    """Its size is the one in LVM's metadata. A killed lvextend can leave the kernel behind that."""

    device: BlockDevice
    group: VolumeGroup
    below: tuple[PhysicalVolume, ...] = ()
    siblings: int = 0
    unplanned: str | None = None  # why it cannot be extended here, such as "striped"

    def _supply(self, below_bytes: Sequence[int]) -> int:
        return sum(pv.free_bytes + size - pv.size_bytes for pv, size in zip(self.below, below_bytes, strict=True))

    def size_on(self, below_bytes: Sequence[int]) -> int:
        return self.size_bytes + (0 if self.unplanned else self._supply(below_bytes))

    def obstacle(self, missing_bytes: int) -> Obstacle | None:
        if self.unplanned and (missing_bytes or self._supply([pv.reach_bytes for pv in self.below])):
            return Obstacle("layer-unsupported", f"{self.name} is {self.unplanned}")
        return BlockLayer.obstacle(self, missing_bytes)

    def preparation(self) -> tuple[LayerStep, ...]:
        if not self.interruption:
            return ()
        command = self.group.command("lvchange", "--refresh", self.name)
        return (LayerStep(summary=f"refresh {self}", command=command, is_done=self._has(self.size_bytes)),)

    def _has(self, size_bytes: int) -> Callable[[], bool]:
        return lambda: self.device.size_bytes() >= size_bytes and self.device.text("dm/suspended") == "0"

    def _extension(self, size: int, pvs: Sequence[PhysicalVolume], warnings: Sequence[str]) -> LayerStep:
        if not self.group.can_back_up:
            warnings = [*warnings, f"/etc/lvm has no room for a backup; afterwards, run: vgcfgbackup {self.group.name}"]
        extents = str(size // self.group.extent_bytes)
        return LayerStep(
            summary=f"{self} to {format_size(size)}",
            command=self.group.command("lvextend", "-l", extents, self.name, *(pv.name for pv in pvs)),
            is_done=self._has(size),
            warning="\n".join(warnings) or None,
        )

    def _sources(self, added_bytes: int) -> dict[PhysicalVolume, int]:
        """The PVs to take from, each with its size to be. The LV stays on its own if it can, and few layers change."""
        choices = [
            {pv: pv.reach_bytes if grown else pv.size_bytes for pv in self.below if pv.is_used or everywhere}
            for everywhere in (False, True)
            for grown in (False, True)
        ]
        free = [{pv: pv.free_bytes + size - pv.size_bytes for pv, size in choice.items()} for choice in choices]
        best = next(number for number, each in enumerate(free) if sum(each.values()) >= added_bytes)
        return {pv: size for pv, size in choices[best].items() if free[best][pv]}

    def _plan(self, size_bytes: int) -> LayerPlan:
        size = max(round_up(size_bytes, self.group.extent_bytes), self.size_bytes)
        added = size - self.size_bytes
        sources = self._sources(added) if added else {}
        involved = [pv for pv in self.below if pv.is_used or pv in sources]
        steps = [step for pv in involved for step in pv.plan(sources.get(pv, 0)).steps]
        if added:
            left = self._supply([sources.get(pv, pv.size_bytes) for pv in self.below]) - added
            taking = f"{self.name} takes {added // self.group.extent_bytes} free extents ({format_size(added)})"
            others = f" for its {self.siblings} other LV{'s' * (self.siblings > 1)}" if self.siblings else ""
            warnings = [f"{taking} for good, and leaves {self.group.name} {format_size(left)}{others}."]
            if spread := [pv.name for pv in sources if not pv.is_used]:
                warnings.append(f"It will then depend on {', '.join(spread)} as well.")
            steps.append(self._extension(size, list(sources), warnings))
        return LayerPlan(size, tuple(steps))


@dataclass(frozen=True, slots=True, kw_only=True)
class ThinVolume(LogicalVolume):
    """Its size is only a promise, which the pool has to keep."""

    pool: str
    pool_bytes: int
    data_percent: float
    metadata_percent: float

    @property
    def reach_bytes(self) -> int:
        return MAX_BYTES

    @property
    def pool_use(self) -> str:
        shares = f"data {self.data_percent:g}%, metadata {self.metadata_percent:g}%"
        return f"pool {self.pool} of {format_size(self.pool_bytes)}: {shares}"

    def _plan(self, size_bytes: int) -> LayerPlan:
        size = round_up(size_bytes, self.group.extent_bytes)
        if size <= self.size_bytes:
            return LayerPlan(self.size_bytes)
        warning = f"{self.name} is thin, so this adds no room to its {self.pool_use}."
        return LayerPlan(size, (self._extension(size, (), [warning]),))
