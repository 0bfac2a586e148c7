"""What a volume file means for this host: the record that it asks for, or why it cannot have it."""

import uuid
from dataclasses import replace

from volgrow.core.errors import BadInput, Refused
from volgrow.core.expansion import NODE_TURN_STATES, Backing, Claim, is_only_a_record
from volgrow.core.failures import Code
from volgrow.core.sizes import format_exact
from volgrow.core.view import VolumeView
from volgrow.csi.terms import DriverError, VolumeInfo
from volgrow.diagnosis.refusals import refusal
from volgrow.platforms.host import kept_disks
from volgrow.platforms.host.drivers import HostDriver
from volgrow.platforms.host.machine import Machine
from volgrow.platforms.host.rebuilding import rebuilt
from volgrow.platforms.host.reconciler import rules_for, with_request
from volgrow.platforms.host.record import HostVolume, Setback, accesses, only_reads, usual_access
from volgrow.platforms.host.store import DamagedRow
from volgrow.platforms.host.views import view_of
from volgrow.spec.volume import MountOptions, VolumeSpec
from volgrow.workflow.changes import Action, Plan

_FIXED_FIELDS = ("plugin_id", "name", "external_id", "snapshot_id", "clone_id", "parameters", "topology_request")


def require_expansion(driver: HostDriver, view: VolumeView) -> None:
    if not driver.info.expands:
        raise refusal("no-resizer", view, f"the driver {driver.info.name} cannot expand volumes")


async def plan_declared(
    machine: Machine, stored: HostVolume | DamagedRow | None, spec: VolumeSpec
) -> tuple[Plan, HostVolume]:
    """The plan, and the record to save in order to carry it out. Changes nothing."""
    if isinstance(stored, HostVolume) and not stored.external_id and not stored.claim.outcome_unknown:
        stored = None  # its driver was never reached, so the file may still change freely
    machine.drivers.require_known(spec.plugin_id)
    if isinstance(stored, HostVolume):
        return await _plan_update(machine, stored, spec)
    volume = HostVolume(
        spec=spec, uid=uuid.uuid4().hex, external_id=spec.external_id, claim=Claim(0, 0), backing=Backing(0)
    )
    if stored:
        volume = rebuilt(machine, stored, volume)
    if other := machine.store.other_id_for(volume):
        field = "external_id" if spec.external_id else "name"
        raise Refused(f"{spec.id} has the same {field} as {other}, so both would be one disk; change it")
    if volume.external_id:
        notes = [f"{spec.id}: its damaged record is rebuilt from this file, on the same disk"] if stored else []
        return await _plan_registration(machine, replace(volume, context=spec.context), notes)
    await kept_disks.require_new(machine, volume)
    volume = replace(volume, claim=Claim(spec.capacity_min_bytes, 0))
    return Plan(view_of(machine, volume), Action.CREATED, spec.capacity_min_bytes or None), volume


async def _require_usable(driver: HostDriver, volume: HostVolume) -> None:
    if "CONTROLLER_SERVICE" in driver.info.plugin:
        objection = await driver.client.objection_to(volume.ref, accesses(volume.spec), volume.spec.parameters)
        if objection:
            raise Refused(f"{volume.id} cannot be used as its capability blocks and fs_type say: {objection}")


async def _plan_registration(machine: Machine, volume: HostVolume, notes: list[str]) -> tuple[Plan, HostVolume]:
    spec, driver = volume.spec, await machine.drivers.get(volume.spec.plugin_id)
    await _require_usable(driver, volume)
    volume = replace(volume, driver_name=driver.info.name)
    found = await driver.look_up(volume.ref) or VolumeInfo(volume.external_id, None)
    if not spec.external_id:  # it was created here, so its context is the driver's
        volume = replace(volume, context=found.context)
    size = found.size_bytes or 0
    volume = replace(volume, claim=Claim(size, size), backing=Backing(size), driver_warning=found.abnormal)
    plan, wanted = _plan_size(machine, volume, driver, notes)
    return replace(plan, action=Action.REGISTERED), wanted


async def _plan_update(machine: Machine, stored: HostVolume, spec: VolumeSpec) -> tuple[Plan, HostVolume]:
    volume = replace(stored, spec=_merged(stored, spec), context=spec.context if _has_context(spec) else stored.context)
    notes = [f"{spec.id}: {change}" for change in _changes(stored, volume)]
    if stored.mount and volume.spec.mount_options != stored.spec.mount_options:
        notes.append(f"{spec.id}: the new mount_options take effect at the next mount")
    if not stored.external_id:
        volume = with_request(volume, spec.capacity_min_bytes)
        return Plan(view_of(machine, stored), Action.CREATED, spec.capacity_min_bytes or None), volume
    driver = None
    try:
        driver = await machine.drivers.get(spec.plugin_id)
        volume = _with_reality(machine, volume, await driver.look_up(volume.ref), notes)
        if accesses(volume.spec) != accesses(stored.spec):  # or the next reboot would find it unmountable
            await _require_usable(driver, volume)
    except DriverError as error:
        if error.code is Code.NOT_FOUND:
            raise refusal("volume-not-found", view_of(machine, stored), error.failure.message) from error
        # An absent driver is a passing fault, and must not hold up the other files.
        notes.append(f"{spec.id}: going by the recorded size, since the real one could not be read: {error}")
    if _resize_stands(stored, volume.spec):
        size = format_exact(stored.claim.requested_bytes)
        notes.append(f"{spec.id}: the request for {size} stands, since the file's sizes have not changed")
        plan, wanted = Plan(view_of(machine, volume), Action.GROWN, stored.claim.requested_bytes, tuple(notes)), volume
    else:
        plan, wanted = _plan_size(machine, volume, driver, notes)
    if plan.action is Action.UNCHANGED and (volume.spec, volume.context) != (stored.spec, stored.context):
        plan = replace(plan, action=Action.UPDATED)
    return plan, wanted


