"""Putting an image on a loop device and mounting it for the first time on this node."""

import logging
from pathlib import Path

from volgrow.core.failures import Code
from volgrow.core.sizes import format_exact
from volgrow.driver import ext4, filesystems, loop
from volgrow.driver.images import LockedImage, Work
from volgrow.driver.loop import LoopDevice
from volgrow.driver.mount_notes import MountNote
from volgrow.driver.requests import Use, real_path
from volgrow.linux import mounts
from volgrow.linux.errors import CallFailed
from volgrow.linux.ext4 import Superblock
from volgrow.linux.mounts import Mount, Options

RAW_NODE = "volgrow-device"  # a raw volume is staged as this file in the staging folder

log = logging.getLogger(__name__)


def stage(image: LockedImage, point: Path, use: Use, default_fs: str) -> None:
    point.mkdir(parents=True, exist_ok=True)
    with loop.device_of(image) as device:
        for staged in mounts_at(device, str(point)):
            require_kind(image, staged, use, Code.ALREADY_EXISTS)
    detached = not loop.is_attached(image)
    if detached:
        filesystems.repair_unfinished(image)
    elif image.unfinished_work():
        raise CallFailed(Code.FAILED_PRECONDITION, f"{image.path} needs repair; detach it from its loop device")
    if use.is_raw:
        _stage_raw(image, point / RAW_NODE)
        return
    may_grow = True
    if detached and not use.mount_flags.read_only:
        _format_if_blank(image, use.fs_type or image.recipe().filesystem or default_fs)
        may_grow = _grow_ext4(image)
    _stage_filesystem(image, point, use, may_grow=may_grow)


def mounts_at(device: LoopDevice | None, *paths: str) -> list[Mount]:
    """The device's mounts at these staging or publish paths, in their order."""
    own = {mount.point: mount for mount in mounts.uncovered_mounts_of(device.name)} if device else {}
    points = [real_path(path) for path in paths if path.startswith("/")]
    return [own[place] for point in points for place in (point, point / RAW_NODE) if place in own]


def require_kind(image: LockedImage, mount: Mount, use: Use, code: Code) -> None:
    if mount.is_raw != use.is_raw or use.fs_type not in (None, mount.fs_type):
        present = "a raw device" if mount.is_raw else mount.fs_type
        wanted = "a raw device" if use.is_raw else use.fs_type or "a filesystem"
        raise CallFailed(code, f"volume {image.id} is mounted at {mount.point} as {present}, not as {wanted}")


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


def _format_if_blank(image: LockedImage, fs_type: str) -> None:
    if filesystems.identify(image.path) is None and filesystems.is_blank(image.path):
        minimum = filesystems.FILESYSTEMS[fs_type].minimum_bytes
        if image.size_bytes() < minimum:
            raise CallFailed(Code.FAILED_PRECONDITION, f"{fs_type} needs a volume of at least {format_exact(minimum)}")
        image.begin(Work.FORMAT)
        try:
            filesystems.make(fs_type, image.path, image.recipe(), image.lock_fd)
        except CallFailed:
            filesystems.repair_unfinished(image)  # now, while nothing but mkfs can have written to it
            raise
        image.finish()


def _grow_ext4(image: LockedImage) -> bool:
    """Before the mount, which takes no special capability and works on any kernel. Returns False if that failed."""
    if filesystems.identify(image.path) != "ext4" or Superblock.read(image.path).fills(image.size_bytes()):
        return True
    try:
        # First, since it also replays the journal of a growth that a power cut ended, which a mount does badly.
        ext4.check_before_growth(image)
        added_bytes = image.size_bytes() - Superblock.read(image.path).size_bytes
        filesystems.require_room_to_grow(image, "ext4", added_bytes)
        filesystems.grow_detached(image)
    except (CallFailed, OSError) as error:
        filesystems.repair_unfinished(image)
        _warn_of_old_size(image, error)
        return False
    return True


def _warn_of_old_size(image: LockedImage, error: Exception) -> None:
    """The data is worth more than the new space. NodeExpandVolume and the condition still report it."""
    log.warning("volume %s is mounted at its old size: %s", image.id, error)


def _stage_filesystem(image: LockedImage, point: Path, use: Use, *, may_grow: bool) -> None:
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
        if staged:
            MountNote(image, point).require_repeat(staged, use.mount_flags)
        else:
            MountNote(image, point).write(use.mount_flags)
            filesystem = filesystems.FILESYSTEMS[held]
            ours = Options.parse([filesystem.always, "" if image.recipe().thin else filesystem.keeps_reservation])
            options = Options(use.mount_flags.flags, ours.for_filesystem + use.mount_flags.for_filesystem)
            mounts.mount_filesystem(device.path, point, held, options)
            staged = mounts.mount_at(point)
        if may_grow and staged and not staged.options.read_only:
            try:
                filesystems.grow_mounted(image, device, staged)
            except CallFailed as error:
                _warn_of_old_size(image, error)
