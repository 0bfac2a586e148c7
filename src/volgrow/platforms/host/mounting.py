"""Using a volume on this host: attach, stage and publish, and their reverses. Each may be repeated."""

import hashlib
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from volgrow.core.errors import Refused
from volgrow.core.failures import Code
from volgrow.csi.terms import DriverError, Placement
from volgrow.linux import mountinfo
from volgrow.platforms.host import kernel
from volgrow.platforms.host.builtin import BUILTIN_PLUGIN
from volgrow.platforms.host.creation import ensure_created
from volgrow.platforms.host.drivers import HostDriver
from volgrow.platforms.host.machine import Held
from volgrow.platforms.host.reconciler import advance, refresh_health
from volgrow.platforms.host.record import RecordedMount, only_reads, usual_access


async def mount(held: Held, path: Path, *, read_only: bool) -> None:
    earlier = held.volume.mount
    if earlier and kernel.is_live(earlier):
        _require_same(held, earlier, path, read_only=read_only)
    else:
        _require_privilege(held)
        _require_free(held, path)
        await release(held)
        await ensure_created(held)
        await advance(held)  # what needs a detached volume comes first
        try:
            await _publish(held, await held.driver(), path, read_only=read_only)
        except DriverError as error:
            if not error.is_passing:
                await _undo(held, earlier)
            raise
    await advance(held)
    await refresh_health(held)


async def unmount(held: Held) -> None:
    await release(held)
    held.save(replace(held.volume, mount=None))
    await advance(held)


async def release(held: Held) -> None:
    """Have the driver let go of the mount, or of what a crash or a reboot left of it. The record stays."""
    volume, mounted = held.volume, held.volume.mount
    if mounted is None or mounted.released:
        return
    if inner := [
        at for at in mountinfo.mount_points_under(mounted.place.publish_path) if at != mounted.place.publish_path
    ]:
        raise Refused(f"cannot unmount {volume.id} while something is mounted inside it; unmount {inner[0]} first")
    if not kernel.is_live(mounted):
        _require_nothing_at(Path(mounted.place.publish_path), is_block=mounted.access.is_block)
    driver = await held.driver()
    with _unless_gone(mounted):
        await driver.client.unpublish(volume.ref, mounted.place)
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


def _staging_folder(held: Held) -> Path:
    return held.machine.directory / "staging"


async def _publish(held: Held, driver: HostDriver, path: Path, *, read_only: bool) -> None:
    access = usual_access(held.volume.spec)
    if read_only and not only_reads(access):
        access = replace(access, mount_flags=(*access.mount_flags, "ro"))  # or staging would still write
    staging = None
    if "STAGE_UNSTAGE_VOLUME" in driver.info.node:
        # An id may hold any character, so it is no file name.
        staging = _staging_folder(held) / hashlib.sha256(held.volume.id.encode()).hexdigest()[:32]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if staging:
            staging.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Refused(f"cannot mount {held.volume.id} at {path}: {error.strerror}: {error.filename}") from error
    place = Placement(str(path), str(staging or ""), only_reads(access))
    mounted = RecordedMount(place=place, access=access, boot_id=kernel.boot_id())
    held.save(replace(held.volume, mount=mounted))
    volume = held.volume.ref
    if "PUBLISH_UNPUBLISH_VOLUME" in driver.info.controller:
        attach_read_only = place.read_only and "PUBLISH_READONLY" in driver.info.controller
        place = replace(place, publish_context=await driver.client.attach(volume, read_only=attach_read_only))
    if staging:
        await driver.client.stage(volume, place)
    await driver.client.publish(volume, place)
    invisible = place.publish_path not in mountinfo.mount_points()
    held.save(replace(held.volume, mount=replace(mounted, place=place, invisible=invisible)))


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


def _require_same(held: Held, mounted: RecordedMount, path: Path, *, read_only: bool) -> None:
    place = mounted.place
    if place.publish_path != str(path) or place.read_only != (read_only or only_reads(usual_access(held.volume.spec))):
        how = "read-only" if place.read_only else "read-write"
        command = held.machine.command("unmount", held.volume.id)
        raise Refused(f"{held.volume.id} is already mounted {how} at {place.publish_path}; run `{command}` first")


def _require_free(held: Held, path: Path) -> None:
    if path.is_relative_to(_staging_folder(held)):
        raise Refused(f"{_staging_folder(held)} is where drivers stage volumes; choose a path outside it")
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
