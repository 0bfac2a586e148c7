"""Sending an update, and finding out what it did. Nomad records no progress, so only we know how it went."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import replace

from volgrow.core.errors import CannotLook, Refused, VolgrowError
from volgrow.core.growth.budget import GrowthRecord, latest_changes
from volgrow.core.text import one_line
from volgrow.core.view import Fault, Layer, Usage, User
from volgrow.platforms.nomad.causes import is_left_behind
from volgrow.platforms.nomad.client import NomadClient
from volgrow.platforms.nomad.facts import LastRequest, NomadView, RequestOutcome
from volgrow.platforms.nomad.history import VolumeHistory
from volgrow.platforms.nomad.reading import NomadSurvey, Reading, read_record, users_of, view_of
from volgrow.platforms.nomad.records import NomadVolume
from volgrow.platforms.nomad.transport import Rejected
from volgrow.platforms.nomad.updates import Update
from volgrow.platforms.nomad.usage import csi_mounts

_STEPS = {"CSI.NodeExpandVolume": Layer.NODE, "unable to expand volume": Layer.CONTROLLER}


class ChangedMeanwhile(Refused):
    """Someone else changed the volume after we had read it, and we sent nothing."""

    def __init__(self, target: str, change: str = "changed its size") -> None:
        super().__init__(f"{target}: someone else {change} meanwhile; look at it and run this again")


def _new_request(update: Update) -> LastRequest:
    reading, earlier = update.reading, update.reading.history.request
    usage = reading.measured.usage
    request = LastRequest(
        create_index=reading.volume.create_index,
        at=reading.now,
        requested_bytes=update.sizes[0],
        capacity_bytes=max(reading.volume.capacity_bytes, 0),
        volume_bytes=max(reading.volume_bytes, reading.capacity_bytes),
        filesystem_bytes=usage.filesystem_bytes if usage and reading.capacity_bytes else None,
    )
    if earlier and request.filesystem_bytes in (None, earlier.filesystem_bytes) and earlier.filesystem_bytes:
        # What the disk has gained since that request, the filesystem may still lack.
        volume_bytes = min(earlier.volume_bytes, request.volume_bytes)
        return replace(request, volume_bytes=volume_bytes, filesystem_bytes=earlier.filesystem_bytes)
    return request


class NomadExpansion:
    """One request for growth: noted in the volume's variable, sent, and read back."""

    def __init__(self, client: NomadClient, survey: NomadSurvey, update: Update, *, lists_disks: bool = True) -> None:
        """Without `lists_disks`, the caller will ask the driver about a growth that succeeded."""
        self._lists_disks = lists_disks
        self._client, self._survey, self._update = client, survey, update
        self._before = update.reading
        self._request = _new_request(update)
        self._index: int | None = None  # of the variable, once we have written it

    async def run(self, autoscaled: GrowthRecord | None) -> NomadView:
        """`autoscaled` is the autoscaler's record, which must be stored first. A command can do without."""
        earlier = self._before.history
        growth = autoscaled or GrowthRecord(latest_changes(*earlier.growth.changes, self._before.now))
        await self._note_start(growth, is_required=autoscaled is not None)
        answered = replace(self._request, outcome=RequestOutcome.ANSWERED)
        try:
            async with _watching(self._client, self._before.volume) as versions:
                await write(self._client, self._update)
        except (Refused, CannotLook) as error:
            text = error.text if isinstance(error, Rejected) else ""
            layer = next((layer for words, layer in _STEPS.items() if words in text), None)
            failed = replace(self._request, outcome=RequestOutcome.NODE_FAILED, error=one_line(text))
            # The budget is given back, since this same change must be asked for again.
            await self._note_end(failed if layer is Layer.NODE else earlier.request or answered, earlier.growth)
            if layer is None:
                raise
            view = view_of(await self._read_back(earlier, lists_disks=True))
            return replace(
                view,
                requested_bytes=self._update.sizes[0],
                limit_bytes=self._update.sizes[1] or None,
                faults=(Fault(layer, text, view.now),),
                request_dropped=True,
                being_worked_on=True,
            )
        after = await self._measure(
            await self._read_back(VolumeHistory(request=answered), lists_disks=self._lists_disks)
        )
        view = replace(view_of(after), lost_users=_lost_users(versions, after.volume))
        if view.usage and not is_left_behind(view):  # the next growth may come while nothing can be measured
            disk_bytes = max(after.volume_bytes, after.capacity_bytes)
            answered = replace(answered, volume_bytes=disk_bytes, filesystem_bytes=view.usage.filesystem_bytes)
        await self._note_end(answered, growth)
        return view

    async def _note_start(self, growth: GrowthRecord, *, is_required: bool) -> None:
        before = self._before
        if before.history.hidden and not is_required:
            return
        try:
            self._index = await self._survey.histories.swap(before.volume, before.history.index, self._request, growth)
        except VolgrowError:
            if is_required:
                raise
        if is_required and self._index is None:
            raise ChangedMeanwhile(view_of(before).target)

    async def _note_end(self, request: LastRequest, growth: GrowthRecord) -> None:
        if self._index is not None:
            with contextlib.suppress(VolgrowError):  # a request that stays unanswered is forgotten in minutes
                await self._survey.histories.swap(self._before.volume, self._index, request, growth)

    async def _read_back(self, history: VolumeHistory, *, lists_disks: bool) -> Reading:
        since = time.monotonic()
        volume = await read_back(self._client, self._before.volume)
        fresh = await self._survey.with_disk(volume, since) if lists_disks else Reading(volume)
        now = self._client.now()
        return replace(
            self._before, volume=fresh.volume, disk=fresh.disk, disk_unseen=fresh.disk_unseen, history=history, now=now
        )

    async def _measure(self, after: Reading) -> Reading:
        view = view_of(after)

        def has_grown(usage: Usage) -> bool:
            return not is_left_behind(replace(view, usage=usage))

        return replace(
            after, measured=await self._survey.usage.measure_after_growth(csi_mounts(after.volume), has_grown)
        )


async def write(client: NomadClient, update: Update) -> None:
    for least, most in update.size_ranges():
        fields = update.fields | {"RequestedCapacityMin": least, "RequestedCapacityMax": most}
        await client.write(update.route, fields, len(update.reading.volume.claims))


async def read_back(client: NomadClient, before: NomadVolume) -> NomadVolume:
    after = await read_record(client, before.namespace, before.id)
    if after.create_index != before.create_index:
        raise Refused(f"nomad/{before.id}: it was deleted and made again during the write; look at the new one")
    return after


@contextlib.asynccontextmanager
async def _watching(client: NomadClient, before: NomadVolume) -> AsyncIterator[list[NomadVolume]]:
    """Collect each version of the record that comes before the expansion's own write."""
    versions = [before]

    async def collect() -> None:
        with contextlib.suppress(CannotLook):  # the write, or the read after it, reports the trouble
            async for version in client.versions(before):
                if (version.capacity_bytes, version.size_range) != (before.capacity_bytes, before.size_range):
                    return
                versions.append(version)

    watch = asyncio.create_task(collect(), name=f"watch-{before.id}")
    try:
        yield versions
    finally:
        watch.cancel()
        await asyncio.wait([watch])


def _lost_users(versions: list[NomadVolume], after: NomadVolume) -> tuple[User, ...]:
    """Nomad ends an expansion by storing the record that it began with, which erases any claim made since."""
    return tuple(user for user in users_of(versions[-1]) if user.running and user.name not in after.claims)
