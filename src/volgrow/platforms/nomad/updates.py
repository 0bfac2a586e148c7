"""What is safe to send for a volume that Nomad already has. Nothing here does I/O.

A write restates the whole volume, but a read shows no secrets and masks the mount flags. So sending
back what was read would erase the one and corrupt the other, and both must come from the volume's file.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from volgrow.core.errors import Refused
from volgrow.diagnosis.refusals import refusal
from volgrow.platforms.nomad.client import Route
from volgrow.platforms.nomad.limits import check_limit, limit_for
from volgrow.platforms.nomad.reading import Reading, view_of
from volgrow.platforms.nomad.records import NomadPlugin, NomadVolume
from volgrow.spec.api import api_fields
from volgrow.spec.volume import Capability, MountOptions, TopologyRequest, VolumeFile, VolumeSpec

SizeRange = tuple[int, int]  # capacity_min and capacity_max, each 0 if unset

_NO_REAL_LIMIT = 2**62


@dataclass(frozen=True, slots=True)
class Update:
    reading: Reading  # what it was decided from
    route: Route
    fields: dict[str, Any] = field(repr=False)  # the body, without sizes
    sizes: SizeRange
    grows: bool
    notes: tuple[str, ...] = ()  # what it does besides

    def size_ranges(self) -> list[SizeRange]:
        """The ranges to write in turn. The last is the one wanted, and any before it gets the driver called."""
        if not self.grows:
            return [self.sizes]
        # Nomad passes the minimum on unchecked, and a careless driver would shrink the disk to it.
        least, most = max(self.sizes[0], self.reading.volume_bytes), self.sizes[1]
        if (least, most) == self.reading.volume.size_range:
            # Nomad ignores a range that it has already stored, even one that it never acted on.
            most = most + 1 if 0 < most < _NO_REAL_LIMIT else _NO_REAL_LIMIT - 1
        return list(dict.fromkeys([(least, most), self.sizes]))


def _refused(volume: NomadVolume, problem: str, cause: str | None = None) -> Refused:
    return Refused(f"nomad/{volume.id}: {problem}", cause=cause)


def check_controller(reading: Reading, plugin: NomadPlugin) -> None:
    if plugin.controller_required and not plugin.controllers_healthy:
        raise refusal("resizer-down", view_of(reading), f"plugin {plugin.id} has no healthy controller")


def check_growth(reading: Reading, plugin: NomadPlugin, sizes: SizeRange) -> None:
    """What Nomad would refuse only after the request, or not at all."""
    if not plugin.can_expand:
        detail = f"plugin {plugin.id} has no controller that can expand volumes, and Nomad needs one"
        raise refusal("no-resizer", view_of(reading), detail)
    if not reading.volume.external_id:
        problem = (
            "it was registered without external_id, so Nomad cannot expand it; deregister it and apply it with one"
        )
        raise _refused(reading.volume, problem)
    check_limit(view_of(reading), max(sizes[0], reading.volume_bytes), sizes[1])


def check_identity(volume: NomadVolume, file: VolumeFile) -> None:
    """Nomad lets none of these change. A file that leaves one out keeps it."""
    spec = file.volume
    fixed = {
        "plugin_id": (spec.plugin_id, volume.plugin_id),
        "name": (spec.name, volume.name),
        "external_id": (spec.external_id, volume.external_id),
        "snapshot_id": (spec.snapshot_id, volume.snapshot_id),
        "clone_id": (spec.clone_id, volume.clone_id),
    }
    for key, (wanted, stored) in fixed.items():
        if wanted and wanted != stored:
            raise _refused(volume, f"its {key} is {stored!r} and cannot change, but {file.source} says {wanted!r}")


def _topology_of(volume: NomadVolume) -> TopologyRequest:
    required, preferred = (
        tuple(entry.get("Segments") or {} for entry in (volume.requested_topologies or {}).get(key) or () if entry)
        for key in ("Required", "Preferred")
    )
    return TopologyRequest(required, preferred)


def check_settings(volume: NomadVolume, file: VolumeFile) -> None:
    """What Nomad would refuse of a file's other settings."""
    spec = file.volume
    if spec.parameters and spec.parameters != volume.parameters:
        raise _refused(
            volume, f"its parameters cannot change, but {file.source} has other ones; restore or remove them"
        )
    if spec.topology_request and spec.topology_request != _topology_of(volume):
        raise _refused(
            volume, f"its topology_request cannot change, but {file.source} has another; restore or remove it"
        )
    if volume.access_mode and Capability(volume.access_mode, volume.attachment_mode) not in spec.capabilities:
        in_use = f"{volume.access_mode}, {volume.attachment_mode}"
        raise _refused(volume, f"it is in use as {in_use}; keep that capability in {file.source}")
    if volume.claims and changes_mount_options(volume, spec):
        raise _refused(
            volume, f"its mount_options cannot change while it is in use; stop its jobs or edit {file.source}"
        )


