"""Walking down sysfs from a mount to its disks. Layers come in any order, and nothing here changes anything."""

import re
from dataclasses import replace

from volgrow.core.errors import Refused
from volgrow.platforms.disks.devices import BlockDevice, ask
from volgrow.platforms.disks.layers.disk import read_disk, read_multipath
from volgrow.platforms.disks.layers.filesystem import MountedFilesystem, read_filesystem
from volgrow.platforms.disks.layers.luks import read_luks
from volgrow.platforms.disks.layers.lvm_report import read_logical_volume
from volgrow.platforms.disks.layers.partition import read_mapped_partition, read_partition
from volgrow.platforms.disks.layers.raid import read_raid
from volgrow.platforms.disks.mounts import DiskMount
from volgrow.platforms.disks.stack import BlockLayer, Obstacle

# By how a device-mapper device's UUID starts.
_MAPPED = {
    "LVM-": read_logical_volume,
    "CRYPT-LUKS[12]-": read_luks,
    "mpath-": read_multipath,
    r"part\d+-": read_mapped_partition,
}
_THICK_TARGETS = {"linear", "striped", "crypt", "integrity", "raid", "mirror", "cache", "writecache"}


def read_stack(mount: DiskMount, *, thorough: bool, is_rescanned: bool = False) -> MountedFilesystem:
    def read(device: BlockDevice) -> BlockLayer:
        layer = read_kind(device).checked()
        if device.text("ro") == "1":
            return replace(layer, fault=Obstacle("read-only-mount", f"{device.path} is read-only"))
        return layer

    def read_kind(device: BlockDevice) -> BlockLayer:
        if device.text("partition"):
            return read_partition(device, read)
        if device.text("md/level"):
            return read_raid(device, read)
        for prefix, reader in _MAPPED.items():
            if re.match(prefix, device.text("dm/uuid")):
                return reader(device, read)
        if not (device.slaves() or device.text("dm/name")):
            return read_disk(device, is_rescanned=is_rescanned)
        detail = f"{device.path} is a kind of device that volgrow does not know"
        fault = Obstacle("layer-unsupported", detail, is_local=_has_all_its_space(device))
        below = tuple(map(read, device.slaves()))
        return BlockLayer(kind="unknown", name=device.path, size_bytes=device.size_bytes(), below=below, fault=fault)

    return read_filesystem(mount, read, thorough=thorough).checked()


def _has_all_its_space(device: BlockDevice) -> bool:
    """A thin device or a snapshot could run out when the filesystem on it grows."""
    if not (name := device.text("dm/name")):
        return True
    try:
        return {
            line.split()[2] for line in ask("dmsetup", "status", name).stdout.splitlines() if line
        } <= _THICK_TARGETS
    except Refused:
        return False
