"""Deleting a volume, or only forgetting it."""

import asyncio
import shlex
from collections.abc import Callable
from dataclasses import replace

from volgrow.core.errors import Refused
from volgrow.linux import mountinfo
from volgrow.platforms.host import kept_disks, kernel
from volgrow.platforms.host.creation import NotCreated, ensure_created
from volgrow.platforms.host.drivers import ANSWER_SECONDS
from volgrow.platforms.host.machine import Held, Machine
from volgrow.platforms.host.mounting import release
from volgrow.platforms.host.record import HostVolume, RecordedMount
from volgrow.platforms.host.store import creation_name


def require_unmounted(machine: Machine, volume: HostVolume) -> None:
    if volume.mount and kernel.is_live(volume.mount):
        where = volume.mount.place.publish_path
        raise Refused(f"{volume.id} is mounted at {where}; run `{machine.command('unmount', volume.id)}` first")


async def forget(held: Held, warn: Callable[[str], None]) -> None:
    """The driver is asked to let go of a lost mount, unless it does not answer: it may be gone for good."""
    volume, mounted = held.volume, held.volume.mount
    if mounted and not mounted.released:
        if await _answers(held):
            require_unmounted(held.machine, volume)
            await release(held)
        else:
            _require_gone_from_kernel(volume, mounted)
            warn(
                f"warning: the plugin {volume.spec.plugin_id} does not answer, so it was not told to release "
                f"{volume.id} from {mounted.place.publish_path}; the disk may still be attached to this host"
            )
    kept_disks.remember(held.machine, volume.spec.plugin_id, creation_name(volume), volume.external_id)
    held.machine.store.forget(volume.id)


async def _answers(held: Held) -> bool:
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            await held.driver()
    except (Refused, TimeoutError):
        return False
    return True


def _require_gone_from_kernel(volume: HostVolume, mounted: RecordedMount) -> None:
    """A mount that no record names could be written to while the disk is registered and mounted elsewhere."""
    if mounted.boot_id != kernel.boot_id():
        return
    paths = [path for path in (mounted.place.publish_path, mounted.place.staging_path) if path]
    if left := [point for path in paths for point in mountinfo.mount_points_under(path)]:
        raise Refused(
            f"{volume.id} is still mounted, and the plugin {volume.spec.plugin_id} does not answer; "
            f"start its driver, or if that is gone for good run `{shlex.join(['umount', *left])}` first"
        )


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
        kept_disks.forget_deleted(held.machine, held.volume)
    held.machine.store.forget(held.volume.id)
