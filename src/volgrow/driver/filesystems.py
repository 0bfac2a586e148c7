"""The filesystems that the driver makes, recognises, measures and grows."""

import errno
import math
import os
import struct
from dataclasses import dataclass
from pathlib import Path

from volgrow.core.failures import Code
from volgrow.core.sizes import MIB, format_size
from volgrow.driver import ext4
from volgrow.driver.images import Image, LockedImage, Recipe, Work
from volgrow.driver.loop import LoopDevice
from volgrow.driver.space import require_room_for_metadata
from volgrow.linux.errors import CallFailed
from volgrow.linux.ext4 import Superblock
from volgrow.linux.files import opened
from volgrow.linux.filesystems import SMALLEST_BTRFS_BYTES, UNUSABLE_TAIL_BYTES, XfsGeometry, btrfs_devices
from volgrow.linux.mounts import Mount
from volgrow.linux.syscalls import KEEP_SIZE, PUNCH_HOLE, fallocate
from volgrow.linux.tools import run_tool

_LEAST_METADATA_BYTES = 4 * MIB
_BTRFS_DEVICE_SIZE_OFFSET = 0x100D1
_XFS_IN_PROGRESS_OFFSET = 126
_LONGEST_FORMAT_SECONDS = 600


@dataclass(frozen=True, slots=True)
class Filesystem:
    minimum_bytes: int
    magic_offset: int
    magic: bytes
    keeps_reservation: str  # the mount option that stops it punching holes of its own accord
    always: str = ""
    bytes_per_metadata_byte: int = 4096  # of the space that growth adds; several times what it really writes


FILESYSTEMS = {
    "ext4": Filesystem(16 * MIB, 0x438, b"\x53\xef", "noinit_itable"),
    # A copied image has its source's UUID.
    "xfs": Filesystem(300 * MIB, 0, b"XFSB", "nodiscard", always="nouuid", bytes_per_metadata_byte=1024),
    "btrfs": Filesystem(SMALLEST_BTRFS_BYTES, 0x10040, b"_BHRfS_M", "nodiscard"),
}


def identify(path: Path) -> str | None:
    """Which of our filesystems an image holds. Two signatures at once count as none."""
    with opened(path) as fd:
        found = [name for name, fs in FILESYSTEMS.items() if os.pread(fd, len(fs.magic), fs.magic_offset) == fs.magic]
    return found[0] if len(found) == 1 else None


def cut_short(image: Image) -> str | None:
    """Say so if the filesystem is larger than the image. Growth would fill what is lost with zeros, and hide it."""
    held = identify(image.path)
    with opened(image.path) as fd:
        if held == "xfs":
            needed = math.prod(struct.unpack(">IQ", os.pread(fd, 12, 4).ljust(12, b"\0")))  # block size and count
        elif held == "btrfs":
            needed = int.from_bytes(os.pread(fd, 8, _BTRFS_DEVICE_SIZE_OFFSET), "little")
        else:
            needed = Superblock.read(image.path).size_bytes if held else 0
    if needed <= (size := image.size_bytes()):
        return None
    return f"{image.path} is cut short: it has {format_size(size)} of its filesystem's {format_size(needed)}"


def require_whole(image: Image) -> None:
    if problem := cut_short(image):
        raise CallFailed(Code.INTERNAL, f"{problem}; restore it")


