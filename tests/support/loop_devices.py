"""Finds and detaches the loop devices that tests made. No namespace holds those, so they would outlive a run."""

import contextlib
import fcntl
import os
from pathlib import Path

_LOOP_CLR_FD = 0x4C01


def loop_devices_under(folder):
    """The devices whose backing file is, or was, under this folder."""
    return [Path("/dev", block.name) for block in Path("/sys/block").glob("loop*") if _is_under(block.name, folder)]


def detach_loop_devices(folder):
    """Detach those devices. One that is still mounted goes when it is unmounted."""
    for device in loop_devices_under(folder):
        with contextlib.suppress(OSError), device.open("rb") as handle:
            # Asked again while open: the number may have passed to someone else since the listing.
            if _is_under(device.name, folder):
                fcntl.ioctl(handle, _LOOP_CLR_FD)


def _is_under(device_name, folder):
    try:
        backing_file = os.fsdecode(Path("/sys/block", device_name, "loop/backing_file").read_bytes())
    except OSError:
        return False
    # Once its mount namespace is gone, the kernel shows a path from the root of the file's own filesystem.
    folder = Path(folder).resolve()
    mount = next(path for path in (folder, *folder.parents) if path.is_mount())
    return backing_file.startswith(f"{folder}/") or (
        mount != folder and backing_file.startswith(f"/{folder.relative_to(mount)}/")
    )
