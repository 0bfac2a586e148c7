"""Which loop devices a file is on. A file is known by its device and inode, since it may have many paths."""

import fcntl
import os
import stat
import struct
from contextlib import suppress
from pathlib import Path

SYSFS = Path("/sys/block")
STATUS = struct.Struct("=QQ36xI176x")  # loop_info64: the file's device and inode, and the flags
DELETED = " (deleted)"
_GET_STATUS = 0x4C05


def backing_file(name: str) -> Path | None:
    try:
        return Path(os.fsdecode((SYSFS / name / "loop/backing_file").read_bytes().removesuffix(b"\n")))
    except OSError:
        return None


def device_file(name: str) -> Path:
    """A container's private /dev does not get new ones by itself."""
    path = Path("/dev", name)
    if not path.exists():
        major, minor = map(int, (SYSFS / name / "dev").read_text().split(":"))
        with suppress(FileExistsError):
            os.mknod(path, stat.S_IFBLK | 0o600, os.makedev(major, minor))
    return path


def _same_file(first: Path, second: Path) -> bool | None:
    try:
        return first.samefile(second)
    except OSError:
        return None


def possibly_on(file: Path) -> list[str]:
    """All devices but those plainly on another file, which are left unopened: that would delay their detachment.

    A path from another mount namespace may lead nowhere here, or to another file of the same name.
    """
    paths = ((device.name, backing_file(device.name)) for device in SYSFS.glob("loop*"))
    return [
        name
        for name, path in paths
        if path and (path.name.removesuffix(DELETED) == file.name or _same_file(path, file) is not False)
    ]


def is_on(file: Path, device_fd: int) -> bool:
    found = file.stat()
    return STATUS.unpack(fcntl.ioctl(device_fd, _GET_STATUS, bytes(STATUS.size)))[:2] == (found.st_dev, found.st_ino)


def devices_on(file: Path) -> list[str]:
    """Without root, only those whose path leads to the file from this mount namespace."""

    def holds_it(name: str) -> bool:
        try:
            with device_file(name).open("rb", buffering=0) as device:
                return is_on(file, device.fileno())
        except OSError:
            path = backing_file(name)
            return bool(path and _same_file(path, file))

    return list(filter(holds_it, possibly_on(file)))
