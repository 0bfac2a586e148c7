"""Reading an LV and its group from LVM's own report."""

import os
import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from volgrow.core.errors import Refused
from volgrow.core.sizes import MIB, format_size, round_up
from volgrow.platforms.disks.devices import BlockDevice, ReadLayer, ask, json_in, unread
from volgrow.platforms.disks.layers.lvm import LogicalVolume, PhysicalVolume, VolumeGroup, is_any_suspended
from volgrow.platforms.disks.layers.thin import ThinPool, ThinVolume
from volgrow.platforms.disks.stack import BlockLayer, Obstacle

_Row = dict[str, str]
_FORMAT = ("--reportformat", "json", "--units", "b", "--nosuffix")
_FIELDS = {
    "vg": "vg_name,vg_uuid,vg_seqno,vg_extent_size,vg_missing_pv_count,lv_count",
    "pv": "pv_name,pv_uuid,pv_major,pv_minor,pv_attr,pv_size,pv_free,pe_start,pv_mda_count,pv_mda_size",
    "lv": "lv_name,lv_uuid,lv_kernel_major,lv_kernel_minor,lv_size,lv_layout,lv_role,lv_health_status,origin,"
    "pool_lv,data_lv,metadata_lv,data_percent,metadata_percent",
    "seg": "lv_uuid,seg_start,stripes,chunk_size",
    "pvseg": "pvseg_start",
}
_EVERY_DEVICE = ("--config", 'devices{hints="none"}')  # or LVM reads only the PVs that it knew, and misses a clone
_BACKUP_BYTES, _BACKUP_INODES = 8 * MIB, 16


def read_logical_volume(device: BlockDevice, read: ReadLayer) -> BlockLayer:
    try:
        report, row, duplicates = _find(device)
    except Refused as error:
        fault, below = unread(f"the volume group of {device.path}", error), tuple(map(read, device.slaves()))
        return BlockLayer(kind="LV", name=device.path, size_bytes=device.size_bytes(), below=below, fault=fault)
    [vg] = report["vg"]
    group = VolumeGroup(
        name=vg["vg_name"],
        extent_bytes=int(vg["vg_extent_size"]),
        sector_bytes=device.sector_bytes(),
        revision=f"{vg['vg_uuid']} {vg['vg_seqno']}",
        can_back_up=_can_back_up(),
    )
    reader = _GroupReader(group, report, read)
    if int(vg["vg_missing_pv_count"]):
        fault = Obstacle("layer-unsupported", f"{group.name} is missing a PV")
        return LogicalVolume(kind="LV", fault=fault, **reader.common(row, device))
    volume = reader.thin(row, device) if row["lv_layout"].startswith("thin") else reader.thick(row, device)
    for pv in report["pv"]:
        if twin := duplicates.get(pv["pv_uuid"]):
            detail = f"{twin} has the same PV as {pv['pv_name']}, so LVM refuses to change {group.name}"
            # The pool under a thin LV is not planned with then, so nothing would see that it has room.
            return replace(volume, fault=Obstacle("duplicate-pv", detail, is_local=isinstance(volume, LogicalVolume)))
    return volume


def _find(device: BlockDevice) -> tuple[dict[str, list[_Row]], _Row, dict[str, str]]:
    """Its group's report, its row, and by a PV's UUID the second device that has it."""
    choices = [word for part, fields in _FIELDS.items() for word in ("--configreport", part, "-o", fields)]
    answer = ask("lvm", "fullreport", "--all", *_EVERY_DEVICE, *_FORMAT, *choices)
    duplicates = {uuid: path for path, uuid in re.findall(r"Not using device (\S+) for PV ([\w-]+)", answer.stderr)}
    for report in json_in(answer)["report"]:
        for row in report["lv"]:
            if _number(row) == device.text("dev"):
                return report, row, duplicates
    raise Refused("LVM does not list it; see the filter and the devices file in /etc/lvm")


