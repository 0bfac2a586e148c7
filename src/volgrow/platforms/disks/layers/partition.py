"""A partition. It has two sizes: the table's, on the disk, and the kernel's, which nothing updates by itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from volgrow.core.errors import Refused
from volgrow.core.sizes import KIB, MIB, format_size, round_up
from volgrow.platforms.disks.devices import SYSFS_SECTOR_BYTES, BlockDevice, ReadLayer, ask, unread
from volgrow.platforms.disks.layers.protective_mbr import ProtectiveMbr
from volgrow.platforms.disks.layers.table import PartitionTable, TableEntry, read_table
from volgrow.platforms.disks.stack import BlockLayer, LayerPlan, LayerStep, Obstacle, round_down

# LUKS2 with sectors of this size does not open again on a partition that is no multiple of it.
_LARGEST_SECTOR_BYTES = 4 * KIB
_SLACK_BYTES = 2 * MIB  # installers leave about this much at a disk's end
_LABELS = {"gpt": "GPT", "dos": "MBR"}
_SWAP_TYPES = ("82", "0657FD6D-A4AB-43C4-84E5-0933C84B4F4F")


@dataclass(frozen=True, slots=True, kw_only=True)
class Partition(BlockLayer):
    device: BlockDevice
    table: PartitionTable
    entry: TableEntry
    kernel_entries: tuple[TableEntry, ...] = ()  # one that was deleted from the table may still be in use
    mbr: ProtectiveMbr | None = None
    update_command: tuple[str, ...]

    @property
    def _occupant(self) -> str:
        return "the last partition" if self._followers else str(self)

    @property
    def hindrance(self) -> Obstacle | None:
        if self.mbr and self.mbr.also_lists(self.entry):
            detail = f"{self.table.disk} has a hybrid MBR that also lists {self.name}, and would keep its old size"
            return self.fault or Obstacle("layer-unsupported", detail)
        return self.fault

    @property
    def _followers(self) -> list[TableEntry]:
        later = [
            each for each in (*self.table.entries, *self.kernel_entries) if each.start_bytes > self.entry.start_bytes
        ]
        return sorted(later, key=lambda each: each.start_bytes)

    def _size_until(self, end_bytes: int) -> int:
        return round_down(round_down(end_bytes, MIB) - self.entry.start_bytes, _LARGEST_SECTOR_BYTES)

    def size_on(self, below_bytes: Sequence[int]) -> int:
        end = min(below_bytes[0] - self.table.tail_bytes, self.table.addressable_bytes)
        if followers := self._followers:
            # A logical partition's own table lies somewhere in the gap before it.
            end = self.entry.end_bytes if self.table.is_logical(followers[0]) else min(end, followers[0].start_bytes)
        size = self._size_until(end)
        return size if size - self.entry.size_bytes >= MIB else self.entry.size_bytes

    def _obstacle(self, missing_bytes: int) -> Obstacle | None:
        disk = self.below[0]
        if followers := self._followers:
            data = [each for each in followers if each != self.table.extended] or followers
            spare = disk.reach_bytes - max(each.end_bytes for each in data)
            if spare <= _SLACK_BYTES and not missing_bytes:
                return None
            names = {each.number: " (swap)" if each.type in _SWAP_TYPES else "" for each in reversed(data)}
            listed = ", ".join(f"{number}{names[number]}" for number in sorted(names))
            space = f"the {format_size(spare)} that is free at" if spare > _SLACK_BYTES else "any new space at"
            detail = f"partition {listed} lies between {self.name} and {space} the end of {disk.name}"
            return Obstacle("partition-not-last", detail)
        limit = self.table.addressable_bytes
        if max(disk.reach_bytes - _SLACK_BYTES, self.entry.start_bytes + self.reach_bytes + missing_bytes) > limit:
            detail = f"{disk.name} has an MBR, in which {self.name} cannot end past {format_size(limit)}"
            return Obstacle("partition-table-limit", detail)
        return disk.obstacle(missing_bytes)

    def _plan(self, size_bytes: int) -> LayerPlan:
        table, entry, size = self.table, self.entry, self.entry.size_bytes
        if size_bytes > size:
            end = round_up(entry.start_bytes + round_up(size_bytes, _LARGEST_SECTOR_BYTES), MIB)
            size = min(self._size_until(end), self.reach_bytes)
        end = entry.start_bytes + size
        needed_bytes = end + table.tail_bytes if size > entry.size_bytes else 0
        steps = list(self.below[0].plan(needed_bytes).steps)
        if table.is_logical(entry) and table.extended and table.extended.end_bytes < end:
            steps.append(table.write(table.extended, end - table.extended.start_bytes))
        writes = size > entry.size_bytes or table.is_primary_corrupt  # writing the same size again repairs it
        if writes:
            steps.append(table.write(entry, size))
        if self.mbr:
            steps += self.mbr.repairs(after_a_write=writes)
        if size > self.size_bytes:
            summary = f"{self} to {format_size(size)}"
            steps.append(LayerStep(summary=summary, command=self.update_command, is_done=self.device.has(size)))
        return LayerPlan(size, tuple(steps))


def read_partition(device: BlockDevice, read: ReadLayer) -> BlockLayer:
    parent, own = BlockDevice(device.folder.parent), _kernel_entry(device)
    siblings = tuple(_kernel_entry(BlockDevice(path.parent)) for path in parent.folder.glob("*/partition"))
    return _read(device, read(parent), own, siblings, ("partx", "--update", "--nr", str(own.number), parent.path))


def read_mapped_partition(device: BlockDevice, read: ReadLayer) -> BlockLayer:
    """One that kpartx made, as on a multipath device."""
    [parent] = device.slaves()
    number, disk = device.text("dm/uuid").partition("-")[0].removeprefix("part"), read(parent)
    try:
        start_sector = int(ask("dmsetup", "table", device.text("dm/name")).stdout.split()[4])
    except Refused as error:
        fault = unread(device.path, error, is_local=True)
        return BlockLayer(
            kind="partition", name=device.path, size_bytes=device.size_bytes(), below=(disk,), fault=fault
        )
    delimiter = device.text("dm/name").removeprefix(Path(parent.path).name).removesuffix(number)
    own = TableEntry(int(number), start_sector * SYSFS_SECTOR_BYTES, device.size_bytes())
    return _read(device, disk, own, (), ("kpartx", "-u", "-p", delimiter, parent.path))


def _kernel_entry(device: BlockDevice) -> TableEntry:
    return TableEntry(
        int(device.text("partition")), int(device.text("start")) * SYSFS_SECTOR_BYTES, device.size_bytes()
    )


def _read(
    device: BlockDevice, disk: BlockLayer, own: TableEntry, siblings: tuple[TableEntry, ...], update: tuple[str, ...]
) -> Partition:
    disk_path = update[-1]
    seen = Partition(
        kind="partition",
        name=device.path,
        size_bytes=own.size_bytes,
        below=(disk,),
        shares=(max(each.end_bytes for each in (own, *siblings)),),
        device=device,
        table=PartitionTable(disk=disk_path, label="", entries=siblings),
        entry=own,
        update_command=update,
    )
    try:
        table = read_table(disk_path)
        mbr = ProtectiveMbr.read(table) if table.label == "gpt" else None
    except Refused as error:
        return replace(seen, fault=unread(f"the partition table of {disk.name}", error, is_local=True))
    entry = table.entry(own.number)
    if table.label not in _LABELS:
        detail = f"{disk.name} has a {table.label} partition table"
        return replace(seen, fault=Obstacle("layer-unsupported", detail, is_local=True))
    # When it reads a table, the kernel cuts each partition off at the disk's end.
    seen = replace(seen, shares=(max(each.end_bytes for each in (own, *table.entries)),))
    if entry is None or entry.start_bytes != own.start_bytes or entry.size_bytes < own.size_bytes:
        detail = f"the table on {disk.name} has moved, shrunk or lost {device.path} since the kernel read it"
        return replace(seen, fault=Obstacle("partition-table-changed", detail))
    torn = f"the primary GPT of {disk.name} is corrupt, so the next boot would find no partitions on it"
    unbootable = f"the protective MBR of {disk.name} has lost its boot flag" if mbr and mbr.is_flag_owed else None
    starts = {each.start_bytes for each in table.entries}
    return replace(
        seen,
        table=table,
        entry=entry,
        mbr=mbr,
        kernel_entries=tuple(each for each in siblings if each.start_bytes not in starts),
        detail=_LABELS[table.label] + (", logical" if table.is_logical(entry) else ""),
        interruption=torn if table.is_primary_corrupt else unbootable,
    )
