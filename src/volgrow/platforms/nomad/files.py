"""From a volume file to the writes that make Nomad match it. Nothing here does I/O."""

from dataclasses import replace
from typing import Any

from volgrow.core.errors import Refused
from volgrow.core.sizes import format_exact
from volgrow.core.text import MASK, quoted
from volgrow.core.view import VolumeView
from volgrow.diagnosis.refusals import refusal
from volgrow.platforms.nomad import updates
from volgrow.platforms.nomad.client import Route
from volgrow.platforms.nomad.reading import Reading, view_of
from volgrow.platforms.nomad.records import NomadPlugin, NomadVolume
from volgrow.platforms.nomad.updates import SizeRange, Update
from volgrow.spec.api import api_fields
from volgrow.spec.volume import MountOptions, VolumeFile, VolumeSpec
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


def as_chosen(file: VolumeFile, registers: bool | None, *, is_new: bool) -> VolumeFile:
    """The file with an external_id if it is to be registered, and otherwise without.

    Like Nomad we look for a disk named by the id, but store that name, since Nomad expands no volume without one.
    """
    spec = file.volume
    if registers is None or (registers and not is_new):
        return file
    return replace(file, volume=replace(spec, external_id=(spec.external_id or spec.id) if registers else ""))


def describe_choice(file: VolumeFile, registers: bool | None) -> str:
    spec = file.volume
    if registers:
        choice = f"registering the disk {spec.external_id or spec.id}, as --register says"
    elif registers is None and spec.external_id:
        choice = f"registering the disk {spec.external_id}, since {file.source} names it; --create makes a new one"
    elif registers is None:
        choice = f"creating a new disk, since {file.source} has no external_id; --register adopts one that exists"
    else:
        stale = f"; remove external_id from {file.source}, since it will get another" if spec.external_id else ""
        choice = f"creating a new disk, as --create says{stale}"
    return f"nomad/{spec.id}: {choice}"


def note_on_size(view: VolumeView, file: VolumeFile) -> tuple[str, ...]:
    """Refuses a limit that the volume is already past. Returns a note if the file asks for less than there is."""
    (least, most), capacity = _wanted(file.volume), view.capacity_bytes or 0
    if 0 < most < capacity:
        detail = f"it has {format_exact(capacity)}, but capacity_max in {file.source} is {format_exact(most)}"
        raise refusal("shrink-refused", view, detail)
    if 0 < least < capacity:
        sizes = f"asks for {format_exact(least)}, less than the {format_exact(capacity)} that exists"
        return (f"{view.target}: {file.source} {sizes}; a volume never shrinks",)
    return ()


def _settings(spec: VolumeSpec) -> dict[str, str]:
    modes = sorted({f"{each.access_mode} {each.attachment_mode}" for each in spec.capabilities})
    return {
        "capacity_min": format_exact(spec.capacity_min_bytes) if spec.capacity_min_bytes > 0 else "",
        "capacity_max": format_exact(spec.capacity_max_bytes) if spec.capacity_max_bytes > 0 else "",
        "capability": " and ".join(modes),
        "fs_type": spec.mount_options.fs_type if spec.mount_options else "",
        "mount_flags": "some" if spec.mount_flags else "",
    }


def describe_changes(view: VolumeView, stored: VolumeSpec, wanted: VolumeSpec) -> tuple[str, ...]:
    """One line that names every difference, or none. A map's values may be private, so only its keys are named."""
    old, new = _settings(stored), _settings(wanted)
    changes = [f"{key} from {old[key] or 'none'} to {new[key] or 'none'}" for key in old if old[key] != new[key]]
    for name, before, after in (
        ("parameters", stored.parameters, wanted.parameters),
        ("context", stored.context, wanted.context),
    ):
        if keys := sorted(key for key in {*before, *after} if before.get(key) != after.get(key)):
            changes.append(f"{name} ({', '.join(map(quoted, keys))})")
    return (f"{view.target}: changes {'; '.join(changes)}",) if changes else ()


def plan_new(reading: Reading, plugin: NomadPlugin, file: VolumeFile) -> Plan:
    spec = file.volume
    updates.check_controller(reading, plugin)
    if spec.external_id:
        grows = spec.capacity_min_bytes > reading.volume_bytes > 0
        if grows:
            updates.check_growth(reading, plugin, _wanted(spec))
        size_bytes = spec.capacity_min_bytes if grows else None
        return Plan(view_of(reading), Action.REGISTERED, size_bytes, note_on_size(view_of(reading), file))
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
    notes = note_on_size(view_of(reading), file)
    sizes, grows = _sizes(reading, spec)
    if grows:
        updates.check_controller(reading, plugin)
        updates.check_growth(reading, plugin, sizes)
    stored = _as_spec(volume)
    wanted = replace(
        stored,
        capacity_min_bytes=sizes[0],
        capacity_max_bytes=sizes[1],
        capabilities=spec.capabilities,
        mount_options=spec.mount_options or stored.mount_options,
        context=_new_context(volume, spec) or stored.context,
    )
    changes = describe_changes(view_of(reading), stored, wanted)
    if grows and sizes[0] > reading.capacity_bytes:
        return Plan(view_of(reading), Action.GROWN, sizes[0], (*notes, *changes))
    return Plan(view_of(reading), Action.UPDATED if changes else Action.UNCHANGED, notes=(*notes, *changes))


def _as_spec(volume: NomadVolume) -> VolumeSpec:
    return VolumeSpec(
        id=volume.id,
        plugin_id=volume.plugin_id,
        capacity_min_bytes=volume.min_bytes,
        capacity_max_bytes=volume.max_bytes,
        capabilities=volume.capabilities,
        mount_options=MountOptions(volume.fs_type, (MASK,) if volume.has_mount_flags else ()),
        context=volume.context or {},
    )


def with_hidden_changes(plan: Plan, volume: NomadVolume, file: VolumeFile, *, writes: bool) -> Plan:
    """Adds what the write may change although no comparison can show it."""
    notes, action = list(plan.notes), plan.action
    if file.volume.secrets:
        notes.append(f"nomad/{volume.id}: the secrets in {file.source} will replace its own, which Nomad hides")
    elif file.states_secrets and writes:
        notes.append(f"nomad/{volume.id}: the secrets block in {file.source} is empty, so any that it has are erased")
    if file.volume.mount_flags and volume.has_mount_flags and not writes:
        notes.append(
            f"nomad/{volume.id}: Nomad hides its mount flags, so those in {file.source} may differ. They will "
            "replace its own only when its secrets are known: add them there, or pass --no-secrets if it has none"
        )
    elif file.volume.mount_flags and volume.has_mount_flags:
        notes.append(updates.flags_note(volume, file))
        action = Action.UPDATED if action is Action.UNCHANGED and not volume.claims else action
    return replace(plan, action=action, notes=tuple(notes))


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