def changes_mount_options(volume: NomadVolume, spec: VolumeSpec) -> bool:
    """As far as a read shows. A file without the block keeps what there is."""
    options = spec.mount_options
    return bool(options and (options.fs_type, bool(options.mount_flags)) != (volume.fs_type, volume.has_mount_flags))


def kept_mount_options(volume: NomadVolume, file: VolumeFile | None) -> MountOptions:
    """The volume's own options, with the real flags in place of the mask."""
    if not volume.has_mount_flags:
        return MountOptions(volume.fs_type)
    if file and file.volume.mount_flags:
        return MountOptions(volume.fs_type, file.volume.mount_flags)
    source = f"{file.source} has none; add them there" if file else "none were given; name its volume file with --spec"
    raise _refused(volume, f"it has mount flags, which Nomad never shows and every write must repeat, and {source}")


def flags_note(volume: NomadVolume, file: VolumeFile) -> str:
    if volume.claims:
        fate = "which Nomad hides. It is in use, so Nomad refuses the write if they differ"
    else:
        fate = "which Nomad hides, so they may differ"
    return f"nomad/{volume.id}: the mount flags in {file.source} will replace its own, {fate}"


def restated(volume: NomadVolume, spec: VolumeSpec) -> dict[str, Any]:
    """The fields that Nomad would erase or refuse if they were left out. It keeps the others.

    The name is among those, so a volume that was deleted meanwhile cannot be created afresh by accident.
    The context is not: up to 1.9.5 and 1.8.9, Nomad erases it.
    """
    fields = api_fields(replace(spec, context=spec.context or volume.context or {}))
    keys = ("ID", "Namespace", "PluginID", "RequestedCapabilities", "MountOptions", "Secrets", "Context")
    return {key: fields[key] for key in keys} | {"RequestedTopologies": volume.requested_topologies}


def resize_update(
    reading: Reading, plugin: NomadPlugin, file: VolumeFile | None, size_bytes: int, *, keeps_limit: bool = False
) -> Update:
    """Changes the size alone. The file supplies what Nomad hides, and may raise the limit."""
    volume = reading.volume
    most, notes = limit_for(view_of(reading), None if keeps_limit else file, max(size_bytes, reading.volume_bytes))
    sizes, grows = (size_bytes, most), size_bytes > volume.capacity_bytes
    check_controller(reading, plugin)
    if grows:
        check_growth(reading, plugin, sizes)
    spec = VolumeSpec(
        id=volume.id,
        namespace=volume.namespace,
        plugin_id=volume.plugin_id,
        capabilities=volume.capabilities,
        mount_options=kept_mount_options(volume, file),  # never null: in use, Nomad takes that for a change
        secrets=file.volume.secrets if file else {},
    )
    if file and spec.mount_flags and not volume.claims:
        notes += (flags_note(volume, file),)
    return Update(reading, route_for(plugin), restated(volume, spec), sizes, grows, notes)


def route_for(plugin: NomadPlugin) -> Route:
    """A registration is validated after the disk has grown, and records nothing if that fails."""
    return Route.CREATE if plugin.can_create else Route.REGISTER
