"""Binding a staged volume at the path where it is used."""

from pathlib import Path

from volgrow.core.failures import Code
from volgrow.driver.images import LockedImage
from volgrow.driver.loop import LoopDevice
from volgrow.driver.mount_notes import MountNote
from volgrow.driver.requests import Use
from volgrow.driver.staging import RAW_NODE, mount_of, mounts_at, require_kind
from volgrow.linux import mounts
from volgrow.linux.errors import CallFailed
from volgrow.linux.mounts import Options


def publish(
    image: LockedImage, device: LoopDevice | None, staging: str, point: Path, use: Use, *, read_only: bool
) -> None:
    read_only = read_only or use.reader_only or use.mount_flags.read_only
    options = Options(use.mount_flags.flags | Options.parse(["ro"] * read_only).flags, use.mount_flags.for_filesystem)
    note, published = MountNote(image, point), device and mount_of(device, point)
    if published:
        require_kind(image, published, use, Code.ALREADY_EXISTS)
    staged = next(iter(mounts_at(device, staging)), None)
    if device is None or staged is None:
        raise CallFailed(Code.FAILED_PRECONDITION, f"volume {image.id} is not staged at {staging}; stage it first")
    require_kind(image, staged, use, Code.FAILED_PRECONDITION)
    if published:
        note.require_repeat(published, options, always_read_only=staged.options.read_only)
    if use.is_raw:
        _protect_raw(device, point, read_only=read_only)
    if not published:
        (point.parent if use.is_raw else point).mkdir(parents=True, exist_ok=True)
        if use.is_raw:
            point.touch(0o600)
        note.write(options)
        mounts.bind(staged.point, point)
    # Also on a repeat, since a kill may have come between the two steps.
    if bound := mounts.mount_at(point):
        mounts.restrict(bound, options)


def _protect_raw(device: LoopDevice, point: Path, *, read_only: bool) -> None:
    """A read-only mount does not stop writes to a device file, so the whole device is switched."""
    for other in mounts.mounts_of(device.name):
        if other.point != point and other.point.name != RAW_NODE and other.options.read_only != read_only:
            message = f"a raw volume cannot be read-only and writable at once, and it is in use at {other.point}"
            raise CallFailed(Code.FAILED_PRECONDITION, message)
    device.set_read_only(read_only=read_only)
