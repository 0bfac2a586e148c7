"""Checks on a mounted volume. Each returns what it saw, or raises `Failed` or `Skipped`."""

import asyncio
import os
from pathlib import Path

from volgrow.core.failures import Code
from volgrow.core.sizes import MIB, format_exact, format_size
from volgrow.csi.terms import DriverError
from volgrow.driver_check.scratch import CheckedDriver, Failed, Scratch, Skipped, scratch_volume
from volgrow.linux.mountinfo import mount_points

_SAMPLE_BYTES = MIB
_SAMPLE_FILE = "volgrow-check"


async def _grow_as_kubernetes_does(volume: Scratch) -> int | None:
    """Double a mounted volume. Returns the node's answer, or None if no node step was made."""
    wanted = 2 * volume.first_bytes
    if volume.info.offline_only:
        await volume.unmount()
    reply = await volume.expand(wanted)
    await volume.mount()
    if volume.info.node_only:
        return reply.size_bytes
    return await volume.expand_on_node(wanted) if reply.node_step and volume.info.node_expands else None


async def _mount_where_we_can_see(volume: Scratch) -> Path:
    await volume.mount()
    if not (volume.path.is_block_device() if volume.is_block else os.path.realpath(volume.path) in mount_points()):
        raise Skipped("the driver's mount is not visible here; give a --work-dir that it shares with this command")
    if not os.access(volume.path, os.R_OK | os.W_OK):
        raise Skipped("this user may not write to the volume; run as root")
    return volume.path


def _usable_bytes(path: Path) -> int:
    if path.is_block_device():
        with path.open("rb") as device:
            return device.seek(0, os.SEEK_END)
    found = os.statvfs(path)
    return found.f_blocks * found.f_frsize


def _write(path: Path, sample: bytes) -> None:
    with path.open("r+b" if path.is_block_device() else "xb") as file:
        file.write(sample)
        file.flush()
        os.fsync(file.fileno())


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_SAMPLE_BYTES)


async def in_use(subject: CheckedDriver) -> str:
    async with scratch_volume(subject) as volume:
        await volume.mount()
        offline = volume.info.offline_only
        try:
            await volume.expand(2 * volume.first_bytes)
        except DriverError as error:
            if offline and error.code is Code.FAILED_PRECONDITION:
                return "OFFLINE, and refused while published"
            expected = "OFFLINE calls for FailedPrecondition" if offline else "ONLINE calls for success"
            raise Failed(f"{expected} on a published volume: {error}") from error
        if offline:
            raise Failed("the driver declares OFFLINE, but grew a published volume")
        return "grew while published"


async def node_expansion(subject: CheckedDriver) -> str:
    if not subject.info.node_expands:
        raise Skipped("the node lacks EXPAND_VOLUME")
    async with scratch_volume(subject) as volume:
        await volume.mount()
        wanted = 2 * volume.first_bytes
        # The second call comes whether or not it was asked for, as it does on shared volumes and after a restart.
        for answered in (await _grow_as_kubernetes_does(volume), await volume.expand_on_node(wanted)):
            if answered and answered < wanted:
                raise Failed(f"asked for {format_exact(wanted)}, the node answered {format_exact(answered)}")
        return "succeeded, and can be repeated"


async def filesystem_grew(subject: CheckedDriver) -> str:
    async with scratch_volume(subject) as volume:
        before = await asyncio.to_thread(_usable_bytes, await _mount_where_we_can_see(volume))
        await _grow_as_kubernetes_does(volume)
        after = await asyncio.to_thread(_usable_bytes, volume.path)
        seen = (
            f"the {'device' if volume.is_block else 'filesystem'} went from {format_size(before)} to "
            f"{format_size(after)} as the volume went from {format_size(volume.first_bytes)} to "
            f"{format_size(2 * volume.first_bytes)}"
        )
        # A filesystem spends some of the new space on itself; a device has no such excuse.
        enough = 2 * volume.first_bytes if volume.is_block else before + volume.first_bytes * 3 // 4
        if after < enough:
            raise Failed(seen + (", so the size is not enforced" if before > 2 * volume.first_bytes else ""))
        return seen


async def data_kept(subject: CheckedDriver) -> str:
    async with scratch_volume(subject) as volume:
        path = await _mount_where_we_can_see(volume)
        path, sample = path if volume.is_block else path / _SAMPLE_FILE, os.urandom(_SAMPLE_BYTES)
        await asyncio.to_thread(_write, path, sample)
        try:
            await _grow_as_kubernetes_does(volume)
        except DriverError as error:
            if error.method.endswith("ExpandVolume"):
                raise Skipped("the volume did not grow; see filesystem-grew") from error
            raise
        # Otherwise the read would come from this machine's cache.
        await volume.unmount()
        await volume.mount()
        if not path.exists() or await asyncio.to_thread(_read, path) != sample:
            raise Failed("what was written before the growth is gone or changed")
        return f"{format_size(_SAMPLE_BYTES)} read back after growing and mounting again"
