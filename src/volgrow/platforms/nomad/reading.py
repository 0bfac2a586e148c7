"""What can be known of a Nomad volume: Nomad's record, and the size that its driver lists."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime

from volgrow.core.errors import CannotLook, NotFound
from volgrow.core.view import User
from volgrow.platforms.nomad.causes import RULEBOOK
from volgrow.platforms.nomad.client import NomadClient
from volgrow.platforms.nomad.facts import NomadView
from volgrow.platforms.nomad.records import Disk, NomadVolume
from volgrow.spec.volume import BLOCK_DEVICE

_AT_ONCE = 16  # Nomad allows one address 100 connections


@dataclass(frozen=True, slots=True)
class Reading:
    volume: NomadVolume
    disk: Disk | None = None
    unseen: tuple[str, ...] = ()

    @property
    def volume_bytes(self) -> int:
        """0 if the driver did not say."""
        return max(self.disk.capacity_bytes, 0) if self.disk else 0

    @property
    def capacity_bytes(self) -> int:
        """0 if unknown. Nomad has no size for a volume that it only registered."""
        return max(self.volume.capacity_bytes, 0) or self.volume_bytes


def users_of(volume: NomadVolume) -> tuple[User, ...]:
    allocations = {allocation.id: allocation for allocation in volume.allocations or ()}
    users = []
    for claim in sorted(volume.claims):
        allocation, read_only = allocations.get(claim), claim not in (volume.write_allocs or ())
        node, running = (allocation.node_name or None, allocation.is_live) if allocation else (None, False)
        users.append(User(claim, node, read_only, running))
    return tuple(users)


def view_of(reading: Reading) -> NomadView:
    volume, disk = reading.volume, reading.disk
    return NomadView(
        rulebook=RULEBOOK,
        name=volume.id,
        namespace=volume.namespace,
        now=datetime.now(UTC),
        driver=volume.plugin_id,
        requested_bytes=max(volume.min_bytes, 0) or None,
        volume_bytes=reading.volume_bytes or None,
        capacity_bytes=reading.capacity_bytes or None,
        limit_bytes=max(volume.max_bytes, 0) or None,
        is_block=volume.attachment_mode == BLOCK_DEVICE,
        users=users_of(volume),
        unseen=reading.unseen,
        being_worked_on=False,
        driver_warning=(disk.status or "its condition is abnormal") if disk and disk.is_abnormal else None,
    )


async def read_record(client: NomadClient, namespace: str, volume_id: str) -> NomadVolume:
    if (volume := await client.volume(namespace, volume_id)) is None:
        raise NotFound(
            f"Nomad has no volume {volume_id} in namespace {namespace}; `volgrow status nomad -A` lists them"
        )
    return volume


class NomadSurvey:
    """One look at Nomad. A driver lists all its disks at once, so each is asked only once."""

    def __init__(self, client: NomadClient) -> None:
        self._client = client
        self._disks: dict[str, dict[str, Disk] | str] = {}  # by plugin: its disks, or why they are unknown
        self._listing = asyncio.Lock()

    async def one(self, namespace: str, volume_id: str) -> Reading:
        return await self.with_disk(await read_record(self._client, namespace, volume_id))

    async def every(self, namespace: str) -> list[Reading]:
        room = asyncio.Semaphore(_AT_ONCE)

        async def read(stub: NomadVolume) -> Reading | None:
            async with room:
                try:
                    return await self.one(stub.namespace, stub.id)
                except NotFound:  # deleted since the listing
                    return None
                except CannotLook as error:
                    return Reading(stub, unseen=(f"its record: {error}",))

        stubs = sorted(await self._client.volume_stubs(namespace), key=lambda stub: (stub.namespace, stub.id))
        return [reading for reading in await asyncio.gather(*map(read, stubs)) if reading]

    async def with_disk(self, volume: NomadVolume) -> Reading:
        async with self._listing:
            if volume.plugin_id not in self._disks:
                self._disks[volume.plugin_id] = await self._list_disks(volume)
        disks = self._disks[volume.plugin_id]
        if isinstance(disks, str):
            return Reading(volume, unseen=(f"the disk's real size: {disks}",))
        if disk := disks.get(volume.external_id or volume.id):
            return Reading(volume, disk)
        return Reading(volume, unseen=(f"the disk's real size: plugin {volume.plugin_id} does not list this disk",))

    async def _list_disks(self, volume: NomadVolume) -> dict[str, Disk] | str:
        try:
            return await self._client.disks(volume.namespace, volume.plugin_id)
        except CannotLook as error:
            is_unable = "unimplemented for this plugin" in str(error)
            return f"plugin {volume.plugin_id} has no controller that lists disks" if is_unable else str(error)
