"""Nomad's CSI volumes as a platform."""

import asyncio
import itertools
import os
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial

from volgrow.core.errors import BadInput, Refused
from volgrow.core.retry import COMMAND_BACKOFF
from volgrow.core.targets import Scope
from volgrow.core.view import VolumeView
from volgrow.platforms.nomad import files, updates
from volgrow.platforms.nomad.client import ALL_NAMESPACES, NomadClient, is_addressable
from volgrow.platforms.nomad.config import load_config
from volgrow.platforms.nomad.reading import NomadSurvey, Reading, read_record, view_of
from volgrow.platforms.nomad.records import NomadPlugin, NomadVolume
from volgrow.platforms.nomad.transport import NomadTransport
from volgrow.platforms.nomad.updates import Update
from volgrow.platforms.nomad.writing import send
from volgrow.spec.files import read_volume_file
from volgrow.spec.volume import VolumeFile
from volgrow.workflow.changes import Action, Plan
from volgrow.workflow.platform import PlatformOptions

_Key = tuple[str, str]  # namespace and id
_Decide = Callable[[Reading], Awaitable[Update]]


@asynccontextmanager
async def open_platform(scope: Scope, options: PlatformOptions) -> AsyncIterator["NomadPlatform"]:
    config = load_config(os.environ)
    namespace = scope.namespace_or(config.namespace) or ALL_NAMESPACES
    spec_file = read_volume_file(options.spec_paths[0]) if options.spec_paths else None
    async with aclosing(NomadTransport(config)) as transport:
        yield NomadPlatform(NomadClient(transport), namespace, spec_file, no_secrets=options.no_secrets)


def _key(view: VolumeView) -> _Key:
    return view.namespace or "default", view.name


