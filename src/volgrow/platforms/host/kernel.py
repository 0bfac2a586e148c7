"""What the kernel says about a mount, with no driver asked."""

import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from volgrow.core.view import Usage
from volgrow.linux.ext4 import Superblock
from volgrow.linux.filesystems import XfsGeometry, usage_of
from volgrow.linux.holders import mounts_anywhere
from volgrow.linux.mountinfo import mountinfo
from volgrow.platforms.host.record import RecordedMount


@dataclass(frozen=True, slots=True)
class MountEntry:
    point: str
    number: str  # major:minor
    root: str  # the folder of the filesystem that is mounted here
    source: str
    read_only: bool
    fs_type: str

    @classmethod
    def parse(cls, fields: list[str]) -> "MountEntry":
        fs_type, source, shared_options = fields[fields.index("-", 6) + 1 :][:3]
        read_only = any(options.split(",")[0] == "ro" for options in (fields[5], shared_options))
        return cls(fields[4], fields[2], fields[3], source, read_only, fs_type)

    @property
    def device(self) -> str:
        """Empty for any other source, which may hold a password."""
        return self.source if self.source.startswith("/dev/") else ""

    def shows_part_of(self, other: "MountEntry") -> bool:
        is_same_filesystem = (self.number, self.source) == (other.number, other.source)
        return is_same_filesystem and Path(self.root).is_relative_to(other.root)


MountTable = Mapping[str, list[MountEntry]]  # by mount point, the topmost last


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def mount_table() -> MountTable:
    table = defaultdict(list)
    for entry in map(MountEntry.parse, mountinfo()):
        table[entry.point].append(entry)
    return dict(table)


def _stack(mount: RecordedMount, table: MountTable | None) -> list[MountEntry]:
    """The recorded mount and whatever lies on top of it. Empty if it is not there."""
    entries = (mount_table() if table is None else table).get(mount.place.publish_path, [])
    own = [at for at, entry in enumerate(entries) if mount.device in ("", entry.device)]
    return entries[own[-1] :] if own else []


def is_live(mount: RecordedMount | None, table: MountTable | None = None) -> bool:
    if mount is None or mount.released or mount.boot_id != boot_id():
        return False
    return mount.invisible or bool(_stack(mount, table))


def is_covered(mount: RecordedMount, table: MountTable | None = None) -> bool:
    return len(_stack(mount, table)) > 1


def entry_of(mount: RecordedMount, table: MountTable | None = None) -> MountEntry | None:
    return next(iter(_stack(mount, table)), None)


def still_mounted(former: MountEntry) -> str:
    """In words, where what was mounted there can still be reached. Empty if nowhere."""
    return mounts_anywhere(lambda fields: MountEntry.parse(fields).shows_part_of(former))


def measure(mount: RecordedMount, table: MountTable | None = None) -> Usage | None:
    """The figures that `df` shows for a live mount."""
    if mount.invisible or mount.access.is_block or is_covered(mount, table):
        return None
    return usage_of(Path(mount.place.publish_path))


def exact_filesystem_bytes(mount: RecordedMount) -> int | None:
    """With the metadata that `df` leaves out. None for a folder of something larger, or another type of filesystem."""
    entry = entry_of(mount)
    if entry is None or entry.root != "/" or not entry.device or is_covered(mount):
        return None
    with suppress(OSError):
        if entry.fs_type == "xfs":
            return XfsGeometry.read(Path(entry.point)).size_bytes
        if entry.fs_type in ("ext3", "ext4"):
            return Superblock.read(Path(entry.device)).size_bytes
    return None


def raw_device_bytes(mount: RecordedMount) -> int | None:
    path = Path(mount.place.publish_path)
    with suppress(OSError):
        if mount.access.is_block and path.is_block_device():
            with path.open("rb", buffering=0) as device:
                return device.seek(0, os.SEEK_END)
    return None
