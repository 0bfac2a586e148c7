"""Mounts that belong to a CSI driver or to this host's volumes. Growing one here would leave their records behind."""

import re
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from volgrow.core.errors import VolgrowError
from volgrow.linux.paths import state_directory
from volgrow.platforms.disks.devices import BlockDevice
from volgrow.platforms.disks.mounts import DiskMount, mounts_of
from volgrow.platforms.host.store import Store

_KUBELET_PUBLISHED = re.compile(r"/volumes/kubernetes\.io~csi/([^/]+)/mount$")
_KUBELET_STAGED = re.compile(r"/plugins/kubernetes\.io/csi/.+/globalmount$")
_NOMAD = re.compile(r"/csi/[^/]+/[^/]+/(?:per-alloc|staging)/(?:[^/]+/)?([^/]+)/r[ow]-[a-z-]+$")
_HOST_STAGED = re.compile(r"(.+)/staging/[0-9a-f]{32}$")


@dataclass(frozen=True, slots=True)
class MountOwner:
    description: str
    command: tuple[str, ...]  # leads to the proper target


def owner_of(mount: DiskMount, state_dir: str | None) -> MountOwner | None:
    # A driver that hands out folders does not own the filesystem that they are on.
    twins = [each for each in mounts_of(mount) if each.is_whole]
    points = [str(each.point) for each in (mount, *twins)]
    return _on_host(points, state_dir) or _in_cluster(points) or _as_image(mount)


def _on_host(points: list[str], state_dir: str | None) -> MountOwner | None:
    staged_in = [Path(found[1]) for found in map(_HOST_STAGED.fullmatch, points) if found]
    for directory in dict.fromkeys([state_directory(state_dir), *staged_in]):
        with suppress(VolgrowError, OSError), closing(Store(directory)) as store:  # only its owner may read it
            for volume in store.volumes():
                if volume.mount and not volume.mount.released and volume.mount.place.publish_path in points:
                    flags = () if directory == state_directory(None) else ("--state-dir", str(directory))
                    command = ("volgrow", "resize", f"host/{volume.id}", "SIZE", *flags)
                    return MountOwner(f"it is this host's volume {volume.id}", command)
    return None


def _in_cluster(points: list[str]) -> MountOwner | None:
    for point in points:
        if found := _KUBELET_PUBLISHED.search(point):
            return MountOwner(f"it is the Kubernetes PV {found[1]}", ("volgrow", "resize", f"pv/{found[1]}", "SIZE"))
        if found := _NOMAD.search(point):
            return MountOwner(f"it is the Nomad volume {found[1]}", ("volgrow", "resize", f"nomad/{found[1]}", "SIZE"))
    if staged := next(filter(_KUBELET_STAGED.search, points), None):
        return MountOwner(f"a CSI driver has staged it at {staged}", ("volgrow", "status", "pvc", "-A"))
    return None


def _as_image(mount: DiskMount) -> MountOwner | None:
    """The built-in driver keeps a lock file beside its images."""
    image = Path(BlockDevice.numbered(mount.device_number).text("loop/backing_file"))
    with suppress(OSError):
        if image.suffix == ".img" and image.with_name(".locks").exists():
            return MountOwner(f"it is the built-in driver's image {image}", ("volgrow", "status"))
    return None
