"""What can be known of a CSI volume: Nomad's record, its driver's size, its filesystem, and our last request."""

import asyncio
import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

from volgrow.core.errors import CannotLook, NotFound
from volgrow.core.text import one_line
from volgrow.core.view import User
from volgrow.platforms.nomad.causes import RULEBOOK
from volgrow.platforms.nomad.client import NomadClient, is_addressable
from volgrow.platforms.nomad.facts import NomadView
from volgrow.platforms.nomad.history import Histories, VolumeHistory
from volgrow.platforms.nomad.records import ListedDisk, NomadVolume
from volgrow.platforms.nomad.shared_reads import SharedReads
from volgrow.platforms.nomad.spec_files import SpecFiles
from volgrow.platforms.nomad.usage import NomadMeasurement, UsageReader, csi_mounts
from volgrow.spec.volume import BLOCK_DEVICE

READS_AT_ONCE = 16  # Nomad allows one address 100 connections


@dataclass(frozen=True, slots=True)
class Reading:
    volume: NomadVolume
    disk: ListedDisk | None = None
    disk_unseen: str | None = None  # why the driver's size is not known
    measured: NomadMeasurement = field(default_factory=NomadMeasurement)
    history: VolumeHistory = field(default_factory=VolumeHistory)
    write_flags: tuple[str, ...] = ()
    unreadable: str | None = None
    now: datetime = field(default_factory=partial(datetime.now, UTC))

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


def _unseen(reading: Reading) -> tuple[str, ...]:
    phrases = [f"the disk's real size: {reading.disk_unseen}"] if reading.disk_unseen else []
    # A disk that is larger than its record shows a failed node step well enough.
    if why := reading.history.damage or (reading.disk_unseen and reading.history.hidden):
        phrases.append(f"how the last resize ended: {why}")
    return (*phrases, *reading.measured.unseen)


def view_of(reading: Reading) -> NomadView:
    volume, disk = reading.volume, reading.disk
    return NomadView(
        rulebook=RULEBOOK,
        name=volume.id,
        namespace=volume.namespace,
        now=reading.now,
        driver=volume.plugin_id,
        csi_name=volume.provider or None,
        requested_bytes=max(volume.min_bytes, 0) or None,
        volume_bytes=reading.volume_bytes or None,
        capacity_bytes=reading.capacity_bytes or None,
        limit_bytes=max(volume.max_bytes, 0) or None,
        usage=reading.measured.usage,
        is_block=volume.attachment_mode == BLOCK_DEVICE,
        users=None if reading.unreadable else users_of(volume),
        unseen=_unseen(reading),
        being_worked_on=False,
        driver_warning=(one_line(disk.status) or "its condition is abnormal") if disk and disk.is_abnormal else None,
        create_index=volume.create_index,
        external_id=volume.external_id,
        last_request=reading.history.request,
        growth=reading.history.growth,
        variable_damage=reading.history.damage,
        write_flags=reading.write_flags,
        unreadable=reading.unreadable,
    )


def no_such_volume(namespace: str, name: str) -> NotFound:
    return NotFound(f"Nomad has no volume {name} in namespace {namespace}; `volgrow status nomad -A` lists them")


async def read_record(client: NomadClient, namespace: str, volume_id: str) -> NomadVolume:
    if (volume := await client.volume(namespace, volume_id)) is None:
        raise no_such_volume(namespace, volume_id)
    return volume


class NomadSurvey:
    """Looks at Nomad. In one look, each driver lists its disks once, and each client gives its statistics once."""

    def __init__(self, client: NomadClient, files: SpecFiles) -> None:
        self.usage, self.histories = UsageReader(client), Histories(client)
        self.began = time.monotonic()
        self._client, self._files = client, files
        self._disks = SharedReads[str, dict[str, ListedDisk]]()
        self._records: dict[tuple[str, str], NomadVolume] = {}  # from the last list

    def begin(self) -> None:
        """Start another look."""
        self.began = time.monotonic()

    async def one(self, namespace: str, volume_id: str) -> Reading:
        return await self.around(await read_record(self._client, namespace, volume_id))

    async def around(self, volume: NomadVolume) -> Reading:
        return await self._complete(await self.with_disk(volume), await self.histories.read(volume))

    async def every(self, namespace: str, stubs: list[NomadVolume], *, lists_disks: bool = True) -> list[Reading]:
        """Without `lists_disks`, a driver is asked only about a volume of which Nomad has no size."""
        room = asyncio.Semaphore(READS_AT_ONCE)
        indexes = await self.histories.indexes(namespace) if stubs else {}

        async def read(stub: NomadVolume) -> Reading | None:
            try:
                async with room:
                    if (volume := await self._record(stub)) is None:  # deleted since the listing
                        return None
                    history = await self.histories.read(volume, indexes)
            except CannotLook as error:
                return Reading(stub, unreadable=str(error), now=self._client.now())
            reading = await self.with_disk(volume) if lists_disks or not volume.capacity_bytes else Reading(volume)
            return await self._complete(reading, history)

        ordered = sorted(stubs, key=lambda stub: (stub.namespace, stub.id))
        readings = [reading for reading in await asyncio.gather(*map(read, ordered)) if reading]
        self._records = {(one.volume.namespace, one.volume.id): one.volume for one in readings if not one.unreadable}
        return readings

    async def _record(self, stub: NomadVolume) -> NomadVolume | None:
        if not is_addressable(stub.id):
            raise CannotLook("Nomad's API cannot address an id with a slash")
        known = self._records.get((stub.namespace, stub.id))
        if known and known.modify_index == stub.modify_index:
            return known
        return await self._client.volume(stub.namespace, stub.id)

    async def _complete(self, reading: Reading, history: VolumeHistory) -> Reading:
        volume = reading.volume
        measured = await self.usage.measure(csi_mounts(volume), self.began)
        flags = self._files.flags_for(volume.namespace, volume.id)
        return replace(reading, measured=measured, history=history, write_flags=flags, now=self._client.now())

    async def with_disk(self, volume: NomadVolume, since: float | None = None) -> Reading:
        fetch = partial(self._client.disks, volume.namespace, volume.plugin_id)
        disks = await self._disks.get(volume.plugin_id, since or self.began, fetch)
        if isinstance(disks, CannotLook):
            is_unable = "unimplemented for this plugin" in str(disks)
            why = f"plugin {volume.plugin_id} has no controller that lists disks" if is_unable else str(disks)
            return Reading(volume, disk_unseen=why)
        if disk := disks.get(volume.external_id or volume.id):
            return Reading(volume, disk)
        return Reading(volume, disk_unseen=f"plugin {volume.plugin_id} does not list this disk")
