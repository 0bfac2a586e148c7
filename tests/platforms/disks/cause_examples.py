"""A mount that shows each cause of plain disks."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from tests.platforms.disks.stacks import NOWHERE, disk, ext4, lv, mirror, partition, pv, thin
from volgrow.core.sizes import GIB, MIB, TIB
from volgrow.platforms.disks.causes import RULEBOOK
from volgrow.platforms.disks.layers.blank import BlankDisk
from volgrow.platforms.disks.layers.swap import SwapArea
from volgrow.platforms.disks.mounts import DiskMount
from volgrow.platforms.disks.owners import MountOwner
from volgrow.platforms.disks.stack import Obstacle
from volgrow.platforms.disks.view import DiskView


def view_of(stack, **facts):
    return DiskView(
        rulebook=RULEBOOK,
        name="/data",
        namespace=None,
        now=datetime(2030, 1, 1, 12, tzinfo=UTC),
        requested_bytes=None,
        volume_bytes=None,
        capacity_bytes=stack.size_bytes,
        mount=DiskMount(point=Path("/data"), fs_type="ext4"),
        stack=stack,
        **facts,
    )


BLANK = BlankDisk(kind="disk", name="/dev/vdb", size_bytes=10 * GIB, device=NOWHERE)
PLAIN = ext4(disk(10 * GIB))
DIAGNOSED = {
    **{
        cause: view_of(replace(PLAIN, fault=Obstacle(cause, "as read")))
        for cause in ("remount-needed", "filesystem-damaged", "partition-table-changed")
    },
    "not-mounted": view_of(PLAIN, unmounted="/data/srv"),
    "layer-too-large": view_of(ext4(disk(8 * GIB), 10 * GIB).checked()),
    "raid-not-ready": view_of(ext4(mirror(disk(2 * GIB), disk(2 * GIB, "/dev/vdb"), busy="degraded"))),
    "filesystem-limit": view_of(ext4(disk(17 * TIB), 16 * TIB - 4096, is_64bit=False)),
    "blank-disk": view_of(ext4(lv(pv(disk(GIB)))), blank_disks=(BLANK,)),
    "duplicate-pv": view_of(ext4(lv(pv(disk(GIB)), fault=Obstacle("duplicate-pv", "as read", is_local=True)))),
    "growth-interrupted": view_of(ext4(disk(10 * GIB, interruption="it is suspended"))),
    "thin-pool-full": view_of(ext4(thin(data_percent=97))),
    "disk-not-claimed": view_of(ext4(partition(disk(10 * GIB)))),
    "partition-not-last": view_of(
        ext4(partition(disk(10 * GIB), (1, MIB, GIB), (2, GIB + MIB, GIB), swap=SwapArea(number=2, path="/dev/vda2")))
    ),
    "partition-table-limit": view_of(ext4(partition(disk(3 * TIB), (1, MIB, 2 * TIB - MIB), label="dos"))),
    "disk-too-small": view_of(ext4(mirror(disk(2 * GIB), disk(GIB, "/dev/vdb")))),
    "layer-unsupported": view_of(ext4(lv(pv(disk(2 * GIB)), unplanned="a snapshot"))),
    "managed-elsewhere": view_of(PLAIN, owner=MountOwner("it is a PV", ("volgrow", "resize", "pv/pv-data", "SIZE"))),
}
REFUSED = {
    cause.id: view_of(ext4(thin()) if cause.id == "thin-volume" else PLAIN)
    for cause in RULEBOOK.own_causes
    if cause.rule is None
}
