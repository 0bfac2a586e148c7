"""Creating a volume. Its record comes first, so that a disk made by a call whose reply was lost is found again."""

from dataclasses import replace

from volgrow.core.errors import Refused
from volgrow.core.expansion import Backing, Claim, ResizeState
from volgrow.core.failures import Code
from volgrow.csi.terms import DriverError, NewVolume
from volgrow.diagnosis.refusals import refusal
from volgrow.platforms.host.drivers import HostDriver
from volgrow.platforms.host.kept_disks import WAY_OUT
from volgrow.platforms.host.machine import Held
from volgrow.platforms.host.record import HostVolume, accesses
from volgrow.platforms.host.store import creation_name
from volgrow.platforms.host.views import view_of


class NotCreated(Refused):
    """The disk definitely does not exist, so the volume has been forgotten."""


def _new_volume(volume: HostVolume, size_bytes: int) -> NewVolume:
    spec, topologies = volume.spec, volume.spec.topology_request
    return NewVolume(
        name=creation_name(volume) or "",
        accesses=accesses(spec),
        required_bytes=size_bytes,
        limit_bytes=volume.limit_for(size_bytes),
        parameters=spec.parameters,
        secrets=spec.secrets,
        snapshot_id=spec.snapshot_id,
        clone_id=spec.clone_id,
        required_topologies=topologies.required if topologies else (),
        preferred_topologies=topologies.preferred if topologies else (),
    )


def _give_up(held: Held, reason: str) -> NotCreated:
    held.machine.store.forget(held.volume.id)
    error = refusal("not-created", view_of(held.machine, held.volume), f"it was not created: {reason}")
    return NotCreated(str(error), cause=error.cause)


async def ensure_created(held: Held) -> None:
    """A passing fault is recorded and raised as the `DriverError` that it is."""
    if held.volume.external_id:
        return
    try:
        await _create(held, await held.driver())
    except DriverError as error:
        held.save(replace(held.volume, claim=replace(held.volume.claim, controller_error=error.failure.message)))
        raise


async def _create(held: Held, driver: HostDriver) -> None:
    claim = held.volume.claim
    if "CREATE_DELETE_VOLUME" not in driver.info.controller:
        raise _give_up(held, f"{driver.info.name} cannot create volumes; give the external_id of one to register")
    # A repeat must ask for the same size, or the driver takes it for a clash of names.
    size = (claim.allocated_bytes or 0) if claim.outcome_unknown else claim.requested_bytes
    claim = replace(claim, allocated_bytes=size, state=ResizeState.CONTROLLER_IN_PROGRESS)
    held.save(replace(held.volume, claim=claim))
    try:
        made = await driver.client.create(_new_volume(held.volume, size))
    except DriverError as error:
        if error.is_passing:
            raise
        way_out = f"; {WAY_OUT}" if error.code is Code.ALREADY_EXISTS else ""
        raise _give_up(held, error.failure.message + way_out) from error
    if not made.volume_id:
        raise _give_up(held, f"{driver.info.name} answered OK without a volume id")
    size = made.size_bytes or size
    created = replace(
        held.volume,
        external_id=made.volume_id,
        driver_name=driver.info.name,
        context=made.context,
        claim=Claim(claim.requested_bytes or size, size),
        backing=Backing(size),
    )
    if other := held.machine.store.other_id_for(created):
        raise _give_up(held, f"its name belongs to the disk that is already here as {other}; choose another name")
    held.save(created)
