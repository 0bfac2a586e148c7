"""A partition table as sfdisk reads it from the disk, and the two writes that are ever made to it."""

import re
import struct
from dataclasses import dataclass, field, replace

from volgrow.core.errors import Refused
from volgrow.core.sizes import MIB, format_size, round_up
from volgrow.platforms.disks.devices import ask, json_in, read_at
from volgrow.platforms.disks.stack import LayerStep

_EXTENDED_TYPES = ("5", "f", "85")
_GPT_ENTRY_BYTES = 128
_EBR = struct.Struct("<454xI8xB3xI")  # its partition's first sector, and the type and first sector of the next EBR
SFDISK_WRITE = ("sfdisk", "--lock", "--no-reread", "--no-tell-kernel", "--wipe", "never", "--wipe-partitions", "never")


@dataclass(frozen=True, slots=True)
class TableEntry:
    number: int
    start_bytes: int
    size_bytes: int
    type: str = ""
    labels: tuple[str, ...] = ()  # its UUID, name and flags
    ebr_bytes: int | None = field(default=None, compare=False)  # where a logical partition's own table lies

    @property
    def end_bytes(self) -> int:
        return self.start_bytes + self.size_bytes

    @property
    def is_bootable(self) -> bool:
        return self.labels[-1:] == ("True",)


@dataclass(frozen=True, slots=True, kw_only=True)
class PartitionTable:
    disk: str
    label: str  # gpt, dos or a rarer one; empty where only the kernel's copy could be read
    entries: tuple[TableEntry, ...]
    id: str = ""
    sector_bytes: int = 512
    slots: int = 128
    is_primary_corrupt: bool = False

    def entry(self, number: int) -> TableEntry | None:
        return next((entry for entry in self.entries if entry.number == number), None)

    def is_logical(self, entry: TableEntry) -> bool:
        return self.label == "dos" and entry.number > 4

    @property
    def extended(self) -> TableEntry | None:
        return next((entry for entry in self.entries if entry.type in _EXTENDED_TYPES and entry.number <= 4), None)

    @property
    def tail_bytes(self) -> int:
        """What a GPT keeps at the disk's end, for its backup."""
        backup_bytes = round_up(self.slots * _GPT_ENTRY_BYTES, self.sector_bytes) + self.sector_bytes
        return 0 if self.label == "dos" else backup_bytes

    @property
    def addressable_bytes(self) -> int:
        """sfdisk wraps a larger MBR partition around, and exits 0."""
        return self.sector_bytes << (32 if self.label == "dos" else 64)

    def write(self, entry: TableEntry, size_bytes: int) -> LayerStep:
        return LayerStep(
            summary=f"partition {entry.number} in the table of {self.disk} to {format_size(size_bytes)}",
            command=(*SFDISK_WRITE, "-N", str(entry.number), self.disk),
            stdin=f", {size_bytes // self.sector_bytes}",
            is_done=lambda: self.is_written(read_table(self.disk), replace(entry, size_bytes=size_bytes)),
            table_of=self.disk,
        )

    def with_moved(self, entry: TableEntry, start_bytes: int) -> "PartitionTable":
        """For the last partition. An extended one that holds nothing else goes with it, and any other grows."""
        changed = {entry.number: replace(entry, start_bytes=start_bytes)}
        if self.is_logical(entry) and (extended := self.extended):
            ebr_bytes = start_bytes - MIB  # or nearer, as sfdisk chooses
            first = extended.start_bytes
            if sum(map(self.is_logical, self.entries)) == 1:
                first = ebr_bytes = max(first + start_bytes - entry.start_bytes, ebr_bytes)
            changed[entry.number] = replace(changed[entry.number], ebr_bytes=ebr_bytes)
            size_bytes = start_bytes + entry.size_bytes - first
            changed[extended.number] = replace(extended, start_bytes=first, size_bytes=size_bytes)
        entries = tuple(changed.get(each.number, each) for each in self.entries)
        return replace(self, entries=entries, is_primary_corrupt=False)

    def move(self, entry: TableEntry, moved: "PartitionTable") -> LayerStep:
        """One write, so that at no time is the partition missing from the table."""

        def row(each: TableEntry) -> str:
            return f"start={each.start_bytes // self.sector_bytes}, size={each.size_bytes // self.sector_bytes}"

        def is_done() -> bool:
            if (now := read_table(self.disk)) != moved and replace(
                now, is_primary_corrupt=self.is_primary_corrupt
            ) != self:
                raise self._has_changed()
            return now == moved

        if self.is_logical(entry):  # with -N, its EBR would stay behind
            rows = [
                f"p{each.number}: {row(each)}, type={each.type}{', bootable' * each.is_bootable}"
                for each in moved.entries
            ]
            script, choice = "\n".join(["label: dos", f"label-id: {self.id}", *rows]), []
        else:
            script, choice = row(moved.entries[self.entries.index(entry)]), ["-N", str(entry.number)]
        return LayerStep(
            summary=f"partition {entry.number} in the table of {self.disk} to the disk's end",
            command=(*SFDISK_WRITE, *choice, self.disk),
            stdin=script,
            is_done=is_done,
            table_of=self.disk,
        )

    def _has_changed(self) -> Refused:
        return Refused(f"the partition table of {self.disk} is no longer the one that the plan was made for")

    def is_written(self, now: "PartitionTable", wanted: TableEntry) -> bool:
        """Raises unless `now` is this table with nothing but growth, and none of that beyond `wanted`."""
        present = now.entry(wanted.number)
        if (
            present is None
            or present.size_bytes > wanted.size_bytes
            or now._without_sizes() != self._without_sizes()
            or any(new.size_bytes < old.size_bytes for new, old in zip(now.entries, self.entries, strict=True))
        ):
            raise self._has_changed()
        return present == wanted and not now.is_primary_corrupt

    def _without_sizes(self) -> "PartitionTable":
        entries = tuple(replace(entry, size_bytes=0) for entry in self.entries)
        return replace(self, entries=entries, is_primary_corrupt=False)


def read_table(disk: str) -> PartitionTable:
    answer = ask("sfdisk", "--json", disk)
    table = json_in(answer)["partitiontable"]
    sector_bytes = table.get("sectorsize") or int(ask("blockdev", "--getss", disk).stdout)
    entries = tuple(
        TableEntry(
            int(re.findall(r"\d+", row["node"])[-1]),
            row["start"] * sector_bytes,
            row["size"] * sector_bytes,
            row["type"],
            tuple(str(row.get(key, "")) for key in ("uuid", "name", "attrs", "bootable")),
        )
        for row in table.get("partitions", ())
    )
    found = PartitionTable(
        disk=disk,
        label=table["label"],
        id=table.get("id", ""),
        sector_bytes=sector_bytes,
        slots=int(table.get("table-length", 128)),
        entries=entries,
        is_primary_corrupt="primary GPT table is corrupt" in answer.stderr,
    )
    ebrs = _ebrs(found)
    return replace(found, entries=tuple(replace(each, ebr_bytes=ebrs.get(each.start_bytes)) for each in entries))


def _ebrs(table: PartitionTable) -> dict[int, int]:
    """By the start of each logical partition, where its own table lies. sfdisk does not say."""
    found, first = {}, table.extended.start_bytes if table.extended else 0
    at = first
    for _ in filter(table.is_logical, table.entries):
        start, next_type, next_start = _EBR.unpack(read_at(table.disk, at, _EBR.size).ljust(_EBR.size, b"\0"))
        found[at + start * table.sector_bytes] = at
        if f"{next_type:x}" not in _EXTENDED_TYPES:
            break
        at = first + next_start * table.sector_bytes
    return found
