"""What can be known of a volume whose record is damaged: the database's keys, and the kernel's mounts."""

import shlex
from dataclasses import replace
from pathlib import Path

from volgrow.core.errors import Refused
from volgrow.core.expansion import Backing, Claim
from volgrow.csi.terms import Placement
from volgrow.platforms.host import kernel
from volgrow.platforms.host.kernel import MountEntry
from volgrow.platforms.host.machine import Machine
from volgrow.platforms.host.record import HostVolume, RecordedMount, usual_access
from volgrow.platforms.host.store import DamagedRow, creation_name
from volgrow.spec.volume import VolumeSpec


def _mounts(machine: Machine, volume_id: str) -> tuple[list[MountEntry], list[MountEntry]]:
    """Those in its staging folder, whose name comes from its id, and those made from them, oldest first."""
    entries = [entry for stack in kernel.mount_table().values() for entry in stack]
    staged = [entry for entry in entries if Path(entry.point).is_relative_to(machine.staging_path(volume_id))]
    return staged, [each for each in entries if each not in staged and any(map(each.shows_part_of, staged))]


def require_unstaged(machine: Machine, damaged: DamagedRow) -> None:
    staged, published = _mounts(machine, damaged.id)
    if staged:
        unmount = shlex.join(["umount", *(entry.point for entry in (*reversed(published), *staged))])
        raise Refused(f"{damaged.id} is still mounted; apply its file to rebuild its record, or run `{unmount}` first")


def _recovered_mount(machine: Machine, spec: VolumeSpec) -> RecordedMount | None:
    _, published = _mounts(machine, spec.id)
    if not published:
        return None
    entry = published[0]
    place = Placement(entry.point, str(machine.staging_path(spec.id)), entry.read_only)
    return RecordedMount(place=place, access=usual_access(spec), boot_id=kernel.boot_id(), device=entry.device)


def rebuilt(machine: Machine, damaged: DamagedRow, volume: HostVolume) -> HostVolume:
    """The file's volume, on the same disk as before. Its size is then read from the driver."""
    spec = volume.spec
    is_same_name = damaged.created_as is not None and creation_name(volume) == damaged.created_as
    is_same_id = bool(damaged.external_id) and spec.external_id == damaged.external_id
    if spec.plugin_id != damaged.plugin_id or not (is_same_name or is_same_id):
        key = f"external_id {damaged.external_id!r}" if damaged.external_id else f"name {damaged.created_as!r}"
        raise Refused(
            f"the damaged record of {spec.id} is for the plugin {damaged.plugin_id!r} and the {key}; put those in "
            f"the file, or forget it with `{machine.command('delete', spec.id)} --keep-data`"
        )
    return replace(
        volume,
        external_id=damaged.external_id or "",
        claim=Claim(0, 0),
        backing=Backing(0),
        mount=_recovered_mount(machine, spec),
    )
