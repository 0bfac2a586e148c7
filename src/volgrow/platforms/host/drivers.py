"""Connections to this host's drivers, each made when it is first needed."""

import asyncio
from collections import defaultdict
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from volgrow.core.errors import BadInput, Refused
from volgrow.csi.terms import DriverInfo, VolumeInfo, VolumeRef, socket_path
from volgrow.platforms.host.builtin import BUILTIN_PLUGIN, BuiltinDriver
from volgrow.platforms.host.store import Store

if TYPE_CHECKING:
    from volgrow.csi.client import CsiClient

# A call that outlasts this is repeated, which resumes it.
CALL_SECONDS = 120
# For a question that a command can do without.
ANSWER_SECONDS = 10


@dataclass
class HostDriver:
    client: "CsiClient"
    info: DriverInfo
    _listed: dict[str, VolumeInfo] | None = None
    _listing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def look_up(self, volume: VolumeRef) -> VolumeInfo | None:
        """The volume as the driver sees it, or None if the driver has no way to say."""
        if "GET_VOLUME" in self.info.controller:
            return await self.client.get_volume(volume)
        if "LIST_VOLUMES" not in self.info.controller:
            return None
        async with self._listing:  # one list serves every file of an `apply`
            if self._listed is None:
                self._listed = await self.client.list_volumes()
        return self._listed.get(volume.volume_id)


class Drivers:
    def __init__(self, directory: Path, store: Store, resources: AsyncExitStack) -> None:
        self._directory, self._store, self._resources = directory, store, resources
        self._builtin: BuiltinDriver | None = None
        self._clients: dict[str, CsiClient] = {}
        self._described: dict[str, HostDriver] = {}
        self._connecting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def require_known(self, plugin_id: str) -> None:
        if plugin_id != BUILTIN_PLUGIN and plugin_id not in self._store.plugins():
            known = ", ".join([BUILTIN_PLUGIN, *self._store.plugins()])
            raise Refused(
                f"there is no plugin {plugin_id!r} on this host, which has {known}; "
                "add it with `volgrow plugin add ID ENDPOINT`"
            )

    async def get(self, plugin_id: str) -> HostDriver:
        """Raises `DriverError` while the driver is absent."""
        async with self._connecting[plugin_id]:
            endpoint = await self._endpoint(plugin_id)
            if endpoint not in self._described:
                client = await self.connect(endpoint)
                self._described[endpoint] = HostDriver(client, await client.describe())
            return self._described[endpoint]

    def doubt_all(self) -> None:
        """Ask for capabilities again, since a driver that was away may have come back changed."""
        self._described.clear()

    async def connect(self, endpoint: str) -> "CsiClient":
        from volgrow.csi.client import CsiClient  # `status` must not pay for gRPC

        if endpoint not in self._clients:
            self._clients[endpoint] = await self._resources.enter_async_context(CsiClient(endpoint, CALL_SECONDS))
        return self._clients[endpoint]

    async def _endpoint(self, plugin_id: str) -> str:
        if plugin_id != BUILTIN_PLUGIN:
            self.require_known(plugin_id)
            endpoint = self._store.plugins()[plugin_id]
            try:
                socket_path(endpoint)
            except BadInput as error:
                raise Refused(f"the plugin {plugin_id} is damaged, so add it again: {error}") from error
            return endpoint
        if self._builtin is None or not self._builtin.is_running:
            starting = BuiltinDriver(self._directory)
            self._resources.push_async_callback(starting.stop)
            await self.connect(starting.endpoint)  # we load gRPC while the driver does
            await starting.wait_until_listening()
            self._builtin = starting
        return self._builtin.endpoint
