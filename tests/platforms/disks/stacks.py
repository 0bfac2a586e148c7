"""Stacks as values, for tests of what is planned. Their devices do not exist."""

from dataclasses import replace
from pathlib import Path

from volgrow.core.sizes import GIB, MIB
from volgrow.platforms.disks.devices import BlockDevice
from volgrow.platforms.disks.layers.disk import Disk
from volgrow.platforms.disks.layers.filesystem import Btrfs, Ext4
from volgrow.platforms.disks.layers.luks import Luks
from volgrow.platforms.disks.layers.lvm import LogicalVolume, PhysicalVolume, VolumeGroup
from volgrow.platforms.disks.layers.partition import Partition
from volgrow.platforms.disks.layers.raid import Mirror
from volgrow.platforms.disks.layers.table import PartitionTable, TableEntry
from volgrow.platforms.disks.layers.thin import ThinPool, ThinVolume

NOWHERE = BlockDevice(Path("/nowhere/top"))
GROUP = VolumeGroup(name="vg", extent_bytes=4 * MIB)


def disk(size_bytes, name="/dev/vda", **facts):
    return Disk(kind="disk", name=name, size_bytes=size_bytes, **facts)


def partition(below, *entries, number=1, label="gpt", sector_bytes=512, is_primary_corrupt=False, **facts):
    """Each entry is a number, a start, a size and perhaps a type."""
    table = PartitionTable(
        disk=below.name,
        label=label,
        sector_bytes=sector_bytes,
        entries=tuple(TableEntry(*entry) for entry in entries or [(1, MIB, GIB)]),
        is_primary_corrupt=is_primary_corrupt,
    )
    entry = table.entry(number)
    return Partition(
        kind="partition",
        name=f"{below.name}{number}",
        below=(below,),
        device=NOWHERE,
        table=table,
        entry=entry,
        update_command=("partx",),
        **{"size_bytes": entry.size_bytes} | facts,
    )


def luks(below, size_bytes=None, **facts):
    size_bytes = size_bytes or below.size_bytes - 16 * MIB
    common = {"kind": "LUKS2", "name": "/dev/mapper/safe", "device": NOWHERE, "header_bytes": 16 * MIB}
    common["holder_path"] = below.name
    return Luks(size_bytes=size_bytes, below=(below,), sector_bytes=4096, needs_key=True, **common, **facts)


def pv(below, size_bytes=GIB - 4 * MIB, free_bytes=0, is_used=True, **facts):
    sizes = {"size_bytes": size_bytes, "free_bytes": free_bytes, "metadata_bytes": MIB}
    return PhysicalVolume(
        kind="PV", name=below.name, below=(below,), group=GROUP, is_used=is_used, measure=int, **sizes, **facts
    )


def lv(*pvs, **facts):
    size_bytes = sum(each.size_bytes - each.free_bytes for each in pvs if each.is_used)
    return LogicalVolume(
        kind="LV", name="vg/data", size_bytes=size_bytes, below=pvs, device=NOWHERE, group=GROUP, **facts
    )


def thin(*pvs, size_bytes=GIB, data_percent=10, metadata_percent=5, **facts):
    """In a pool of 1 GiB."""
    common = {"device": NOWHERE, "group": GROUP}
    use = {"data_percent": data_percent, "metadata_percent": metadata_percent, "spare_bytes": 4 * MIB}
    pvs = pvs or (pv(disk(GIB + 9 * MIB), GIB + 8 * MIB),)
    pool = ThinPool(kind="thin pool", name="vg/pool", size_bytes=GIB, below=pvs, **use, **common)
    return ThinVolume(kind="thin LV", name="vg/data", size_bytes=size_bytes, below=(pool,), **common, **facts)


def btrfs(profile, *devices):
    """With 1 GiB of each."""
    shares, devids = (GIB,) * len(devices), tuple(range(1, len(devices) + 1))
    made = Btrfs(kind="btrfs", name="/data", size_bytes=0, below=devices, shares=shares, devids=devids, profile=profile)
    return replace(made, size_bytes=made.usable_on(shares))


def mirror(*members, **facts):
    common = {"kind": "raid1", "name": "/dev/md0", "device": NOWHERE, "metadata_bytes": MIB}
    return Mirror(size_bytes=GIB - MIB, below=members, **common, **facts)


def ext4(below, size_bytes=None, **facts):
    size_bytes = size_bytes or below.size_bytes
    common = {"kind": "ext4", "name": "/data", "device": NOWHERE, "tail_bytes": 2 * MIB}
    return Ext4(size_bytes=size_bytes, shares=(size_bytes,), below=(below,), **common, **facts)
