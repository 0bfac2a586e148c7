"""Deleting a volume, or only forgetting it."""

from dataclasses import replace

from volgrow.core.errors import Refused
from volgrow.host import kernel
from volgrow.host.creation import NotCreated, ensure_created
from volgrow.host.machine import Held, Machine
from volgrow.host.mounting import release
from volgrow.host.record import HostVolume


def require_unmounted(machine: Machine, volume: HostVolume) -> None:
    if volume.mount and kernel.is_live(volume.mount):
        where = volume.mount.place.publish_path
        raise Refused(f"{volume.id} is mounted at {where}; run `{machine.command('unmount', volume.id)}` first")


async def forget(held: Held) -> None:
    require_unmounted(held.machine, held.volume)
    await release(held)
    held.machine.store.forget(held.volume.id)


async def delete(held: Held) -> None:
    require_unmounted(held.machine, held.volume)
    await release(held)
    if held.volume.claim.outcome_unknown:
        try:
            await ensure_created(held)  # the disk may exist, and only repeating its creation reveals its id
        except NotCreated:
            return
    if held.volume.external_id:
        driver = await held.driver()
        if "CREATE_DELETE_VOLUME" not in driver.info.controller:
            raise Refused(f"{driver.info.name} cannot delete volumes; forget {held.volume.id} with --keep-data")
        held.save(replace(held.volume, mount=None))
        await driver.client.delete(held.volume.ref)
    held.machine.store.forget(held.volume.id)
