"""Measuring a mounted filesystem. statvfs leaves out metadata, so XFS and btrfs are asked for their own sizes."""

import errno
import os
import struct
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from volgrow.core.sizes import MIB
from volgrow.core.view import Usage
from volgrow.linux.files import opened

UNUSABLE_TAIL_BYTES = MIB  # XFS drops a last group of under 64 blocks, and btrfs part of a sector
SMALLEST_BTRFS_BYTES = 256 * MIB  # mkfs would make a smaller one, but the kernel refuses to resize to less
_XFS_GEOMETRY, _BTRFS_INFO, _BTRFS_DEVICE_INFO = 0x80705864, 0x8400941F, 0xD000941E


def ioctl(fd: int, request: int, argument: Any) -> Any:
    import fcntl  # Windows has none, and reads a pasted lsblk into the same layers

    return fcntl.ioctl(fd, request, argument)


@dataclass(frozen=True, slots=True)
class XfsGeometry:
    block_bytes: int
    size_bytes: int
    group_bytes: int

    @classmethod
    def read(cls, point: Path) -> "XfsGeometry":
        with opened(point) as fd:
            answer = ioctl(fd, _XFS_GEOMETRY, bytes(112))
        block_bytes, group_blocks, blocks = struct.unpack_from("=I4xI20xQ", answer)
        return cls(block_bytes, blocks * block_bytes, group_blocks * block_bytes)


@dataclass(frozen=True, slots=True)
class BtrfsDevice:
    devid: int
    size_bytes: int
    path: str  # as it was named at mounting; empty if it is missing


def btrfs_devices(point: Path) -> tuple[str, list[BtrfsDevice]]:
    """The filesystem's UUID, and its devices."""
    devices = []
    with opened(point) as fd:
        last_devid, fsid = struct.unpack_from("=Q8x16s", ioctl(fd, _BTRFS_INFO, bytes(1024)))
        for devid in range(1, last_devid + 1):
            answer = bytearray(struct.pack("=Q4088x", devid))
            try:
                ioctl(fd, _BTRFS_DEVICE_INFO, answer)
            except OSError as error:
                if error.errno == errno.ENODEV:  # a device that was removed leaves its number unused
                    continue
                raise
            size_bytes, path = struct.unpack("=32xQ3032x1024s", answer)
            devices.append(BtrfsDevice(devid, size_bytes, os.fsdecode(path.partition(b"\0")[0])))
    return str(uuid.UUID(bytes=fsid)), devices


def usage_of(point: Path) -> Usage | None:
    """The figures that `df` shows."""
    try:
        found = os.statvfs(point)
    except OSError:
        return None
    return Usage(
        filesystem_bytes=found.f_blocks * found.f_frsize,
        used_bytes=(found.f_blocks - found.f_bfree) * found.f_frsize,
        available_bytes=found.f_bavail * found.f_frsize,
        sampled_at=datetime.now(UTC),
        inodes=found.f_files or None,
        inodes_free=found.f_ffree if found.f_files else None,
    )
