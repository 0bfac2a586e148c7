"""What the kernel says about a mount, with no driver asked."""

from functools import cache
from pathlib import Path

from volgrow.core.view import Usage
from volgrow.linux.filesystems import usage_of
from volgrow.linux.mountinfo import mount_points
from volgrow.platforms.host.record import RecordedMount


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def is_live(mount: RecordedMount | None, points: frozenset[str] | None = None) -> bool:
    if mount is None or mount.released or mount.boot_id != boot_id():
        return False
    return mount.invisible or mount.place.publish_path in (mount_points() if points is None else points)


def measure(mount: RecordedMount) -> Usage | None:
    """The figures that `df` shows for a live mount."""
    if mount.invisible or mount.access.is_block:
        return None
    return usage_of(Path(mount.place.publish_path))
