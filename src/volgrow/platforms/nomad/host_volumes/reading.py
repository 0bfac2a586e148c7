"""Finding dynamic host volumes. Nomad knows one by a UUID, and jobs by a name that each node may have once."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from volgrow.core.errors import CannotLook
from volgrow.core.view import Usage, User
from volgrow.platforms.nomad.causes import HOST_RULEBOOK, is_left_behind
from volgrow.platforms.nomad.client import NomadClient
from volgrow.platforms.nomad.facts import LastRequest, NomadView, RequestOutcome
from volgrow.platforms.nomad.reading import READS_AT_ONCE, NomadSurvey
from volgrow.platforms.nomad.records import DynamicVolume
from volgrow.platforms.nomad.shared_reads import SharedReads
from volgrow.platforms.nomad.spec_files import SpecFiles
from volgrow.platforms.nomad.usage import NomadMeasurement, host_mounts


def _with(view: NomadView, measured: NomadMeasurement) -> NomadView:
    return replace(view, usage=measured.usage, unseen=measured.unseen)


class DynamicSurvey:
    def __init__(self, client: NomadClient, survey: NomadSurvey, files: SpecFiles) -> None:
        self._client, self._survey, self._files = client, survey, files
        self._lists = SharedReads[str, list[DynamicVolume]]()

    async def stubs(self, namespace: str, since: float | None = None) -> list[DynamicVolume]:
        stubs = await self._lists.get(
            namespace, since or self._survey.began, lambda: self._client.host_volume_stubs(namespace)
        )
        if isinstance(stubs, CannotLook):
            raise CannotLook(str(stubs)) from stubs
        return stubs

    async def every(self, namespace: str, taken: set[tuple[str, str]]) -> list[NomadView]:
        """`taken` are the namespaces and ids of CSI volumes, which a target names first."""
        return await self._views(await self.stubs(namespace), taken)

    async def named(self, namespace: str, is_wanted: Callable[[str], bool]) -> list[NomadView]:
        stubs = await self.stubs(namespace)
        by_id = [stub for stub in stubs if is_wanted(stub.id)]
        taken = {(stub.namespace, stub.name) for stub in by_id}  # one that was asked for by its id goes by that
        return await self._views(by_id or [stub for stub in stubs if is_wanted(stub.name)], taken)

    async def _views(self, stubs: list[DynamicVolume], taken: set[tuple[str, str]]) -> list[NomadView]:
        room = asyncio.Semaphore(READS_AT_ONCE)
        uses = Counter([*taken, *((stub.namespace, stub.name) for stub in stubs)])

        async def read(stub: DynamicVolume) -> NomadView | None:
            name = stub.name if uses[stub.namespace, stub.name] == 1 else stub.id
            try:
                async with room:
                    volume = await self._client.host_volume(stub.namespace, stub.id)
            except CannotLook as error:
                return replace(self.view_of(stub, name), unreadable=str(error), users=None)
            return await self.measured(volume, name) if volume else None

        ordered = sorted(stubs, key=lambda stub: (stub.namespace, stub.name, stub.id))
        return [view for view in await asyncio.gather(*map(read, ordered)) if view]

    def view_of(self, volume: DynamicVolume, name: str) -> NomadView:
        holders = volume.allocations or ()
        capacity_bytes = max(volume.capacity_bytes, 0) or None
        return NomadView(
            rulebook=HOST_RULEBOOK,
            name=name,
            namespace=volume.namespace,
            now=self._client.now(),
            driver=volume.plugin_id or None,
            requested_bytes=max(volume.min_bytes, 0) or None,
            volume_bytes=capacity_bytes,
            capacity_bytes=capacity_bytes,
            limit_bytes=max(volume.max_bytes, 0) or None,
            users=tuple(User(each.id, each.node_name or None, running=each.is_live) for each in holders),
            being_worked_on=False,
            create_index=volume.create_index,
            write_flags=self._files.flags_for(volume.namespace, volume.name, is_host=True),
            host_id=volume.id or "new",
            host_name=volume.name,
            host_state=volume.state,
            node_id=volume.node_id,
            jobs=tuple(dict.fromkeys(each.job_id for each in holders)),
        )

    async def measured(self, volume: DynamicVolume, name: str) -> NomadView:
        measured = await self._survey.usage.measure(host_mounts(volume), self._survey.began)
        return _with(self.view_of(volume, name), measured)

    async def measured_after(self, volume: DynamicVolume, before: NomadView) -> NomadView:
        request = LastRequest(
            create_index=before.create_index,
            at=before.now,
            outcome=RequestOutcome.ANSWERED,
            requested_bytes=volume.min_bytes,
            capacity_bytes=before.capacity_bytes or 0,
            volume_bytes=before.capacity_bytes or 0,
            filesystem_bytes=before.usage.filesystem_bytes if before.usage else None,
        )
        view = replace(self.view_of(volume, before.name), last_request=request)

        def has_grown(usage: Usage) -> bool:
            return not is_left_behind(replace(view, usage=usage))

        return _with(view, await self._survey.usage.measure_after_growth(host_mounts(volume), has_grown))
