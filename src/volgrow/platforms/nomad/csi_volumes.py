"""Changing Nomad's CSI volumes, to a size or to match a file."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace
from functools import partial

from volgrow.core.errors import BadInput, CannotLook, Refused
from volgrow.core.growth.budget import GrowthRecord
from volgrow.core.retry import COMMAND_BACKOFF
from volgrow.core.view import VolumeView
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.report import State
from volgrow.platforms.nomad import files, updates
from volgrow.platforms.nomad.client import ALL_NAMESPACES, NomadClient, is_addressable
from volgrow.platforms.nomad.facts import as_nomad
from volgrow.platforms.nomad.reading import NomadSurvey, Reading, read_record, view_of
from volgrow.platforms.nomad.records import NomadPlugin, NomadVolume
from volgrow.platforms.nomad.shared_reads import SharedReads
from volgrow.platforms.nomad.spec_files import SpecFiles
from volgrow.platforms.nomad.updates import Update
from volgrow.platforms.nomad.writing import ChangedMeanwhile, NomadExpansion, read_back, write
from volgrow.spec.volume import VolumeFile
from volgrow.workflow.changes import Action, Change, Plan

_Key = tuple[str, str]  # namespace and id
_Decide = Callable[[Reading], Awaitable[Update]]


def _key(view: VolumeView) -> _Key:
    return view.namespace or "default", view.name


class CsiVolumes:
    def __init__(self, client: NomadClient, survey: NomadSurvey, spec_files: SpecFiles, registers: bool | None) -> None:
        self._client, self._survey, self._files, self._registers = client, survey, spec_files, registers
        self._plugins = SharedReads[str, NomadPlugin | None]()
        self._stubs = SharedReads[str, dict[tuple[str, str], _Key]]()
        self._planned: dict[_Key, tuple[VolumeFile, Plan]] = {}
        self._retries: dict[_Key, _Decide] = {}
        self._lists_disks = True

    async def check(self, view: VolumeView, size_bytes: int) -> tuple[str, ...]:
        """Returns what else the write will do."""
        return (await self._decide_resize(size_bytes, await self._survey.one(*_key(view)))).notes

    async def request(self, view: VolumeView, size_bytes: int) -> VolumeView:
        return await self._change(await self._read_again(view), partial(self._decide_resize, size_bytes))

    async def request_for_autoscaler(self, seen: Reading, size_bytes: int, record: GrowthRecord) -> VolumeView:
        """Raises `Overtaken` unless the volume and its variable are both as they were seen."""
        reading = replace(await self._read_again(view_of(seen)), history=seen.history)
        update = await self._decide_resize(size_bytes, reading, keeps_limit=True)
        return await NomadExpansion(self._client, self._survey, update).run(record)

    async def with_one_listing(self, growing: Awaitable[list[Change]]) -> list[Change]:
        """A driver can only list all its disks, so after growing many we ask it once, at the end."""
        self._lists_disks = False
        try:
            changes = await growing
        finally:
            self._lists_disks = True
        self._survey.begin()
        return [await self._with_disk(change) for change in changes]

    async def _with_disk(self, change: Change) -> Change:
        view = as_nomad(change.report.view)
        if view.host_id or view.volume_bytes or view.faults or change.error or _key(view) not in self._retries:
            return change
        record = NomadVolume(
            id=view.name, namespace=_key(view)[0], plugin_id=view.driver or "", external_id=view.external_id
        )
        listed = view_of(await self._survey.with_disk(record))
        unseen = tuple(dict.fromkeys((*listed.unseen, *view.unseen)))
        report = diagnose(
            replace(view, volume_bytes=listed.volume_bytes, driver_warning=listed.driver_warning, unseen=unseen)
        )
        return replace(change, report=report, action=Action.FAILED if report.state is State.FAILED else change.action)

    async def follow(self, view: VolumeView) -> AsyncGenerator[VolumeView]:
        """Nomad retries nothing, so we do, for as long as the caller thinks that worthwhile."""
        for failures in itertools.count(1):
            if not view.faults:
                return
            await asyncio.sleep(COMMAND_BACKOFF.delay(failures))
            yield replace(view, request_dropped=False)  # until Nomad answers, this attempt may succeed
            self._survey.begin()
            reading = await self._survey.one(*_key(view))
            if reading.volume.create_index != as_nomad(view).create_index:
                raise ChangedMeanwhile(view.target, "replaced it")
            view = await self._change(reading, self._retries[_key(view)])
            yield view

    async def plan_file(self, file: VolumeFile) -> Plan:
        spec = file.volume
        if not is_addressable(spec.id):
            raise BadInput(f"{file.source}: Nomad could not read back a volume with the id {spec.id!r}; change it")
        self._files.check_filled(file)
        self._files.adopt(file)
        volume = await self._client.volume(spec.namespace, spec.id)
        chosen = files.as_chosen(file, self._registers, is_new=volume is None)
        plan = await (self._plan_existing(volume, chosen) if volume else self._plan_new(chosen))
        if volume is None:
            plan = replace(plan, notes=(files.describe_choice(file, self._registers), *plan.notes))
        other, _ = self._planned.setdefault((spec.namespace, spec.id), (chosen, plan))
        if other is not chosen:
            raise BadInput(f"{other.source} and {file.source} both define {spec.id} in namespace {spec.namespace}")
        return plan

    async def apply_file(self, file: VolumeFile) -> VolumeView:
        file, plan = self._planned[file.volume.namespace, file.volume.id]
        if plan.action in (Action.CREATED, Action.REGISTERED):
            return await self._add(file, plan)
        if not self._must_write(file, plan):
            return plan.view
        return await self._change(await self._read_again(plan.view), partial(self._decide_file, file))

    async def _plugin(self, plugin_id: str) -> NomadPlugin:
        plugin = await self._plugins.get(plugin_id, self._survey.began, partial(self._client.plugin, plugin_id))
        if isinstance(plugin, CannotLook):
            raise CannotLook(str(plugin)) from plugin
        if plugin is None:
            raise Refused(f"Nomad has no CSI plugin {plugin_id}; `nomad plugin status` lists those that run")
        return plugin

    async def _read_again(self, view: VolumeView) -> Reading:
        """Nomad has no check-and-set for volumes, so the best guard is a look just before the write."""
        reading = await self._survey.one(*_key(view))
        now = view_of(reading)
        if now.create_index != as_nomad(view).create_index:
            raise ChangedMeanwhile(view.target, "replaced it")
        if (now.requested_bytes, now.capacity_bytes, now.limit_bytes) != (
            view.requested_bytes,
            view.capacity_bytes,
            view.limit_bytes,
        ):
            raise ChangedMeanwhile(view.target)
        return reading

    async def _decide_resize(self, size_bytes: int, reading: Reading, *, keeps_limit: bool = False) -> Update:
        volume = reading.volume
        if file := self._files.file_for(volume.namespace, volume.id):
            updates.check_identity(volume, file)
        plugin = await self._plugin(volume.plugin_id)
        update = updates.resize_update(reading, plugin, file, size_bytes, keeps_limit=keeps_limit)
        self._files.check_secrets(volume.id, file)
        return update

    async def _decide_file(self, file: VolumeFile, reading: Reading) -> Update:
        return files.file_update(reading, await self._plugin(file.volume.plugin_id), file)

    async def _change(self, reading: Reading, decide: _Decide) -> VolumeView:
        update = await decide(reading)
        if not update.grows:
            await write(self._client, update)
            return view_of(replace(reading, volume=await read_back(self._client, reading.volume)))
        view = await NomadExpansion(self._client, self._survey, update, lists_disks=self._lists_disks).run(None)
        self._retries[_key(view)] = decide
        return view

    def _must_write(self, file: VolumeFile, plan: Plan) -> bool:
        """New secrets or mount flags look like no change, since Nomad hides the old ones."""
        has_hidden = file.volume.secrets or (file.volume.mount_flags and self._files.knows_secrets(file))
        return plan.action is not Action.UNCHANGED or bool(has_hidden)

    async def _plan_existing(self, volume: NomadVolume, file: VolumeFile) -> Plan:
        reading = await self._survey.around(volume)
        plan = files.plan_existing(reading, await self._plugin(volume.plugin_id), file)
        if writes := self._must_write(file, plan):
            await self._decide_file(file, reading)
            self._files.check_secrets(volume.id, file)
        return files.with_hidden_changes(plan, volume, file, writes=writes)

    async def _planned_reading(self, file: VolumeFile) -> Reading:
        record = files.planned_record(file.volume)
        reading = await self._survey.with_disk(record) if record.external_id else Reading(record)
        return replace(reading, write_flags=self._files.flags_for(record.namespace, record.id), now=self._client.now())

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

    async def _list_names(self) -> dict[tuple[str, str], _Key]:
        stubs = await self._client.volume_stubs(ALL_NAMESPACES)
        return {(stub.plugin_id, stub.name): (stub.namespace, stub.id) for stub in stubs}

    async def _reserve_name(self, file: VolumeFile) -> None:
        """A driver answers a name that it knows with that disk, and two volumes would then share it."""
        owners = await self._stubs.get(ALL_NAMESPACES, 0, self._list_names)
        if isinstance(owners, CannotLook):
            raise CannotLook(str(owners)) from owners
        spec = file.volume
        namespace, owner = owners.setdefault((spec.plugin_id, spec.name), (spec.namespace, spec.id))
        if (namespace, owner) != (spec.namespace, spec.id):
            problem = (
                f"volume {owner} in namespace {namespace} has the name {spec.name!r} too, so they would share a disk"
            )
            raise Refused(f"{file.source}: {problem}; change the name")

    async def _add(self, file: VolumeFile, plan: Plan) -> VolumeView:
        planned = await self._planned_reading(file)
        if await self._client.volume(*_key(plan.view)):
            raise ChangedMeanwhile(plan.view.target, "added it")
        await self._client.write(*files.first_write(planned, file.volume))
        reading = replace(planned, volume=await read_record(self._client, *_key(plan.view)))
        if plan.action is Action.REGISTERED and plan.size_bytes:
            return await self._change(reading, partial(self._decide_file, file))
        return view_of(reading)