def is_blank(path: Path) -> bool:
    """Whether every byte is zero. A signature scan would take an application's raw data for nothing."""
    with opened(path) as fd:
        offset = 0
        while True:
            try:
                offset = os.lseek(fd, offset, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:  # only holes remain
                    return True
                raise
            data = os.pread(fd, MIB, offset)
            if data != bytes(len(data)):
                return False
            offset += len(data)


def make(name: str, path: Path, recipe: Recipe, lock_fd: int) -> None:
    options = ext4.mkfs_options(path.stat().st_size, recipe) if name == "ext4" else ["-q", "-f", "-K"]
    run_tool(f"mkfs.{name}", *options, path, lock_fd=lock_fd).require_success()


def repair_unfinished(image: LockedImage) -> None:
    """Deal with a tool that was cut short. This comes before any other use of a detached image."""
    match image.unfinished_work():
        # Either repair destroys data if the note is wrong, so it must fit the image.
        case Work.GROWTH if identify(image.path) != "ext4":
            raise image.damaged_note()
        case Work.FORMAT if image.recipe().filesystem:
            raise image.damaged_note()
        case Work.GROWTH:
            ext4.repair_interrupted_growth(image)
        case Work.FORMAT:
            if not _is_formatted(image):
                _erase_half_a_format(image)
            image.finish()


def _is_formatted(image: Image) -> bool:
    """mkfs outlives a killed driver, and signs its work last. Someone may have used the result since."""
    held = identify(image.path)
    with opened(image.path) as fd:
        return held is not None and not (held == "xfs" and any(os.pread(fd, 1, _XFS_IN_PROGRESS_OFFSET)))


def _erase_half_a_format(image: LockedImage) -> None:
    """It was blank before. Anything that was written long after the note is not from that mkfs."""
    written_after = image.path.stat().st_ctime - image.file("unfinished").lstat().st_mtime
    if written_after > _LONGEST_FORMAT_SECONDS and not is_blank(image.path):
        raise image.damaged_note()
    with opened(image.path, os.O_RDWR) as fd:
        fallocate(fd, KEEP_SIZE | PUNCH_HOLE, 0, image.size_bytes())


def require_room_to_grow(image: LockedImage, name: str, added_bytes: int) -> None:
    require_room_for_metadata(image, _LEAST_METADATA_BYTES + added_bytes // FILESYSTEMS[name].bytes_per_metadata_byte)


def _did_not_grow(filesystem_bytes: int, device_bytes: int) -> str:
    return f"the filesystem did not grow: it has {format_size(filesystem_bytes)} of {format_size(device_bytes)}"


def grow_detached(image: LockedImage) -> None:
    """Grow an ext4 that has just passed `ext4.check_before_growth`."""
    ext4.grow_detached(image)
    after = Superblock.read(image.path)
    if not after.fills(image.size_bytes()):
        raise CallFailed(Code.INTERNAL, _did_not_grow(after.size_bytes, image.size_bytes()))


def _mounted_bytes(device: LoopDevice, mount: Mount) -> int:
    """statvfs cannot tell, as it leaves out metadata."""
    if mount.fs_type == "ext4":
        return Superblock.read(device.path).size_bytes
    if mount.fs_type == "xfs":
        return XfsGeometry.read(mount.point).size_bytes
    return btrfs_devices(mount.point)[1][0].size_bytes


def shortfall(device: LoopDevice, mount: Mount) -> str | None:
    """Say so if a mounted filesystem does not fill its device."""
    size, device_bytes = _mounted_bytes(device, mount), device.size_bytes()
    if mount.fs_type == "ext4":
        fills = Superblock.read(device.path).fills(device_bytes)
    else:
        fills = device_bytes - size < UNUSABLE_TAIL_BYTES
    return None if fills else _did_not_grow(size, device_bytes)


def grow_mounted(image: LockedImage, device: LoopDevice, mount: Mount) -> None:
    if mount.fs_type == "ext4":
        ext4.require_fresh_groups(device.path)
    if not shortfall(device, mount):
        return
    if mount.options.read_only:
        message = "cannot grow on a requested read-only file system; mount the volume read-write once"
        raise CallFailed(Code.FAILED_PRECONDITION, message)
    require_room_to_grow(image, mount.fs_type, device.size_bytes() - _mounted_bytes(device, mount))
    if mount.fs_type == "ext4":
        result = run_tool("resize2fs", device.path, lock_fd=image.lock_fd)
        ext4.explain_refusal(image, device.path, result)
    elif mount.fs_type == "xfs":
        result = run_tool("xfs_growfs", "-d", mount.point, lock_fd=image.lock_fd)
    else:
        result = run_tool("btrfs", "filesystem", "resize", "max", mount.point, lock_fd=image.lock_fd)
    # The size decides, not the exit status: xfs_growfs can fail at a later step after it has grown.
    if problem := shortfall(device, mount):
        raise CallFailed(Code.INTERNAL, f"{problem} ({result})")