class NomadPlatform:
    def __init__(self, client: NomadClient, namespace: str, spec_file: VolumeFile | None, *, no_secrets: bool) -> None:
        self._client = client
        self._namespace = namespace
        self._spec_file = spec_file
        self._no_secrets = no_secrets
        self._survey = NomadSurvey(client)  # the look that plans are made from
        self._plugins: dict[str, NomadPlugin] = {}
        self._planned: dict[_Key, tuple[VolumeFile, Plan]] = {}
        self._disk_names: dict[tuple[str, str], _Key] | None = None  # by plugin and name
        self._retries: dict[_Key, _Decide] = {}

    async def views(self, name: str | None) -> list[VolumeView]:
        self._survey = NomadSurvey(self._client)
        if name is None:
            return [view_of(reading) for reading in await self._survey.every(self._namespace)]
        return [view_of(await self._survey.one(self._one_namespace(), name))]

    async def check(self, view: VolumeView, size_bytes: int) -> None:
        await self._decide_resize(size_bytes, await self._survey.one(*_key(view)))

    async def check_together(self, plans: Sequence[Plan], warn: Callable[[str], None]) -> None:
        """Only a driver knows what room its volumes share."""

    async def request(self, view: VolumeView, size_bytes: int) -> VolumeView:
        return await self._change(await self._read_again(view), partial(self._decide_resize, size_bytes))

    async def follow(self, view: VolumeView) -> AsyncGenerator[VolumeView]:
        """Nomad retries nothing, so we do, for as long as the caller thinks that worthwhile."""
        for failures in itertools.count(1):
            if not view.faults:
                return
            await asyncio.sleep(COMMAND_BACKOFF.delay(failures))
            yield replace(view, request_dropped=False)  # until Nomad answers, this attempt may succeed
            view = await self._change(await NomadSurvey(self._client).one(*_key(view)), self._retries[_key(view)])
            yield view

    async def plan_file(self, file: VolumeFile) -> Plan:
        file = self._placed(file)
        spec = file.volume
        if not is_addressable(spec.id):
            raise BadInput(f"{file.source}: Nomad could not read back a volume with the id {spec.id!r}; change it")
        volume = await self._client.volume(spec.namespace, spec.id)
        plan = await (self._plan_existing(volume, file) if volume else self._plan_new(file))
        other, _ = self._planned.setdefault((spec.namespace, spec.id), (file, plan))
        if other is not file:
            raise BadInput(f"{other.source} and {file.source} both define {spec.id} in namespace {spec.namespace}")
        return plan

    async def apply_file(self, file: VolumeFile) -> VolumeView:
        spec = self._placed(file).volume
        file, plan = self._planned[spec.namespace, spec.id]
        if plan.action in (Action.CREATED, Action.REGISTERED):
            return await self._add(file, plan)
        if not self._must_write(file, plan):
            return plan.view
        return await self._change(await self._read_again(plan.view), partial(self._decide_file, file))

    def _one_namespace(self) -> str:
        if self._namespace == ALL_NAMESPACES:
            raise BadInput("the namespace is *, but a volume is in one namespace; name it with -n")
        return self._namespace

    def _placed(self, file: VolumeFile) -> VolumeFile:
        """As in Nomad, a file's own namespace wins."""
        return replace(file, volume=replace(file.volume, namespace=file.volume.namespace or self._one_namespace()))

    async def _plugin(self, plugin_id: str) -> NomadPlugin:
        if plugin_id not in self._plugins:
            if (plugin := await self._client.plugin(plugin_id)) is None:
                raise Refused(f"Nomad has no CSI plugin {plugin_id}; `nomad plugin status` lists those that run")
            self._plugins[plugin_id] = plugin
        return self._plugins[plugin_id]

    async def _read_again(self, view: VolumeView) -> Reading:
        """Nomad has no check-and-set, so the best guard is a look just before the write."""
        reading = await self._survey.one(*_key(view))
        now = view_of(reading)
        if (now.requested_bytes, now.capacity_bytes) != (view.requested_bytes, view.capacity_bytes):
            raise Refused(f"{view.target}: someone else changed its size meanwhile; look at it and run this again")
        return reading

    async def _decide_resize(self, size_bytes: int, reading: Reading) -> Update:
        volume, file = reading.volume, self._spec_file
        if file:
            updates.check_identity(volume, file)
        update = updates.resize_update(reading, await self._plugin(volume.plugin_id), file, size_bytes)
        if not self._no_secrets:
            updates.check_secrets(volume, file)
        return update

    async def _decide_file(self, file: VolumeFile, reading: Reading) -> Update:
        return files.file_update(reading, await self._plugin(file.volume.plugin_id), file)

    async def _change(self, reading: Reading, decide: _Decide) -> VolumeView:
        view = await send(self._client, await decide(reading))
        self._retries[_key(view)] = decide
        return view

    def _must_write(self, file: VolumeFile, plan: Plan) -> bool:
        """New secrets or mount flags look like no change, since Nomad hides the old ones."""
        has_hidden = file.volume.secrets or (file.volume.mount_flags and self._no_secrets)
        return plan.action is not Action.UNCHANGED or bool(has_hidden)

    async def _plan_existing(self, volume: NomadVolume, file: VolumeFile) -> Plan:
        reading = await self._survey.with_disk(volume)
        plan = files.plan_existing(reading, await self._plugin(volume.plugin_id), file)
        if self._must_write(file, plan):
            await self._decide_file(file, reading)
            if not self._no_secrets:
                updates.check_secrets(volume, file)
        return plan

    async def _planned_reading(self, file: VolumeFile) -> Reading:
        record = files.planned_record(file.volume)
        return await self._survey.with_disk(record) if record.external_id else Reading(record)

    async def _plan_new(self, file: VolumeFile) -> Plan:
        spec = file.volume
        # Nomad would notice only after the driver had made the disk, and then forget the disk.
        if not await self._client.has_namespace(spec.namespace):
            raise Refused(f"{file.source}: Nomad has no namespace {spec.namespace}; `nomad namespace list` shows them")
        plugin = await self._plugin(spec.plugin_id)
        plan = files.plan_new(await self._planned_reading(file), plugin, file)
        if plan.action is Action.CREATED:
            await self._reserve_name(file)
        return plan

    async def _reserve_name(self, file: VolumeFile) -> None:
        """A driver answers a name that it knows with that disk, and two volumes would then share it."""
        if self._disk_names is None:
            stubs = await self._client.volume_stubs(ALL_NAMESPACES)
            known = {(stub.plugin_id, stub.name): (stub.namespace, stub.id) for stub in stubs}
            self._disk_names = known | (self._disk_names or {})
        spec = file.volume
        namespace, owner = self._disk_names.setdefault((spec.plugin_id, spec.name), (spec.namespace, spec.id))
        if (namespace, owner) != (spec.namespace, spec.id):
            problem = (
                f"volume {owner} in namespace {namespace} has the name {spec.name!r} too, so they would share a disk"
            )
            raise Refused(f"{file.source}: {problem}; change the name")

    async def _add(self, file: VolumeFile, plan: Plan) -> VolumeView:
        planned = await self._planned_reading(file)
        if await self._client.volume(*_key(plan.view)):
            raise Refused(f"{plan.view.target}: someone else added it meanwhile; run this again")
        await self._client.write(*files.first_write(planned, file.volume))
        reading = replace(planned, volume=await read_record(self._client, *_key(plan.view)))
        if plan.action is Action.REGISTERED and plan.size_bytes:
            return await self._change(reading, partial(self._decide_file, file))
        return view_of(reading)
