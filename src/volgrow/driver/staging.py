"""Putting an image on a loop device and mounting it for the first time on this node."""

import logging
from pathlib import Path

from volgrow.core.failures import Code
from volgrow.core.sizes import format_exact
from volgrow.driver import ext4, filesystems, loop
from volgrow.driver.images import LockedImage, Work
from volgrow.driver.loop import LoopDevice
from volgrow.driver.requests import Use
from volgrow.linux import mounts
from volgrow.linux.errors import CallFailed
from volgrow.linux.mounts import Mount, Options
from volgrow.linux.tools import find_tool

RAW_NODE = "volgrow-device"  # a raw volume is staged as this file in the staging folder

log = logging.getLogger(__name__)


def stage(image: LockedImage, point: Path, use: Use, default_fs: str) -> None:
    point.mkdir(parents=True, exist_ok=True)
    detached = not loop.is_attached(image)
    if detached:
        filesystems.repair_unfinished(image)
    elif image.unfinished_work():
        raise CallFailed(Code.FAILED_PRECONDITION, f"{image.path} needs repair; detach it from its loop device")
    if use.is_raw:
        _stage_raw(image, point / RAW_NODE)
        return
    if detached and not use.mount_flags.read_only:
        _prepare(image, use.fs_type or image.recipe().filesystem or default_fs)
    _stage_filesystem(image, point, use)


def mount_of(device: LoopDevice, point: Path) -> Mount | None:
    """The device's mount at a path that is about to be used. Anything else that is mounted there is refused."""
    mount = mounts.mount_at(point)
    if mount and mount.loop_name != device.name:
        raise CallFailed(Code.ALREADY_EXISTS, f"something else is already mounted at {point}")
    return mount


def _require_same_use(device: LoopDevice, *, is_raw: bool) -> None:
    for mount in mounts.mounts_of(device.name):
        if mount.is_raw != is_raw:
            way = "a raw device" if mount.is_raw else "a filesystem"
            raise CallFailed(Code.FAILED_PRECONDITION, f"the volume is in use as {way} at {mount.point}")


def _stage_raw(image: LockedImage, node: Path) -> None:
    with loop.attached(image) as device:
        _require_same_use(device, is_raw=True)
        staged = mount_of(device, node)
        device.refresh(image)
        # First, so that no kill leaves a bound file whose device number can pass to another volume.
        device.keep_attached()
        if not staged:
            node.touch(0o600)
            mounts.bind(device.path, node)


def _prepare(image: LockedImage, fs_type: str) -> None:
    """Format a blank image, or grow an ext4 now, which takes no special capability and works on any kernel."""
    held = filesystems.identify(image.path)
    if held is None and filesystems.is_blank(image.path):
        minimum = filesystems.FILESYSTEMS[fs_type].minimum_bytes
        if image.size_bytes() < minimum:
            raise CallFailed(Code.FAILED_PRECONDITION, f"{fs_type} needs a volume of at least {format_exact(minimum)}")
        image.begin(Work.FORMAT)
        filesystems.make(fs_type, image.path, image.recipe(), image.lock_fd)
        image.finish()
    elif held == "ext4" and not ext4.Superblock.read(image.path).fills(image.size_bytes()):
        try:
            find_tool("resize2fs")
        except CallFailed:
            return  # the attempt after mounting reports it
        ext4.check_before_growth(image)
        filesystems.grow_detached(image)


def _stage_filesystem(image: LockedImage, point: Path, use: Use) -> None:
    held = filesystems.identify(image.path)
    if held is None:
        message = f"volume {image.id} holds no ext4, XFS or btrfs, and only a blank, writable volume is ever formatted"
        raise CallFailed(Code.FAILED_PRECONDITION, message)
    if use.fs_type not in (None, held):
        raise CallFailed(Code.FAILED_PRECONDITION, f"volume {image.id} holds {held}, not {use.fs_type}")
    with loop.attached(image) as device:
        _require_same_use(device, is_raw=False)
        device.refresh(image)
        staged = mount_of(device, point)
        if staged and staged.options.read_only != use.mount_flags.read_only:
            state = "read-only" if staged.options.read_only else "writable"
            raise CallFailed(Code.ALREADY_EXISTS, f"volume {image.id} is already staged {state} at {point}")
        if not staged:
            filesystem = filesystems.FILESYSTEMS[held]
            ours = Options.parse([filesystem.always, "" if image.recipe().thin else filesystem.keeps_reservation])
            options = Options(use.mount_flags.flags, ours.for_filesystem + use.mount_flags.for_filesystem)
            mounts.mount_filesystem(device.path, point, held, options)
            staged = mounts.mount_at(point)
        if staged and not staged.options.read_only:
            try:
                filesystems.grow_mounted(image, device, staged)
            except CallFailed as error:
                # The data is worth more than the new space. NodeExpandVolume and the condition still report it.
                log.warning("volume %s is mounted at its old size: %s", image.id, error)
