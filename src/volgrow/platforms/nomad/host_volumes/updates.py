"""What is safe to send for a dynamic host volume. Nothing here does I/O.

Nomad hands a plugin any size, even a smaller one, and erases the parameters and capabilities that an update omits.
"""

from dataclasses import dataclass, replace
from typing import Any

from volgrow.core.errors import Refused
from volgrow.core.sizes import format_exact
from volgrow.diagnosis.refusals import refusal
from volgrow.platforms.nomad.facts import NomadView
from volgrow.platforms.nomad.files import describe_changes, note_on_size
from volgrow.platforms.nomad.limits import check_limit, limit_for
from volgrow.platforms.nomad.records import DynamicVolume
from volgrow.spec.api import host_api_fields
from volgrow.spec.volume import HostVolumeFields, VolumeFile, VolumeSpec
from volgrow.workflow.changes import Action

_MKDIR = "mkdir"


@dataclass(frozen=True, slots=True)
class HostWrite:
    action: Action
    spec: VolumeSpec
    host: HostVolumeFields
    notes: tuple[str, ...] = ()

    @property
    def registers(self) -> bool:
        return bool(self.host.host_path)

    @property
    def fields(self) -> dict[str, Any]:
        return host_api_fields(self.spec, self.host)


def _restated(volume: DynamicVolume) -> tuple[VolumeSpec, HostVolumeFields]:
    spec = VolumeSpec(
        id=volume.id,
        name=volume.name,
        namespace=volume.namespace,
        plugin_id=volume.plugin_id,
        capacity_min_bytes=volume.min_bytes,
        capacity_max_bytes=volume.max_bytes,
        capabilities=volume.capabilities,
        parameters=volume.parameters or {},
    )
    if volume.plugin_id:
        return spec, HostVolumeFields(node_id=volume.node_id)
    return spec, HostVolumeFields(
        node_id=volume.node_id, host_path=volume.host_path, capacity_bytes=volume.capacity_bytes
    )


def _sized(spec: VolumeSpec, least: int, most: int) -> VolumeSpec:
    """Nomad refuses a minimum without a maximum."""
    return replace(spec, capacity_min_bytes=least, capacity_max_bytes=max(least, most))


def _why_sizes_are_ignored(volume: DynamicVolume) -> str | None:
    if not volume.plugin_id:
        return "it is a registered folder, with no plugin to grow it"
    if volume.plugin_id == _MKDIR or (volume.min_bytes > 0 and volume.capacity_bytes <= 0):
        return f"its plugin {volume.plugin_id} ignores sizes"
    return None


def _check_unclaimed(view: NomadView, size_bytes: int) -> None:
    if view.users:
        detail = "Nomad changes no host volume that an allocation claims"
        raise refusal("host-volume-in-use", replace(view, requested_bytes=size_bytes), detail)


def check_identity(volume: DynamicVolume, view: NomadView, file: VolumeFile) -> None:
    """Nomad would take another name, or run another plugin on the same folder."""
    assert file.host
    fixed = {
        "name": (file.volume.name, volume.name),
        "plugin_id": (file.volume.plugin_id, volume.plugin_id),
        "node_id": (file.host.node_id, volume.node_id),
        "node_pool": (file.host.node_pool, volume.node_pool or file.host.node_pool),
        "host_path": (file.host.host_path, volume.host_path),
    }
    for key, (wanted, stored) in fixed.items():
        if wanted and wanted != stored:
            raise Refused(
                f"{view.target}: its {key} is {stored!r} and cannot change, but {file.source} says {wanted!r}"
            )


def resize_write(volume: DynamicVolume, view: NomadView, file: VolumeFile | None, size_bytes: int) -> HostWrite:
    if why := _why_sizes_are_ignored(volume):
        raise refusal("size-ignored", view, why)
    size_bytes = max(size_bytes, volume.capacity_bytes)
    most, notes = limit_for(view, file, size_bytes)
    check_limit(view, size_bytes, most)
    _check_unclaimed(view, size_bytes)
    spec, host = _restated(volume)
    return HostWrite(Action.GROWN, _sized(spec, size_bytes, most), host, notes)


def first_write(file: VolumeFile, registers: bool | None) -> HostWrite:
    spec, host, target = file.volume, file.host, f"nomad/{file.label}"
    assert host
    spec = _sized(spec, spec.capacity_min_bytes, spec.capacity_max_bytes)
    if registers or (registers is None and host.host_path):
        if not host.host_path:
            raise Refused(f"{file.source}: registering a host volume takes its host_path and node_id; add them")
        why = "as --register says" if registers else f"since {file.source} has a host_path"
        note = f"{target}: registering the folder {host.host_path}, {why}"
        return HostWrite(Action.REGISTERED, replace(spec, plugin_id=""), host, (note,))
    if not spec.plugin_id:
        raise Refused(f'{file.source}: Nomad needs a plugin to make a host volume; add one, as in plugin_id = "mkdir"')
    why = f"since {file.source} has no host_path" if registers is None else "as --create says"
    note = f"{target}: creating a new, empty host volume, {why}"
    return HostWrite(Action.CREATED, spec, replace(host, host_path="", capacity_bytes=0), (note,))


def file_write(volume: DynamicVolume, view: NomadView, file: VolumeFile) -> HostWrite:
    """What a file leaves out stays as it is."""
    assert file.host
    check_identity(volume, view, file)
    (stored, host), wanted = _restated(volume), file.volume
    least, most = (
        wanted.capacity_min_bytes or stored.capacity_min_bytes,
        wanted.capacity_max_bytes or stored.capacity_max_bytes,
    )
    notes = () if most == stored.capacity_max_bytes and least == stored.capacity_min_bytes else note_on_size(view, file)
    spec = replace(
        _sized(stored, least, most),
        capabilities=wanted.capabilities or stored.capabilities,
        parameters=wanted.parameters or stored.parameters,
    )
    if least < volume.capacity_bytes and least < stored.capacity_min_bytes:  # a lower minimum changes nothing
        spec = _sized(spec, min(stored.capacity_min_bytes, volume.capacity_bytes), most)
    changes = describe_changes(view, stored, spec)
    if host.host_path and file.host.capacity_bytes not in (0, host.capacity_bytes):
        host = replace(host, capacity_bytes=file.host.capacity_bytes)
        changes += (f"{view.target}: its capacity, which is only a label, becomes {format_exact(host.capacity_bytes)}",)
    grows = least > volume.capacity_bytes and not _why_sizes_are_ignored(volume)
    if not (changes or grows):
        return HostWrite(Action.UNCHANGED, stored, host, notes)
    if view.users:
        detail = f"Nomad changes no host volume that an allocation claims, and {file.source} differs from it"
        raise refusal("host-volume-in-use", replace(view, applied_file=file.source), detail)
    if volume.plugin_id:  # which runs again at any update
        spec = _sized(spec, max(spec.capacity_min_bytes, volume.capacity_bytes), spec.capacity_max_bytes)
    return HostWrite(Action.GROWN if grows else Action.UPDATED, spec, host, (*notes, *changes))
