"""Nomad as a platform: finds what a name stands for, and hands each volume to the code for its type."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

from volgrow.core.errors import BadInput, CannotLook
from volgrow.core.targets import Scope
from volgrow.core.view import VolumeView
from volgrow.platforms.nomad.client import ALL_NAMESPACES, NomadClient
from volgrow.platforms.nomad.config import load_config
from volgrow.platforms.nomad.csi_volumes import CsiVolumes
from volgrow.platforms.nomad.facts import NomadView, as_nomad
from volgrow.platforms.nomad.host_volumes.changing import DynamicVolumes
from volgrow.platforms.nomad.host_volumes.reading import DynamicSurvey
from volgrow.platforms.nomad.per_alloc import member_index
from volgrow.platforms.nomad.reading import NomadSurvey, no_such_volume, view_of
from volgrow.platforms.nomad.spec_files import SpecFiles
from volgrow.platforms.nomad.transport import NomadTransport, Unreadable
from volgrow.spec.volume import VolumeFile
from volgrow.workflow.changes import Plan
from volgrow.workflow.platform import PlatformOptions


@asynccontextmanager
async def open_platform(
    scope: Scope, options: PlatformOptions, *, is_unattended: bool = False
) -> AsyncIterator["NomadPlatform"]:
    """Unattended, a bad file stops only its own volume."""
    config = load_config(os.environ)
    namespace = scope.namespace_or(config.namespace) or ALL_NAMESPACES
    home = next(name for name in (namespace, config.namespace, "default") if name != ALL_NAMESPACES)
    files = SpecFiles(options, home)
    files.check_named(only_absent=is_unattended)
    async with aclosing(NomadTransport(config)) as transport:
        yield NomadPlatform(NomadClient(transport), namespace, files, options)


class NomadPlatform:
    def __init__(self, client: NomadClient, namespace: str, files: SpecFiles, options: PlatformOptions) -> None:
        self.client, self.namespace, self.files = client, namespace, files
        self.survey = NomadSurvey(client, files)
        self.csi = CsiVolumes(client, self.survey, files, options.registers)
        self.warn: Callable[[str], None] = lambda _: None  # hears what a checked request will do besides growing
        self._host_survey = DynamicSurvey(client, self.survey, files)
        self._host = DynamicVolumes(client, self._host_survey, files, options.registers)
        self._per_alloc = options.per_alloc

    async def views(self, name: str | None) -> list[VolumeView]:
        """A name is a CSI volume's id, else a host volume's name or id, else what per_alloc volumes share."""
        self.survey.begin()
        if name is None:
            return list(await self._every())
        namespace, denial = self.one_namespace(), None
        try:
            if not self._per_alloc and (volume := await self.client.volume(namespace, name)):
                return [view_of(await self.survey.around(volume))]
        except Unreadable as error:  # a token may be for host volumes alone
            denial = error
        try:
            found = [] if self._per_alloc else await self._host_survey.named(namespace, lambda each: each == name)
        except CannotLook as error:
            raise denial or error from None
        if not found and denial:
            raise denial
        if not (found := found or await self._members(namespace, name)):
            raise no_such_volume(namespace, f"{name}[0], or any other {name}[N]," if self._per_alloc else name)
        return list(found)

    async def _every(self) -> list[NomadView]:
        try:
            stubs = await self.client.volume_stubs(self.namespace)
        except Unreadable as denial:
            try:
                hosted = await self._host_survey.every(self.namespace, set())
            except CannotLook:
                hosted = []
            if not hosted:
                raise denial from None
            return [replace(view, unseen=(*view.unseen, f"any CSI volumes: {denial}")) for view in hosted]
        views = [view_of(reading) for reading in await self.survey.every(self.namespace, stubs)]
        try:
            return views + await self._host_survey.every(self.namespace, {(stub.namespace, stub.id) for stub in stubs})
        except CannotLook as error:
            if not views:
                raise
            return [replace(view, unseen=(*view.unseen, f"any host volumes: {error}")) for view in views]

    async def _members(self, namespace: str, source: str) -> list[NomadView]:
        def is_member(name: str) -> bool:
            return member_index(name, source) is not None

        try:
            stubs = [stub for stub in await self.client.volume_stubs(namespace, f"{source}[") if is_member(stub.id)]
        except Unreadable:
            if not (hosted := await self._host_survey.named(namespace, is_member)):
                raise
            return hosted
        views = [view_of(reading) for reading in await self.survey.every(namespace, stubs)]
        views = views or await self._host_survey.named(namespace, is_member)
        return sorted(views, key=lambda view: member_index(view.label, source) or 0)

    def _volumes(self, view: VolumeView) -> CsiVolumes | DynamicVolumes:
        return self._host if as_nomad(view).host_id else self.csi

    async def check(self, view: VolumeView, size_bytes: int) -> None:
        for note in await self._volumes(view).check(view, size_bytes):
            self.warn(note)

    async def check_together(self, plans: Sequence[Plan], warn: Callable[[str], None]) -> None:
        """Only a driver knows what room its volumes share."""

    async def request(self, view: VolumeView, size_bytes: int) -> VolumeView:
        return await self._volumes(view).request(view, size_bytes)

    def follow(self, view: VolumeView) -> AsyncGenerator[VolumeView]:
        """Only a CSI driver's fault can pass, and any other view has none."""
        return self.csi.follow(view)

    async def plan_file(self, file: VolumeFile) -> Plan:
        return await (self._host if file.host else self.csi).plan_file(self._placed(file))

    async def apply_file(self, file: VolumeFile) -> VolumeView:
        return await (self._host if file.host else self.csi).apply_file(self._placed(file))

    def one_namespace(self) -> str:
        if self.namespace == ALL_NAMESPACES:
            raise BadInput("the namespace is *, but a volume is in one namespace; name it with -n")
        return self.namespace

    def _placed(self, file: VolumeFile) -> VolumeFile:
        """As in Nomad, a file's own namespace wins."""
        return replace(file, volume=replace(file.volume, namespace=file.volume.namespace or self.one_namespace()))
