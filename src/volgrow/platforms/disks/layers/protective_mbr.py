"""The MBR in front of a GPT. sfdisk writes a plain one afresh, without its boot flag, and leaves a hybrid one stale."""

import struct
from dataclasses import dataclass
from pathlib import Path

from volgrow.core.errors import Refused
from volgrow.platforms.disks.devices import RUN_FOLDER
from volgrow.platforms.disks.layers.table import SFDISK_WRITE, PartitionTable, TableEntry
from volgrow.platforms.disks.stack import LayerStep

_RECORDS = slice(446, 510)
_RECORD = struct.Struct("<B3xB3xI4x")  # boot flag, type, first sector
_BOOTABLE, _PROTECTIVE = 0x80, 0xEE


@dataclass(frozen=True, slots=True)
class ProtectiveMbr:
    table: PartitionTable
    has_boot_flag: bool  # some BIOSes boot no disk without it
    hybrid_starts: frozenset[int]

    @classmethod
    def read(cls, table: PartitionTable) -> "ProtectiveMbr":
        try:
            with Path(table.disk).open("rb") as disk:
                records = list(_RECORD.iter_unpack(disk.read(_RECORDS.stop)[_RECORDS]))
        except OSError as error:
            raise Refused(str(error.strerror)) from error
        starts = frozenset(start * table.sector_bytes for _, kind, start in records if kind not in (0, _PROTECTIVE))
        return cls(table, records[0][:2] == (_BOOTABLE, _PROTECTIVE), starts)

    def also_lists(self, entry: TableEntry) -> bool:
        return entry.start_bytes in self.hybrid_starts

    @property
    def _reminder(self) -> Path:
        return RUN_FOLDER / f"boot-flag-of-{self.table.id}"

    @property
    def is_flag_owed(self) -> bool:
        return not self.has_boot_flag and self._reminder.exists()

    def repairs(self, *, after_a_write: bool) -> list[LayerStep]:
        loses_flag = after_a_write and self.has_boot_flag and not self.hybrid_starts
        step = LayerStep(
            summary=f"the boot flag of the protective MBR of {self.table.disk} back on",
            command=(*SFDISK_WRITE, "--activate", self.table.disk, "1"),
            is_done=lambda: self.read(self.table).has_boot_flag,
            table_of=self.table.disk,
            reminder=self._reminder,
        )
        return [step] if loses_flag or self._reminder.exists() else []
