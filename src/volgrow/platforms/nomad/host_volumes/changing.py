"""Making, growing and updating dynamic host volumes."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from volgrow.core.errors import BadInput, CannotLook, NotFound, Refused
from volgrow.core.sizes import format_exact
from volgrow.core.view import VolumeView
from volgrow.diagnosis.refusals import refusal
from volgrow.platforms.nomad.client import NomadClient
from volgrow.platforms.nomad.facts import NomadView, as_nomad
from volgrow.platforms.nomad.host_volumes import updates
from volgrow.platforms.nomad.host_volumes.reading import DynamicSurvey
from volgrow.platforms.nomad.host_volumes.updates import HostWrite
from volgrow.platforms.nomad.reading import no_such_volume
from volgrow.platforms.nomad.records import DynamicVolume
from volgrow.platforms.nomad.spec_files import SpecFiles
from volgrow.platforms.nomad.writing import ChangedMeanwhile
from volgrow.spec.volume import VolumeFile
from volgrow.workflow.changes import Action, Plan

_PENDING_SECONDS = 30  # until its client has told the servers of it
_POLL_SECONDS = 0.2


def _describes(file: VolumeFile, volume: DynamicVolume) -> bool:
    assert file.host
    if file.volume.id:
        return file.volume.id == volume.id
    is_placed = file.host.node_id in ("", volume.node_id) and file.host.node_pool in (
        "",
        volume.node_pool or file.host.node_pool,
    )
    return volume.name == file.volume.name and (is_placed or file.host.node_id == volume.node_id)


class DynamicVolumes:
    def __init__(self, client: NomadClient, survey: DynamicSurvey, files: SpecFiles, registers: bool | None) -> None:
        self._client, self._survey, self._files, self._registers = client, survey, files, registers
        self._planned: dict[str, tuple[Plan, HostWrite, DynamicVolume | None]] = {}  # by the file's source
        self._sources: dict[object, str] = {}  # by the volume

    async def check(self, view: VolumeView, size_bytes: int) -> tuple[str, ...]:
        return (await self._decide_resize(as_nomad(view), size_bytes)).notes

    async def request(self, view: VolumeView, size_bytes: int) -> VolumeView:
        return await self._send(await self._decide_resize(as_nomad(view), size_bytes), as_nomad(view))

    async def _decide_resize(self, view: NomadView, size_bytes: int) -> HostWrite:
        volume = await self._read(view.namespace or "default", view.host_id or "")
        now = self._survey.view_of(volume, view.name)
        if (now.requested_bytes, now.capacity_bytes) != (view.requested_bytes, view.capacity_bytes):
            raise ChangedMeanwhile(view.target)
        files = self._files.candidates(volume.namespace, volume.name, is_host=True)
        file = next((file for file in files if _describes(file, volume)), None)
        return updates.resize_write(volume, now, file, size_bytes)

    async def _read(self, namespace: str, volume_id: str) -> DynamicVolume:
        if (volume := await self._client.host_volume(namespace, volume_id)) is None:
            raise no_such_volume(namespace, volume_id)
        return volume

    async def _find(self, file: VolumeFile, since: float | None = None) -> DynamicVolume | None:
        spec = file.volume
        if spec.id:
            return await self._read(spec.namespace, spec.id)
        matches = [stub for stub in await self._survey.stubs(spec.namespace, since) if _describes(file, stub)]
        if len(matches) > 1:
            nodes = ", ".join(stub.node_id for stub in matches)
            raise Refused(f"{file.source}: several nodes have a host volume {spec.name} ({nodes}); add a node_id")
        return await self._read(spec.namespace, matches[0].id) if matches else None

    async def _name_is_shared(self, file: VolumeFile, volume: DynamicVolume | None) -> bool:
        """Whether its name, as a target, would lead a command to another volume too."""
        spec = file.volume
        with suppress(CannotLook):
            if await self._client.volume(spec.namespace, spec.name):
                return True
        stubs = await self._survey.stubs(spec.namespace)
        return any(stub.name == spec.name and not (volume and stub.id == volume.id) for stub in stubs)

    async def plan_file(self, file: VolumeFile) -> Plan:
        assert file.host
        spec, volume = file.volume, await self._find(file)
        key = volume.id if volume else (spec.namespace, spec.name, file.host.node_id, file.host.node_pool)
        if (other := self._sources.setdefault(key, file.source)) != file.source:
            raise BadInput(f"{other} and {file.source} both define {spec.name} in namespace {spec.namespace}")
        self._files.adopt(file)
        name = volume.id if volume and await self._name_is_shared(file, volume) else spec.name
        if volume:
            view = await self._survey.measured(volume, name)
            write = updates.file_write(volume, view, file)
        else:
            if not await self._client.has_namespace(spec.namespace):
                raise NotFound(
                    f"{file.source}: Nomad has no namespace {spec.namespace}; `nomad namespace list` shows them"
                )
            write = updates.first_write(file, self._registers)
            planned = DynamicVolume(id="", namespace=spec.namespace, plugin_id=write.spec.plugin_id, name=spec.name)
            view = self._survey.view_of(planned, name)
        sets_size = write.action in (Action.CREATED, Action.GROWN)
        plan = Plan(view, write.action, write.spec.capacity_min_bytes or None if sets_size else None, write.notes)
        self._planned[file.source] = plan, write, volume
        return plan

    async def apply_file(self, file: VolumeFile) -> VolumeView:
        plan, write, volume = self._planned[file.source]
        if plan.action is Action.UNCHANGED:
            return plan.view
        # Without an id, Nomad would put a second volume of this name on another node.
        now = await (self._read(volume.namespace, volume.id) if volume else self._find(file, time.monotonic()))
        if (now and now.modify_index) != (volume and volume.modify_index):
            raise ChangedMeanwhile(plan.view.target, "changed it" if volume else "added it")
        is_shared = await self._name_is_shared(file, volume)
        view = await self._send(write, as_nomad(plan.view))
        return replace(view, name=view.host_id or view.name) if is_shared else view

    async def _send(self, write: HostWrite, before: NomadView) -> NomadView:
        reply = await self._client.write_host_volume(write.fields, registers=write.registers)
        deadline = time.monotonic() + _PENDING_SECONDS
        while (
            volume := await self._read(reply.namespace, reply.id)
        ).state == "pending" and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        view = await self._survey.measured_after(volume, before)
        if write.action is Action.GROWN and not view.capacity_bytes:
            detail = f"its plugin {view.driver} was asked for {format_exact(volume.min_bytes)}, and reported no size"
            raise refusal("size-ignored", replace(view, usage=None), detail)
        return view
