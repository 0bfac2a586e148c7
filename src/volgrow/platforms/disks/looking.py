"""Views of mounts, read from the machine."""

from dataclasses import replace
from datetime import UTC, datetime

from volgrow.core.view import User
from volgrow.linux.filesystems import usage_of
from volgrow.platforms.disks.advice import UNREAD
from volgrow.platforms.disks.causes import RULEBOOK
from volgrow.platforms.disks.layers.blank import blank_disks
from volgrow.platforms.disks.layers.disk import disks_under
from volgrow.platforms.disks.mounts import DiskMount, missing_mount, mount_holding, mount_under
from volgrow.platforms.disks.owners import owner_of
from volgrow.platforms.disks.reading import read_stack
from volgrow.platforms.disks.view import DiskView


def look_at_path(path: str, state_dir: str | None, *, thorough: bool, is_rescanned: bool = False) -> DiskView:
    mount = mount_holding(path)
    view = look(mount, state_dir, thorough=thorough, is_rescanned=is_rescanned)
    return replace(view, unmounted=missing_mount(path, mount))


def look(mount: DiskMount, state_dir: str | None, *, thorough: bool, is_rescanned: bool = False) -> DiskView:
    under = mount_under(mount)
    stack = read_stack(under, thorough=thorough, is_rescanned=is_rescanned)
    unread = [layer.fault for layer in stack.walk() if layer.fault and layer.fault.cause in UNREAD]
    return DiskView(
        rulebook=RULEBOOK,
        name=str(mount.point),
        namespace=None,
        now=datetime.now(UTC),
        requested_bytes=None,
        volume_bytes=sum(disks_under(stack).values()) or None,
        capacity_bytes=None if stack.fault in unread else stack.size_bytes or None,
        usage=usage_of(under.point),
        users=(User(str(mount.point), read_only=mount.read_only),),
        unseen=tuple(dict.fromkeys(fault.detail for fault in unread)),
        mount=mount,
        stack=stack,
        owner=owner_of(under, state_dir),
        blank_disks=blank_disks(stack) if thorough else (),
    )
