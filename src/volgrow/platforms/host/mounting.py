"""Using a volume on this host: attach, stage and publish, and their reverses. Each may be repeated."""

import asyncio
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from volgrow.core.errors import Refused
from volgrow.core.failures import Code
from volgrow.csi.terms import DriverError, Placement
from volgrow.linux import mountinfo
from volgrow.linux.holders import loop_holders
from volgrow.linux.loop_devices import devices_on
from volgrow.platforms.host import kernel, ownership
from volgrow.platforms.host.builtin import BUILTIN_PLUGIN
from volgrow.platforms.host.creation import ensure_created
from volgrow.platforms.host.drivers import HostDriver
from volgrow.platforms.host.machine import Held
from volgrow.platforms.host.reconciler import advance, refresh_health
from volgrow.platforms.host.record import Ownership, RecordedMount, only_reads, usual_access

_DETACH_POLLS, _POLL_SECONDS = 20, 0.05  # udev may hold a device for a moment


async def mount(held: Held, path: Path, warn: Callable[[str], None], *, read_only: bool) -> None:
    earlier = held.volume.mount
    if earlier and kernel.is_live(earlier):
        _require_same(held, earlier, path, read_only=read_only)
    else:
        _require_privilege(held)
        _require_free(held, path)
        # The folder of a lost mount may be the driver's own.
        is_restored = earlier and earlier.place.publish_path == str(path)
        wanted = earlier.folder_ownership if earlier and is_restored else ownership.chosen_for(path)
        await release(held)
        await ensure_created(held)
        await advance(held)  # what needs a detached volume comes first
        try:
            await _publish(held, await held.driver(), path, wanted, read_only=read_only)
        except DriverError as error:
            if not error.is_passing:
                await _undo(held, earlier)
            raise
    await _require_as_asked(held, earlier)
    _inspect_root(held, warn)
    await advance(held)
    await refresh_health(held)


async def _require_as_asked(held: Held, earlier: RecordedMount | None) -> None:
    mounted = held.volume.mount
    entry = mounted and kernel.entry_of(mounted)
    if mounted and entry and mounted.place.read_only and not entry.read_only and not mounted.access.is_block:
        if mounted != earlier:
            await _undo(held, earlier)
        raise Refused(f"{held.volume.id} was to be read-only, but its driver mounted it writable at {entry.point}")


def _inspect_root(held: Held, warn: Callable[[str], None]) -> None:
    volume, mounted = held.volume, held.volume.mount
    assert mounted
    path, entry = Path(mounted.place.publish_path), kernel.entry_of(mounted)
    if entry is None:
        warn(
            f"warning: the driver of {volume.id} answered OK, but the kernel shows no mount at {path}, so writes there "
            "may land on the host's disk; a driver in a container needs shared mount propagation"
        )
    if mounted.folder_ownership:
        if entry and (unmet := ownership.pass_on(mounted.folder_ownership, path, is_ours=not volume.spec.external_id)):
            warn(unmet)
        held.save(replace(volume, mount=replace(mounted, folder_ownership=None)))


async def unmount(held: Held, warn: Callable[[str], None]) -> None:
    mounted = held.volume.mount
    former = kernel.entry_of(mounted) if mounted and kernel.is_live(mounted) else None
    await release(held)
    if mounted:
        held.save(replace(held.volume, mount=None, last_path=mounted.place.publish_path))
    if image := held.machine.image_of(held.volume):
        await _require_detached(held, image)
    elif former and (elsewhere := kernel.still_mounted(former)):
        # Only a warning: it may be a mount that the driver keeps for itself.
        warn(f"warning: {held.volume.id} has left {former.point}, but its filesystem is still {elsewhere}")
    await advance(held)


async def _require_detached(held: Held, image: Path) -> None:
    for _ in range(_DETACH_POLLS):
        if not (devices := devices_on(image)):
            return
        await asyncio.sleep(_POLL_SECONDS)
    command = held.machine.command("unmount", held.volume.id)
    raise Refused(
        f"volgrow's own mount of {held.volume.id} is gone, but the volume is still in use: {loop_holders(devices)}. "
        f"Free it there, then run `{command}` to check"
    )


async def release(held: Held) -> None:
    """Have the driver let go of the mount, or of what a crash or a reboot left of it. The record stays."""
    volume, mounted = held.volume, held.volume.mount
    if mounted is None or mounted.released:
        return
    if inner := [
        at for at in mountinfo.mount_points_under(mounted.place.publish_path) if at != mounted.place.publish_path
    ]:
        raise Refused(f"cannot unmount {volume.id} while something is mounted inside it; unmount {inner[0]} first")
    path = Path(mounted.place.publish_path)
    # Where the kernel shows no mount, what was written lies on the host's disk. A driver's link leads to the volume.
    is_bare = mounted.invisible and not (path.is_symlink() or str(path) in mountinfo.mount_points())
    if is_bare or not kernel.is_live(mounted):
        _require_nothing_at(path, is_block=mounted.access.is_block)
    _require_uncovered(mounted)
    driver = await held.driver()
    with _unless_gone(mounted):
        await driver.client.unpublish(volume.ref, mounted.place)
    if kernel.entry_of(mounted):
        raise Refused(f"the driver of {volume.id} answered OK, but it is still mounted at {mounted.place.publish_path}")
    if mounted.place.staging_path:
        with _unless_gone(mounted):
            await driver.client.unstage(volume.ref, mounted.place)
    if "PUBLISH_UNPUBLISH_VOLUME" in driver.info.controller:
        with _unless_gone(mounted):
            await driver.client.detach(volume.ref)
    if mounted.place.staging_path:
        with suppress(OSError):
            Path(mounted.place.staging_path).rmdir()
    held.save(replace(volume, mount=replace(mounted, released=True)))


