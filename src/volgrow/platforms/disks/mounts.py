"""From a path to the mount that holds it, and the list of mounts that are on disks."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from volgrow.core.errors import CannotLook, NotFound, VolgrowError
from volgrow.linux.mountinfo import fstab_points, mount_points, mountinfo

_IMAGE_TYPES = ("squashfs", "erofs", "iso9660", "udf")
_SYSROOT = Path("/sysroot")


@dataclass(frozen=True, slots=True, kw_only=True)
class DiskMount:
    id: str = ""
    point: Path
    fs_type: str
    device_number: str = ""  # MAJOR:MINOR, where a major of 0 stands for no block device
    source: str = ""
    is_whole: bool = True  # and not a bind mount of one folder, or a subvolume
    read_only: bool = False
    upper: str = ""  # the folder that takes an overlay's writes

    @property
    def is_on_disk(self) -> bool:
        return self.fs_type == "btrfs" or not self.device_number.startswith("0:")


def all_mounts() -> list[DiskMount]:
    return [_parse(fields) for fields in mountinfo()]


def _parse(fields: list[str]) -> DiskMount:
    fs_type, source, shared_options = fields[fields.index("-", 6) + 1 :][:3]
    return DiskMount(
        id=fields[0],
        point=Path(fields[4]),
        fs_type=fs_type,
        device_number=fields[2],
        source=source,
        is_whole=fields[3] == "/",
        read_only="ro" in (fields[5].split(",")[0], shared_options.split(",")[0]),
        upper="".join(re.findall(r",upperdir=([^,]*)", shared_options)) if fs_type == "overlay" else "",
    )


def _mount_id(path: str | Path) -> str:
    """The kernel's own answer, which allows for links and for mounts that hide others."""
    fd = os.open(path, os.O_PATH)
    try:
        return str(re.findall(r"mnt_id:\s*(\d+)", Path(f"/proc/self/fdinfo/{fd}").read_text())[0])
    finally:
        os.close(fd)


def mount_holding(path: str) -> DiskMount:
    try:
        mount_id = _mount_id(path)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise NotFound(f"{path} does not exist; `volgrow status --mounts` lists what is mounted") from error
    except (OSError, ValueError) as error:
        raise CannotLook(f"cannot look at {path}: {getattr(error, 'strerror', error)}") from error
    if os.path.realpath(path).startswith("/dev/") and Path(path).is_block_device():
        raise NotFound(f"{path} is a device; give the path where it is mounted, from `volgrow status --mounts`")
    found = next((mount for mount in all_mounts() if mount.id == mount_id), None)
    if found is None:
        raise CannotLook(f"the mount that holds {path} is outside this root; run volgrow outside the chroot")
    return found


def is_point_of(path: str, mount: DiskMount) -> bool:
    return Path(path).resolve() == mount.point


def missing_mount(path: str, mount: DiskMount) -> str | None:
    """The point in /etc/fstab that would hold the path in place of `mount`, if it were mounted."""
    if is_point_of(path, mount):
        return None
    real, mounted = Path(path).resolve(), mount_points()
    # A mounted one is not resolved, as its server may not answer.
    points = (Path(os.path.realpath(point)) for point in fstab_points() if os.path.normpath(point) not in mounted)
    return next((str(each) for each in points if real.is_relative_to(each) and mount.point in each.parents), None)


def is_reachable(mount: DiskMount) -> bool:
    try:
        return _mount_id(mount.point) == mount.id
    except PermissionError:
        return True
    except OSError:
        return False


def disk_mounts() -> list[DiskMount]:
    """One mount of each filesystem that is on a disk: a whole and writable one, with a short path, if there is one."""
    real = [mount for mount in all_mounts() if mount.is_on_disk and mount.fs_type not in _IMAGE_TYPES]
    chosen: dict[str, DiskMount] = {}
    for mount in sorted(real, key=lambda mount: (mount.read_only, not mount.is_whole, len(mount.point.parts))):
        if mount.device_number not in chosen and is_reachable(mount):
            chosen[mount.device_number] = mount
    return sorted(chosen.values(), key=lambda mount: mount.point)


def mounts_of(mount: DiskMount) -> list[DiskMount]:
    """Every mount of the same filesystem, in the kernel's order."""
    return [each for each in all_mounts() if each.device_number == mount.device_number]


def writable_point(mount: DiskMount) -> Path | None:
    """A folder through which its filesystem can be changed, as /var is where / is read-only."""
    if not mount.read_only:
        return mount.point
    usable = (each.point for each in mounts_of(mount) if not each.read_only and is_reachable(each))
    return next(filter(os.path.isdir, usable), None)


def mount_under(mount: DiskMount) -> DiskMount:
    """For an overlay, the mount on a disk that gives it its space. Otherwise, or if there is none, that same mount."""
    if mount.fs_type != "overlay":
        return mount
    if not mount.upper:  # ostree's composefs, whose objects are in /sysroot
        roots = (each for each in all_mounts() if each.point == _SYSROOT and each.is_on_disk and is_reachable(each))
        return next(roots, mount) if mount.point == _SYSROOT.parent else mount
    # An overlay gives its upper filesystem's figures. That settles it where the path is one of an initramfs.
    with suppress(VolgrowError, OSError):
        upper = mount_holding(mount.upper)
        if upper.is_on_disk and _figures(upper)[:2] == _figures(mount)[:2]:
            return upper
    with suppress(OSError):
        alike = [each for each in disk_mounts() if _figures(each) == _figures(mount)]
        if len(alike) == 1:
            return alike[0]
    return mount


def _figures(mount: DiskMount) -> tuple[int, ...]:
    found = os.statvfs(mount.point)
    return found.f_frsize, found.f_blocks, found.f_bfree, found.f_ffree