def _changes(stored: HostVolume, volume: HostVolume) -> list[str]:
    """Everything but the size, which the plan gives. Secrets, flags and context are named and never shown."""

    def shown(each: HostVolume) -> dict[str, str]:
        capabilities = (f"{one.access_mode} {one.attachment_mode}" for one in each.spec.capabilities)
        return {
            "capacity_max": format_exact(each.spec.capacity_max_bytes) if each.spec.capacity_max_bytes else "none",
            "capability": " and ".join(capabilities),
            "fs_type": (each.spec.mount_options or MountOptions()).fs_type or "none",
        }

    def hidden(each: HostVolume) -> dict[str, object]:
        return {"mount_flags": each.spec.mount_flags, "secrets": each.spec.secrets, "context": each.context}

    old, new = shown(stored), shown(volume)
    changes = [f"{key} changes from {old[key]} to {new[key]}" for key in old if old[key] != new[key]]
    changes += [f"the file replaces its {key}" for key, value in hidden(volume).items() if value != hidden(stored)[key]]
    if only_reads(usual_access(volume.spec)) and not only_reads(usual_access(stored.spec)):
        changes.append("every mount from now on is read-only")
    return changes


def _resize_stands(stored: HostVolume, spec: VolumeSpec) -> bool:
    """Applying the same sizes again, as a scheduled job does, must not cancel growth that is only waiting."""
    old, claim = stored.spec, stored.claim
    is_same = (spec.capacity_min_bytes, spec.capacity_max_bytes) == (old.capacity_min_bytes, old.capacity_max_bytes)
    is_waiting = claim.requested_bytes > max(claim.capacity_bytes, spec.capacity_min_bytes)
    return is_same and is_waiting and stored.setback is not Setback.REFUSED


def _has_context(spec: VolumeSpec) -> bool:
    """A created volume's context is the driver's, and its file may still hold one that creation replaced."""
    return bool(spec.context and spec.external_id)


def _merged(stored: HostVolume, new: VolumeSpec) -> VolumeSpec:
    """Whatever a file leaves out is kept, so that growing a volume cannot erase its secrets or flags."""
    old = stored.spec
    if (old.namespace or "default") != (new.namespace or old.namespace or "default"):
        raise BadInput(
            f"{new.id} already exists here in the namespace {old.namespace or 'default'}, "
            "and on one host an id is unique whatever its namespace; choose another id"
        )
    present = replace(old, external_id=stored.external_id, name=old.name or new.name)
    for field in _FIXED_FIELDS:
        if getattr(new, field) and getattr(new, field) != getattr(present, field):
            raise Refused(f"{new.id}: {field} cannot change once the volume exists; put it back, or choose a new id")
    sizes = new if new.capacity_min_bytes or new.capacity_max_bytes else old
    return replace(
        old,
        capacity_min_bytes=sizes.capacity_min_bytes,
        capacity_max_bytes=sizes.capacity_max_bytes,
        capabilities=new.capabilities,
        mount_options=new.mount_options or old.mount_options,
        secrets=new.secrets or old.secrets,
    )


def _with_reality(machine: Machine, volume: HostVolume, found: VolumeInfo | None, notes: list[str]) -> HostVolume:
    if found is None:
        return volume
    volume = replace(volume, driver_warning=found.abnormal)
    real, recorded, capacity = found.size_bytes, volume.backing.size_bytes, volume.claim.capacity_bytes
    if real is None:
        return volume
    if real < capacity:
        detail = f"its driver reports {format_exact(real)}, less than the {format_exact(capacity)} on record"
        if real < volume.spec.capacity_min_bytes <= capacity:
            raise refusal("bad-capacity-reply", view_of(machine, volume), detail)
        notes.append(f"{volume.id}: {detail}")
    return replace(volume, backing=Backing(max(real, recorded)))


def _plan_size(
    machine: Machine, volume: HostVolume, driver: HostDriver | None, notes: list[str]
) -> tuple[Plan, HostVolume]:
    claim, wanted, limit = volume.claim, volume.spec.capacity_min_bytes, volume.spec.capacity_max_bytes
    view = view_of(machine, volume)
    # An absent driver may be node-only. The file's size is then taken, and the state machine keeps any real growth.
    only_recorded = is_only_a_record(claim, rules_for(volume, driver.info)) if driver else claim.state is not None
    present = claim.capacity_bytes if only_recorded else volume.backing.size_bytes
    is_on_disk = claim.state in NODE_TURN_STATES and not only_recorded
    if 0 < limit < present:
        detail = f"its capacity_max is {format_exact(limit)}, but it already has {format_exact(present)}"
        raise refusal("shrink-refused", view, detail)
    if wanted < present and wanted not in (0, claim.requested_bytes):
        notes.append(
            f"{volume.id}: capacity_min is {format_exact(wanted)}, less than the {format_exact(present)} that it has; "
            "volumes never shrink"
        )
    if wanted > claim.capacity_bytes:
        if driver and not claim.capacity_bytes and not driver.info.expands:
            notes.append(f"{volume.id}: its driver can neither tell its size nor grow it, so capacity_min is unchecked")
            return Plan(view, Action.UNCHANGED, notes=tuple(notes)), volume
        if driver:
            require_expansion(driver, view)
        size, action = max(wanted, present), Action.GROWN
    elif claim.requested_bytes > claim.capacity_bytes and wanted and not is_on_disk:
        size, action = claim.capacity_bytes, Action.WITHDRAWN
    else:
        size, action = claim.requested_bytes, Action.UNCHANGED
    return Plan(view, action, size or None, tuple(notes)), with_request(volume, size)