def _number(row: _Row) -> str:
    return f"{row['lv_kernel_major']}:{row['lv_kernel_minor']}"


def _used_bytes(row: _Row) -> int:
    return int(int(row["lv_size"]) * _percent(row["data_percent"]) / 100)


def _percent(text: str) -> float:
    return float(text or 0)


def _devices_under(device: BlockDevice) -> set[BlockDevice]:
    """At any depth, since LVM puts hidden devices between some LVs and their PVs."""
    return {each for slave in device.slaves() for each in (slave, *_devices_under(slave))}


@dataclass(frozen=True, slots=True)
class _GroupReader:
    group: VolumeGroup
    report: dict[str, list[_Row]]
    read: ReadLayer

    def _row(self, name: str) -> _Row:
        return next(row for row in self.report["lv"] if row["lv_name"].strip("[]") == name.strip("[]"))

    def _last_segment(self, row: _Row) -> _Row:
        """lvextend carries on in its manner."""
        segments = (each for each in self.report["seg"] if each["lv_uuid"] == row["lv_uuid"])
        return max(segments, key=lambda each: int(each["seg_start"]))

    def common(self, row: _Row, device: BlockDevice, *hidden: BlockDevice) -> dict[str, Any]:
        name, size_bytes = f"{self.group.name}/{row['lv_name']}", int(row["lv_size"])
        is_suspended = is_any_suspended(device, *hidden)
        stale = (
            "is suspended, so writes to it hang" if is_suspended else "is smaller in the kernel than in LVM's metadata"
        )
        return {
            "name": name,
            "size_bytes": size_bytes,
            "device": device,
            "hidden": hidden,
            "group": self.group,
            "is_suspended": is_suspended,
            "interruption": f"{name} {stale}" if is_suspended or device.size_bytes() < size_bytes else None,
        }

    def thick(self, row: _Row, device: BlockDevice) -> LogicalVolume:
        layout, width = row["lv_layout"], int(self._last_segment(row)["stripes"])
        snapshots = [
            each
            for each in self.report["lv"]
            if "thicksnapshot" in each["lv_role"] and row["lv_name"] in (each["lv_name"], each["origin"])
        ]
        is_mirror = layout == "raid,raid1"
        unplanned = None if is_mirror or set(layout.split(",")) <= {"linear", "striped"} else f"of the layout {layout}"
        if snapshots:
            unplanned = "a snapshot" if row in snapshots else "the origin of a snapshot"
        return LogicalVolume(
            kind="LV",
            below=self._pvs(device),
            siblings=int(self.report["vg"][0]["lv_count"]) - 1,
            stripes=1 if is_mirror else width,
            copies=width if is_mirror else 1,
            unplanned=unplanned,
            snapshot_free_bytes=min((int(each["lv_size"]) - _used_bytes(each) for each in snapshots), default=None),
            detail=unplanned or ("" if width == 1 else f"{width} {'copies' if is_mirror else 'stripes'}"),
            **self.common(row, device, *(device.slaves() if is_mirror else ())),
        )

    def thin(self, row: _Row, device: BlockDevice) -> ThinVolume:
        pool = self._pool(self._row(row["pool_lv"]), device)
        others = [each for each in self.report["lv"] if each["pool_lv"] == row["pool_lv"] and each != row]
        # A snapshot shares its origin's blocks, so only what it holds counts.
        promised = sum(
            int(each["lv_size"]) for each in others if not each["origin"] and each["lv_name"] != row["origin"]
        )
        held = pool.used_bytes - _used_bytes(row) - pool.size_bytes // 5000 if others else 0  # less the rounding
        return ThinVolume(kind="thin LV", below=(pool,), others_bytes=max(promised, held), **self.common(row, device))

    def _pool(self, row: _Row, user: BlockDevice) -> ThinPool:
        data, metadata = self._row(row["data_lv"]), self._row(row["metadata_lv"])
        spares = (int(each["lv_size"]) for each in self.report["lv"] if "spare" in each["lv_role"])
        layouts = {data["lv_layout"], metadata["lv_layout"]} - {"linear"}
        health = row["lv_health_status"]
        hidden = (*user.slaves(), BlockDevice.numbered(_number(metadata)))
        common = self.common(row, BlockDevice.numbered(_number(data)), *hidden)
        pool = ThinPool(
            kind="thin pool",
            below=self._pvs(user),
            siblings=sum(not each["pool_lv"] and each["lv_role"].startswith("public") for each in self.report["lv"]),
            unplanned=f"a pool of the layout {min(layouts)}" if layouts else None,
            fault=None
            if health in ("", "out_of_data")
            else Obstacle("layer-unsupported", f"{common['name']} is {health}"),
            data_percent=_percent(row["data_percent"]),
            metadata_percent=_percent(row["metadata_percent"]),
            metadata_bytes=int(metadata["lv_size"]),
            spare_bytes=max(spares, default=0),
            chunk_bytes=int(self._last_segment(row)["chunk_size"]),
            measure_metadata=partial(_measure, "lv", "lv_metadata_size", common["name"]),
            **common,
        )
        return replace(pool, detail=pool.use.rpartition(": ")[2])

    def _pvs(self, device: BlockDevice) -> tuple[PhysicalVolume, ...]:
        used = _devices_under(device)
        images = {
            lower: int(found[1])
            for slave in device.slaves()
            if (found := re.search(r"_rimage_(\d+)$", slave.text("dm/name")))
            for lower in _devices_under(slave)
        }
        pvs = []
        for row in self.report["pv"]:
            holder = BlockDevice.numbered(f"{row['pv_major']}:{row['pv_minor']}")
            pvs.append(replace(self._pv(row, self.read(holder), is_used=holder in used), image=images.get(holder)))
        return tuple(sorted(pvs, key=lambda pv: (not pv.is_used, pv.name)))

    def _pv(self, row: _Row, holder: BlockLayer, *, is_used: bool) -> PhysicalVolume:
        is_allocatable = row["pv_attr"].startswith("a")
        copy_at_end_bytes = round_up(int(row["pv_mda_size"]), MIB) if int(row["pv_mda_count"]) > 1 else 0
        free_bytes = int(row["pv_free"]) if is_allocatable else 0
        pv = PhysicalVolume(
            kind="PV",
            name=row["pv_name"],
            size_bytes=int(row["pv_size"]),
            below=(holder,),
            shares=(int(row["pe_start"]) + int(row["pv_size"]),),
            detail=f"{format_size(free_bytes)} free in {self.group.name}" if is_allocatable else "not allocatable",
            group=self.group,
            free_bytes=free_bytes,
            metadata_bytes=int(row["pe_start"]) + copy_at_end_bytes,
            is_used=is_used,
            is_fixed=not is_allocatable,
            measure=partial(_measure, "pv", "pv_size", row["pv_name"]),
        ).checked()
        # Damage to a PV that this LV does not use is no reason to refuse. It is only left out.
        if not is_used and (damage := pv.barrier()):
            return replace(pv, below=(), shares=(), fault=None, free_bytes=0, detail=f"left out: {damage.detail}")
        return pv


def _fields(part: str, name: str, *fields: str) -> list[str]:
    [row] = json_in(ask(f"{part}s", *_FORMAT, "-o", ",".join(fields), name))["report"][0][part]
    return [row[field] for field in fields]


pv_fields = partial(_fields, "pv")


def _measure(part: str, field: str, name: str) -> int:
    return int(_fields(part, name, field)[0])


def _can_back_up() -> bool:
    try:
        room = os.statvfs(os.environ.get("LVM_SYSTEM_DIR", "/etc/lvm"))
    except OSError:
        return False
    has_inodes = not room.f_files or room.f_favail >= _BACKUP_INODES
    return has_inodes and room.f_bavail * room.f_frsize >= _BACKUP_BYTES and not room.f_flag & os.ST_RDONLY