@contextmanager
def _unless_gone(mounted: RecordedMount) -> Iterator[None]:
    """A volume that its driver no longer has must not stay recorded as mounted for ever."""
    try:
        yield
    except DriverError as error:
        if error.code is not Code.NOT_FOUND or mounted.place.publish_path in mountinfo.mount_points():
            raise


async def _publish(held: Held, driver: HostDriver, path: Path, wanted: Ownership | None, *, read_only: bool) -> None:
    access = usual_access(held.volume.spec)
    if read_only and not only_reads(access):
        access = replace(access, mount_flags=(*access.mount_flags, "ro"))  # or staging would still write
    staging = held.machine.staging_path(held.volume.id) if "STAGE_UNSTAGE_VOLUME" in driver.info.node else None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if staging:
            staging.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Refused(f"cannot mount {held.volume.id} at {path}: {error.strerror}: {error.filename}") from error
    place = Placement(str(path), str(staging or ""), only_reads(access))
    mounted = RecordedMount(place=place, access=access, boot_id=kernel.boot_id(), folder_ownership=wanted)
    held.save(replace(held.volume, mount=mounted))
    volume = held.volume.ref
    if "PUBLISH_UNPUBLISH_VOLUME" in driver.info.controller:
        attach_read_only = place.read_only and "PUBLISH_READONLY" in driver.info.controller
        place = replace(place, publish_context=await driver.client.attach(volume, read_only=attach_read_only))
    if staging:
        await driver.client.stage(volume, place)
    await driver.client.publish(volume, place)
    entry = kernel.entry_of(mounted)
    mounted = replace(mounted, place=place, invisible=entry is None, device=entry.device if entry else "")
    held.save(replace(held.volume, mount=mounted))


async def _undo(held: Held, earlier: RecordedMount | None) -> None:
    """After a refusal, put back what `mount --all` would have restored. If that fails too, `unmount` can finish."""
    with suppress(Refused):
        await release(held)
        held.save(replace(held.volume, mount=earlier and replace(earlier, released=True)))


def _require_privilege(held: Held) -> None:
    """The driver would refuse too, but cannot know that root looks for volumes in another directory."""
    if held.volume.spec.plugin_id == BUILTIN_PLUGIN and os.geteuid() != 0:
        flag = shlex.join(["--state-dir", str(held.machine.directory)])
        raise Refused(f"mounting {held.volume.id} needs root; run this command as root, with {flag}")


def _require_uncovered(mounted: RecordedMount) -> None:
    if kernel.is_covered(mounted):
        raise Refused(f"something else is mounted on top of {mounted.place.publish_path}; unmount that first")


def _require_same(held: Held, mounted: RecordedMount, path: Path, *, read_only: bool) -> None:
    place = mounted.place
    _require_uncovered(mounted)
    if place.publish_path != str(path) or place.read_only != (read_only or only_reads(usual_access(held.volume.spec))):
        how = "read-only" if place.read_only else "read-write"
        command = held.machine.command("unmount", held.volume.id)
        raise Refused(f"{held.volume.id} is already mounted {how} at {place.publish_path}; run `{command}` first")


def _require_free(held: Held, path: Path) -> None:
    if path.is_relative_to(held.machine.staging_folder):
        raise Refused(f"{held.machine.staging_folder} is where drivers stage volumes; choose a path outside it")
    for other in held.machine.store.volumes():
        if other.id == held.volume.id or other.mount is None:
            continue
        if other.mount.place.publish_path == str(path):
            raise Refused(f"{path} belongs to the volume {other.id}; unmount that first, or choose another path")
        # The folders made for this mount would land on the host's disk, and keep the outer volume from its path.
        if path.is_relative_to(other.mount.place.publish_path) and not kernel.is_live(other.mount):
            raise Refused(f"{path} is inside the volume {other.id}, whose mount was lost; mount that first")
    is_block, earlier = usual_access(held.volume.spec).is_block, held.volume.mount
    _require_nothing_at(path, is_block=is_block)
    is_own = earlier is not None and earlier.place.publish_path == str(path)  # a driver may have left a device there
    if is_block and not is_own and path.exists() and not path.is_file():
        raise Refused(f"{held.volume.id} is a block device, and {path} exists; give a new path for its device file")


def _require_nothing_at(path: Path, *, is_block: bool) -> None:
    """A driver owns the path that it publishes at, and may delete it with everything inside."""
    if str(path) in mountinfo.mount_points():
        raise Refused(f"something else is mounted at {path}; unmount that first")
    try:
        occupied = path.exists() and (any(path.iterdir()) if path.is_dir() else not is_block or path.stat().st_size > 0)
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}") from error
    if occupied:
        raise Refused(f"{path} holds files that are not on the volume, which a driver may delete; move them first")
