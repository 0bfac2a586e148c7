"""A partition table as sfdisk reads it from the disk, and the one write that is ever made to it."""

import re
from dataclasses import dataclass, replace

from volgrow.core.errors import Refused
from volgrow.core.sizes import format_size, round_up
from volgrow.platforms.disks.devices import ask, json_in
from volgrow.platforms.disks.stack import LayerStep

_EXTENDED_TYPES = ("5", "f", "85")
_GPT_ENTRY_BYTES = 128
SFDISK_WRITE = ("sfdisk", "--lock", "--no-reread", "--no-tell-kernel", "--wipe", "never", "--wipe-partitions", "never")


@dataclass(frozen=True, slots=True)
class TableEntry:
    number: int
    start_bytes: int
    size_bytes: int
    type: str = ""
    labels: tuple[str, ...] = ()  # its UUID, name and flags

    @property
    def end_bytes(self) -> int:
        return self.start_bytes + self.size_bytes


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

    def is_written(self, now: "PartitionTable", wanted: TableEntry) -> bool:
        """Raises unless `now` is this table with nothing but growth, and none of that beyond `wanted`."""
        present = now.entry(wanted.number)
        if (
            present is None
            or present.size_bytes > wanted.size_bytes
            or now._without_sizes() != self._without_sizes()
            or any(new.size_bytes < old.size_bytes for new, old in zip(now.entries, self.entries, strict=True))
        ):
            raise Refused(f"the partition table of {self.disk} is no longer the one that the plan was made for")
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
    return PartitionTable(
        disk=disk,
        label=table["label"],
        id=table.get("id", ""),
        sector_bytes=sector_bytes,
        slots=int(table.get("table-length", 128)),
        entries=entries,
        is_primary_corrupt="primary GPT table is corrupt" in answer.stderr,
    )
