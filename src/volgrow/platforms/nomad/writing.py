"""Sending an update, and finding out what it did. Nomad records no progress, so only we know how it went."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace

from volgrow.core.errors import CannotLook
from volgrow.core.view import Fault, Layer, User, VolumeView
from volgrow.platforms.nomad.client import NomadClient
from volgrow.platforms.nomad.reading import NomadSurvey, Reading, read_record, users_of, view_of
from volgrow.platforms.nomad.records import NomadVolume
from volgrow.platforms.nomad.transport import Rejected
from volgrow.platforms.nomad.updates import Update
from volgrow.spec.volume import FILE_SYSTEM

_STEPS = {"CSI.NodeExpandVolume": Layer.NODE, "unable to expand volume": Layer.CONTROLLER}
_UNCLAIMED = (
    "whether its filesystem grows: no allocation holds the volume, so Nomad ran no node step, "
    "and the driver must grow it at the next mount"
)


async def send(client: NomadClient, update: Update) -> VolumeView:
    before = update.reading.volume
    if not update.grows:
        await _write(client, update)
        return view_of(replace(update.reading, volume=await read_record(client, before.namespace, before.id)))
    try:
        async with _watching(client, before) as versions:
            await _write(client, update)
    except Rejected as error:
        layer = next((layer for words, layer in _STEPS.items() if words in error.text), None)
        if layer is None:
            raise
        view = view_of(await NomadSurvey(client).one(before.namespace, before.id))
        fault = Fault(layer, error.text, view.now)
        return replace(
            view, requested_bytes=update.sizes[0], faults=(fault,), request_dropped=True, being_worked_on=True
        )
    after = await NomadSurvey(client).one(before.namespace, before.id)
    return replace(view_of(after), lost_users=_lost_users(versions, after.volume), unseen=_unseen(after))


async def _write(client: NomadClient, update: Update) -> None:
    for least, most in update.size_ranges():
        fields = update.fields | {"RequestedCapacityMin": least, "RequestedCapacityMax": most}
        await client.write(update.route, fields, len(update.reading.volume.claims))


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


def _unseen(after: Reading) -> tuple[str, ...]:
    has_filesystem = any(capability.attachment_mode == FILE_SYSTEM for capability in after.volume.capabilities)
    return (*after.unseen, _UNCLAIMED) if has_filesystem and not after.volume.claims else after.unseen
