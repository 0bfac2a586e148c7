"""From a volume file to the writes that make Nomad match it. Nothing here does I/O."""

from dataclasses import replace
from typing import Any

from volgrow.core.errors import Refused
from volgrow.core.sizes import format_exact
from volgrow.diagnosis.refusals import refusal
from volgrow.platforms.nomad import updates
from volgrow.platforms.nomad.client import Route
from volgrow.platforms.nomad.reading import Reading, view_of
from volgrow.platforms.nomad.records import NomadPlugin, NomadVolume
from volgrow.platforms.nomad.updates import SizeRange, Update
from volgrow.spec.api import api_fields
from volgrow.spec.volume import VolumeFile, VolumeSpec
from volgrow.workflow.changes import Action, Plan


def _wanted(spec: VolumeSpec) -> SizeRange:
    return spec.capacity_min_bytes, spec.capacity_max_bytes


def planned_record(spec: VolumeSpec) -> NomadVolume:
    """What Nomad will know of a volume before its driver has said anything."""
    least, most = _wanted(spec)
    return NomadVolume(
        id=spec.id,
        namespace=spec.namespace,
        plugin_id=spec.plugin_id,
        external_id=spec.external_id,
        min_bytes=least,
        max_bytes=most,
    )


def _check_size(reading: Reading, file: VolumeFile) -> tuple[str, ...]:
    """Refuses a limit that the volume is already past. Returns a note if the file asks for less than there is."""
    (least, most), capacity = _wanted(file.volume), reading.capacity_bytes
    if 0 < most < capacity:
        detail = f"it has {format_exact(capacity)}, but capacity_max in {file.source} is {format_exact(most)}"
        raise refusal("shrink-refused", view_of(reading), detail)
    if 0 < least < capacity:
        sizes = f"asks for {format_exact(least)}, less than the {format_exact(capacity)} that exists"
        return (f"nomad/{reading.volume.id}: {file.source} {sizes}; a volume never shrinks",)
    return ()


def plan_new(reading: Reading, plugin: NomadPlugin, file: VolumeFile) -> Plan:
    spec = file.volume
    updates.check_controller(reading, plugin)
    if spec.external_id:
        grows = spec.capacity_min_bytes > reading.volume_bytes > 0
        if grows:
            updates.check_growth(reading, plugin, _wanted(spec))
        size_bytes = spec.capacity_min_bytes if grows else None
        return Plan(view_of(reading), Action.REGISTERED, size_bytes, _check_size(reading, file))
    if not plugin.can_create:
        raise Refused(f"{file.source}: plugin {plugin.id} cannot create volumes; register a disk by its external_id")
    if not spec.name:
        raise Refused(f'{file.source}: Nomad needs a name to create a volume; add one, as in name = "{spec.id}"')
    return Plan(view_of(reading), Action.CREATED, spec.capacity_min_bytes or None)


def first_write(reading: Reading, spec: VolumeSpec) -> tuple[Route, dict[str, Any]]:
    if not spec.external_id:
        return Route.CREATE, api_fields(spec)
    # Nomad stores whatever size it is told at registration, and never asks the driver.
    return Route.REGISTER, api_fields(spec) | {"Capacity": reading.volume_bytes}


def _sizes(reading: Reading, spec: VolumeSpec) -> tuple[SizeRange, bool]:
    """The range to store, and whether Nomad will then ask the driver to expand."""
    volume, (least, most) = reading.volume, _wanted(spec)
    if not least and not most:
        return volume.size_range, False
    is_new = (least, most) != volume.size_range
    if least > reading.capacity_bytes and (reading.capacity_bytes or is_new):
        return (least, most), True
    if is_new and least > volume.capacity_bytes:
        # The disk is large enough, but Nomad has no size on record and would send the driver this smaller one.
        if most or volume.min_bytes <= reading.capacity_bytes:
            return ((0, most) if most else volume.size_range), False
        return (least, most), True  # an empty range withdraws nothing, so have the driver confirm the disk's size
    return (least, most), False


def plan_existing(reading: Reading, plugin: NomadPlugin, file: VolumeFile) -> Plan:
    volume, spec = reading.volume, file.volume
    updates.check_identity(volume, file)
    updates.check_settings(volume, file)
    notes = _check_size(reading, file)
    sizes, grows = _sizes(reading, spec)
    if grows:
        updates.check_controller(reading, plugin)
        updates.check_growth(reading, plugin, sizes)
    if grows and sizes[0] > reading.capacity_bytes:
        return Plan(view_of(reading), Action.GROWN, sizes[0], notes)
    changes = (
        sizes != volume.size_range or _needs_validation(volume, spec) or updates.changes_mount_options(volume, spec)
    )
    return Plan(view_of(reading), Action.UPDATED if changes else Action.UNCHANGED, notes=notes)


def _new_context(volume: NomadVolume, spec: VolumeSpec) -> dict[str, str]:
    """The context of a volume that Nomad created is the driver's, and the file's must not replace it."""
    return dict(spec.context) if spec.external_id and spec.context != volume.context else {}


def _needs_validation(volume: NomadVolume, spec: VolumeSpec) -> bool:
    return set(spec.capabilities) != set(volume.capabilities) or bool(_new_context(volume, spec))


def file_update(reading: Reading, plugin: NomadPlugin, file: VolumeFile) -> Update:
    volume, spec = reading.volume, file.volume
    options = spec.mount_options or updates.kept_mount_options(volume, file)
    fields = updates.restated(volume, replace(spec, mount_options=options, context=_new_context(volume, spec)))
    route = Route.REGISTER if _needs_validation(volume, spec) else updates.route_for(plugin)
    return Update(reading, route, fields, *_sizes(reading, spec))
