"""A filesystem's size and use, from the statistics of the clients that have it mounted."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from volgrow.core.errors import CannotLook
from volgrow.core.view import Usage
from volgrow.platforms.nomad.client import NomadClient
from volgrow.platforms.nomad.records import DynamicVolume, MountStats, NomadVolume
from volgrow.platforms.nomad.shared_reads import SharedReads
from volgrow.spec.volume import BLOCK_DEVICE

_SUBJECT = "the filesystem's size and use"
_POLL_SECONDS = 0.5
_GRACE_SECONDS = 3  # for a driver that answers before the filesystem has grown
_SAMPLE_SECONDS = 30  # a client samples every second, unless its collection_interval says otherwise
_PER_ALLOC = "/per-alloc/"


@dataclass(frozen=True, slots=True)
class Mounts:
    """Where to look for a volume's filesystem."""

    places: tuple[tuple[str, str], ...]  # node id, and the mount's key
    if_absent: str | None  # why there is nothing to see; None for a volume that has no filesystem


@dataclass(frozen=True, slots=True)
class NomadMeasurement:
    usage: Usage | None = None
    unseen: tuple[str, ...] = ()
    failure: str | None = None  # of a request for statistics
    stamps: Mapping[str, int] = field(default_factory=dict)  # of each node's sample


def csi_mounts(volume: NomadVolume) -> Mounts:
    modes = {volume.attachment_mode} - {""} or {capability.attachment_mode for capability in volume.capabilities}
    if modes == {BLOCK_DEVICE}:
        return Mounts((), None)
    holders = [each for each in volume.allocations or () if each.id in volume.claims and each.is_live and each.node_id]
    if not holders:
        return Mounts((), "no allocation has it mounted, and growth meanwhile waits for the driver at the next mount")
    places = tuple((holder.node_id, f"{holder.id}/{volume.id}") for holder in holders)
    return Mounts(places, "its client lists no such mount, and never lists NFS, SMB, CephFS or FUSE")


def host_mounts(volume: DynamicVolume) -> Mounts:
    why = "its client lists no mount at its path, so it is a plain folder or a network filesystem"
    return Mounts(((volume.node_id, volume.host_path.rstrip("/")),) if volume.node_id else (), why)


def _key(mountpoint: str) -> str:
    """ALLOCATION/VOLUME for .../per-alloc/ALLOCATION/VOLUME/MODE, since the data folder is unknown. Else the path."""
    _, found, rest = mountpoint.rpartition(_PER_ALLOC)
    return rest.rpartition("/")[0] if found and rest.count("/") == 2 else mountpoint


class UsageReader:
    def __init__(self, client: NomadClient) -> None:
        self._client = client
        self._nodes = SharedReads[str, tuple[int, dict[str, MountStats]]]()

    async def _fetch(self, node_id: str) -> tuple[int, dict[str, MountStats]]:
        stats = await self._client.client_stats(node_id)
        return stats.timestamp, {_key(mount.mountpoint): mount for mount in stats.disk_stats or () if mount.size_bytes}

    async def measure(self, mounts: Mounts, since: float) -> NomadMeasurement:
        found, stamps, failure = [], {}, None
        replies = [self._nodes.get(node_id, since, partial(self._fetch, node_id)) for node_id, _ in mounts.places]
        for (node_id, key), reply in zip(mounts.places, await asyncio.gather(*replies), strict=True):
            if isinstance(reply, CannotLook):
                failure = str(reply)
            elif key in reply[1]:
                stamps[node_id] = reply[0]
                found.append(reply[1][key])
        if not found:
            why = failure or mounts.if_absent
            return NomadMeasurement(unseen=(f"{_SUBJECT}: {why}",) if why else (), failure=failure)
        mount = min(found, key=lambda each: each.size_bytes)  # each node has a step of its own to take
        # A reply is as fresh as the client can give, and the client's own clock may be wrong.
        usage = Usage(
            mount.size_bytes,
            mount.used_bytes,
            mount.available_bytes,
            self._client.now(),
            inodes_used_percent=mount.inodes_used_percent or None,
        )
        return NomadMeasurement(usage, stamps=stamps)

    async def measure_after_growth(self, mounts: Mounts, has_grown: Callable[[Usage], bool]) -> NomadMeasurement:
        """A client serves its last sample, so a small filesystem counts only in a later one."""
        began = time.monotonic()
        first = latest = await self.measure(mounts, began)
        while latest.usage and not has_grown(latest.usage):
            waited = time.monotonic() - began
            if waited > _GRACE_SECONDS and all(first.stamps.get(node) != at for node, at in latest.stamps.items()):
                break
            if waited > _SAMPLE_SECONDS:
                return NomadMeasurement(unseen=(f"{_SUBJECT}: its client has taken no sample since the resize",))
            asked_at = time.monotonic()
            await asyncio.sleep(_POLL_SECONDS)
            latest = await self.measure(mounts, asked_at)
        return latest
