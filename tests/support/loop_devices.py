"""Finds and detaches the loop devices that tests made. No namespace holds those, so they would outlive a run."""

import contextlib
import fcntl
import os
import struct
from pathlib import Path

_LOOP_CLR_FD = 0x4C01
_LOOP_GET_STATUS64 = 0x4C05


def loop_devices_under(folder):
    """The devices whose backing file is, or was, under this folder."""
    return [Path("/dev", block.name) for block in Path("/sys/block").glob("loop*") if _is_under(block.name, folder)]


def detach_loop_devices(folder):
    """Detach those devices, and any stacked on them. One that is still mounted goes when it is unmounted."""
    for device in loop_devices_under(folder):
        with contextlib.suppress(OSError), device.open("rb") as handle:
            # Asked again while open: the number may have passed to someone else since the listing.
            if _is_under(device.name, folder):
                _detach_stacked_on(device)
                fcntl.ioctl(handle, _LOOP_CLR_FD)


def _detach_stacked_on(lower):
    """The kubelet holds a raw block volume open through a second loop device, which has no file of its own."""
    for block in Path("/sys/block").glob("loop*"):
        backing_file = _backing_file(block.name)
        if backing_file and not Path(backing_file).is_file():
            with contextlib.suppress(OSError), Path("/dev", block.name).open("rb") as handle:
                _, _, backing_device = struct.unpack_from("QQQ", fcntl.ioctl(handle, _LOOP_GET_STATUS64, bytes(232)))
                if backing_device == lower.stat().st_rdev:
                    fcntl.ioctl(handle, _LOOP_CLR_FD)


def _backing_file(device_name):
    try:
        return os.fsdecode(Path("/sys/block", device_name, "loop/backing_file").read_bytes()).removesuffix("\n")
    except OSError:
        return ""


def _is_under(device_name, folder):
    backing_file = _backing_file(device_name)
    # Once its mount namespace is gone, the kernel shows a path from the root of the file's own filesystem.
    folder = Path(folder).resolve()
    mount = next(path for path in (folder, *folder.parents) if path.is_mount())
    return backing_file.startswith(f"{folder}/") or (
        mount != folder and backing_file.startswith(f"/{folder.relative_to(mount)}/")
    )
