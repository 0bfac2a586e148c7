"""Loop devices. An image is on at most one, which is made for it and removed afterwards."""

import errno
import fcntl
import os
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from volgrow.core.failures import Code
from volgrow.driver.images import Image, LockedImage
from volgrow.linux.errors import CallFailed
from volgrow.linux.files import opened
from volgrow.linux.locks import lock_byte
from volgrow.linux.loop_devices import DELETED, STATUS, SYSFS, backing_file, device_file, devices_on, is_on, possibly_on

_CLEAR, _SET_STATUS, _SET_CAPACITY, _CONFIGURE = 0x4C01, 0x4C04, 0x4C07, 0x4C0A
_CONTROL_ADD, _CONTROL_REMOVE = 0x4C80, 0x4C81
_SET_READ_ONLY = 0x125D
_AUTOCLEAR = 4
_CONFIG = struct.Struct(f"=II{STATUS.size}s64x")  # loop_config: the file, the sector size and the status
_CONTROL = Path("/dev/loop-control")
_ATTACH_TRIES = 20
_DETACH_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class LoopDevice:
    """An open device. While it is open, its number cannot pass to another image."""

    name: str
    fd: int

    @property
    def path(self) -> Path:
        return Path("/dev", self.name)

    def size_bytes(self) -> int:
        return os.lseek(self.fd, 0, os.SEEK_END)

    def refresh(self, image: Image) -> None:
        """Make the kernel see the image's new size. The grow tools would succeed without it, and do nothing."""
        wanted = image.size_bytes() // 512 * 512
        if self.size_bytes() < wanted:
            fcntl.ioctl(self.fd, _SET_CAPACITY, 0)
        if self.size_bytes() < wanted:
            raise CallFailed(Code.INTERNAL, f"{self.path} did not take the new size of {image.path}")

    def keep_attached(self) -> None:
        """For raw use, where no mounted filesystem holds the device open."""
        fcntl.ioctl(self.fd, _SET_STATUS, STATUS.pack(0, 0, 0))

    def set_read_only(self, *, read_only: bool) -> None:
        fcntl.ioctl(self.fd, _SET_READ_ONLY, struct.pack("i", read_only))

    def detach_on_close(self) -> None:
        fcntl.ioctl(self.fd, _CLEAR, 0)


def _is_on(image: Image, name: str, fd: int) -> bool:
    if not image.exists():  # deleted by hand while in use
        return backing_file(name) == Path(f"{image.path}{DELETED}")
    return is_on(image.path, fd)


def _open_device_of(image: Image) -> LoopDevice | None:
    for name in possibly_on(image.path):
        with suppress(OSError), opened(device_file(name)) as fd:  # it may be going away
            if _is_on(image, name, fd):
                return LoopDevice(name, os.dup(fd))
    return None


def is_attached(image: Image) -> bool:
    """Needs no privilege: our devices hold a lock on their image, and sysfs shows those set up by hand."""
    with opened(image.path) as fd:
        if lock_byte(fd, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, 0) != fcntl.F_UNLCK:
            return True
    return bool(devices_on(image.path))


def is_free(name: str) -> bool:
    return backing_file(name) is None


def _left_without_discard() -> list[str]:
    """Devices that we made and could not remove, because someone else's unmount detached them."""
    names = []
    for queue in SYSFS.glob("loop*/queue"):
        with suppress(OSError):
            allowed, possible = (int((queue / f"discard_max_{kind}").read_text()) for kind in ("bytes", "hw_bytes"))
            if possible and not allowed and is_free(queue.parent.name):
                names.append(queue.parent.name)
    return names


def _attach(image: LockedImage) -> LoopDevice:
    # Not just any free device: the kernel would keep discard switched off for its next user.
    spare = [] if image.recipe().thin else _left_without_discard()
    with opened(_CONTROL, os.O_RDWR) as control, opened(image.path, os.O_RDWR) as file:
        lock_byte(file, fcntl.F_OFD_SETLK, fcntl.F_WRLCK, 0)
        config = _CONFIG.pack(file, 512, STATUS.pack(0, 0, _AUTOCLEAR))
        for _ in range(len(spare) + _ATTACH_TRIES):
            name = spare.pop() if spare else f"loop{fcntl.ioctl(control, _CONTROL_ADD, -1)}"
            try:
                with opened(device_file(name), os.O_RDWR) as fd:
                    fcntl.ioctl(fd, _CONFIGURE, config)
                    return LoopDevice(name, os.dup(fd))
            except OSError as error:
                if error.errno not in (errno.EBUSY, errno.ENXIO, errno.ENOENT):  # another program got there first
                    raise
    raise CallFailed(Code.UNAVAILABLE, "other programs took every new loop device; try again")


def _close(device: LoopDevice) -> None:
    """Close a device, and remove it if that detached it. The kernel refuses to remove one that is in use."""
    os.close(device.fd)
    if is_free(device.name):
        with suppress(OSError), opened(_CONTROL, os.O_RDWR) as control:
            fcntl.ioctl(control, _CONTROL_REMOVE, int(device.name.removeprefix("loop")))


@contextmanager
def device_of(image: Image) -> Iterator[LoopDevice | None]:
    device = _open_device_of(image)
    try:
        yield device
    finally:
        if device:
            _close(device)


@contextmanager
def attached(image: LockedImage) -> Iterator[LoopDevice]:
    """The image's device, made if need be. Unless it gets mounted or kept, it goes when we do, even by a kill."""
    device = _open_device_of(image) or _attach(image)
    try:
        if not image.recipe().thin:
            # A discard punches a hole in the image. Where /sys is read-only, the holes are reported instead.
            with suppress(OSError):
                (SYSFS / device.name / "queue/discard_max_bytes").write_text("0")
        yield device
    finally:
        _close(device)


def wait_until_detached(image: Image) -> None:
    """udev may hold the device for a moment. A mount in another namespace may hold it for good."""
    deadline = time.monotonic() + _DETACH_SECONDS
    while image.exists() and is_attached(image) and time.monotonic() < deadline:
        time.sleep(0.01)
