"""Reading an LV and its group from LVM's own report."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

from volgrow.core.errors import Refused
from volgrow.core.sizes import MIB, format_size, round_up
from volgrow.platforms.disks.devices import BlockDevice, ReadLayer, ask, json_in, unread
from volgrow.platforms.disks.layers.lvm import LogicalVolume, PhysicalVolume, ThinVolume, VolumeGroup
from volgrow.platforms.disks.stack import BlockLayer, Obstacle

_Row = dict[str, str]
_FORMAT = ("--reportformat", "json", "--units", "b", "--nosuffix")
_FIELDS = {
    "vg": "vg_name,vg_extent_size,vg_missing_pv_count,lv_count",
    "pv": "pv_name,pv_major,pv_minor,pv_attr,pv_size,pv_free,pe_start,pv_mda_count,pv_mda_size",
    "lv": "lv_name,lv_kernel_major,lv_kernel_minor,lv_size,lv_layout,lv_role,pool_lv,data_percent,metadata_percent",
    "seg": "segtype",
    "pvseg": "pvseg_start",
}
_BACKUP_BYTES, _BACKUP_INODES = 8 * MIB, 16


def read_logical_volume(device: BlockDevice, read: ReadLayer) -> BlockLayer:
    try:
        report, row = _find(device)
    except Refused as error:
        fault, below = unread(f"the volume group of {device.path}", error), tuple(map(read, device.slaves()))
        return BlockLayer(kind="LV", name=device.path, size_bytes=device.size_bytes(), below=below, fault=fault)
    [vg] = report["vg"]
    group = VolumeGroup(name=vg["vg_name"], extent_bytes=int(vg["vg_extent_size"]), can_back_up=_can_back_up())
    name, size_bytes = f"{group.name}/{row['lv_name']}", int(row["lv_size"])
    is_suspended = device.text("dm/suspended") == "1"
    stale = "is suspended, so writes to it hang" if is_suspended else "is smaller in the kernel than in LVM's metadata"
    common: dict[str, Any] = {
        "name": name,
        "size_bytes": size_bytes,
        "device": device,
        "group": group,
        "is_suspended": is_suspended,
        "interruption": f"{name} {stale}" if is_suspended or device.size_bytes() < size_bytes else None,
    }
    if int(vg["vg_missing_pv_count"]):
        return LogicalVolume(kind="LV", fault=Obstacle("layer-unsupported", f"{group.name} is missing a PV"), **common)
    if "thin" in row["lv_layout"].split(","):
        pool = next(each for each in report["lv"] if each["lv_name"] == row["pool_lv"])
        thin = ThinVolume(
            kind="thin LV",
            pool=f"{group.name}/{pool['lv_name']}",
            pool_bytes=int(pool["lv_size"]),
            data_percent=float(pool["data_percent"] or 0),
            metadata_percent=float(pool["metadata_percent"] or 0),
            **common,
        )
        return replace(thin, detail=thin.pool_use)
    used, unplanned = _devices_under(device), _unplanned(row)
    pvs = [_physical_volume(each, group, used, read) for each in report["pv"]]
    return LogicalVolume(
        kind="LV",
        below=tuple(sorted(pvs, key=lambda pv: (not pv.is_used, pv.name))),
        siblings=int(vg["lv_count"]) - 1,
        unplanned=unplanned,
        detail=unplanned or "",
        **common,
    )


def _find(device: BlockDevice) -> tuple[dict[str, list[_Row]], _Row]:
    choices = [word for part, fields in _FIELDS.items() for word in ("--configreport", part, "-o", fields)]
    for report in json_in(ask("lvm", "fullreport", *_FORMAT, *choices))["report"]:
        for row in report["lv"]:
            if f"{row['lv_kernel_major']}:{row['lv_kernel_minor']}" == device.text("dev"):
                return report, row
    raise Refused("LVM does not list it; see the filter and the devices file in /etc/lvm")


def _unplanned(row: _Row) -> str | None:
    roles = row["lv_role"].split(",")
    if "thickorigin" in roles:
        return "the origin of a snapshot"
    if "thicksnapshot" in roles:
        return "a snapshot"
    return None if row["lv_layout"] == "linear" else f"not linear but {row['lv_layout']}"


def _devices_under(device: BlockDevice) -> set[BlockDevice]:
    """At any depth, since LVM puts hidden devices between some LVs and their PVs."""
    return {each for slave in device.slaves() for each in (slave, *_devices_under(slave))}


def _physical_volume(row: _Row, group: VolumeGroup, used: set[BlockDevice], read: ReadLayer) -> PhysicalVolume:
    device = BlockDevice.numbered(f"{row['pv_major']}:{row['pv_minor']}")
    holder, is_allocatable = read(device), row["pv_attr"].startswith("a")
    copy_at_end_bytes = round_up(int(row["pv_mda_size"]), MIB) if int(row["pv_mda_count"]) > 1 else 0
    free_bytes = int(row["pv_free"]) if is_allocatable else 0
    # A PV that this LV does not use is no reason to refuse; it is only left as it is.
    can_grow = is_allocatable and (device in used or not holder.first_fault())
    return PhysicalVolume(
        kind="PV",
        name=row["pv_name"],
        size_bytes=int(row["pv_size"]),
        below=(holder,) if can_grow else (),
        detail=f"{format_size(free_bytes)} free in {group.name}" if is_allocatable else "not allocatable",
        group=group,
        free_bytes=free_bytes,
        metadata_bytes=int(row["pe_start"]) + copy_at_end_bytes,
        is_used=device in used,
        measure=partial(_pv_bytes, row["pv_name"]),
    )


def _pv_bytes(name: str) -> int:
    return int(json_in(ask("pvs", *_FORMAT, "-o", "pv_size", name))["report"][0]["pv"][0]["pv_size"])


def _can_back_up() -> bool:
    try:
        room = os.statvfs(os.environ.get("LVM_SYSTEM_DIR", "/etc/lvm"))
    except OSError:
        return False
    has_inodes = not room.f_files or room.f_favail >= _BACKUP_INODES
    return has_inodes and room.f_bavail * room.f_frsize >= _BACKUP_BYTES and not room.f_flag & os.ST_RDONLY
