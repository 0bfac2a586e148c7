"""The calls that we make to Nomad."""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from datetime import datetime
from enum import StrEnum
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from volgrow.platforms.nomad.facts import DRIVER_CALL_SECONDS
from volgrow.platforms.nomad.records import (
    ClientStats,
    DiskPage,
    DynamicVolume,
    DynamicVolumeReply,
    ListedDisk,
    NomadPlugin,
    NomadVolume,
    Variable,
)
from volgrow.platforms.nomad.transport import NomadRequest, NomadTransport, Rejected, Unreadable

Decoded = TypeVar("Decoded")

ALL_NAMESPACES = "*"
_WATCH_SECONDS = 20
_STATISTICS_SECONDS = 5  # one hung mount blocks a client's whole reply
_PLUGIN_READ = 'plugin { policy = "read" }'
_NODE_READ = 'node { policy = "read" }'
_VARIABLES = 'variables { path "volgrow/*" { capabilities = ["read", "write"] } }'


class Route(StrEnum):
    """For a volume that Nomad knows, the two differ only in that REGISTER ends by asking the driver to validate it."""

    CREATE = "/create"
    REGISTER = ""


def is_addressable(name: str) -> bool:
    """Nomad splits a path after decoding it, so no quoting lets these into one."""
    return "/" not in name and name not in (".", "..")


def _quote(name: str) -> str:
    return quote(name, safe="", errors="replace")


def _read_volume(namespace: str, volume_id: str) -> NomadRequest:
    action = f"read volume {volume_id} in namespace {namespace}"
    return NomadRequest(f"volume/csi/{_quote(volume_id)}", action, "csi-read-volume", {"namespace": namespace})


def _where(namespace: str) -> str:
    return "any namespace" if namespace == ALL_NAMESPACES else f"namespace {namespace}"


class NomadClient:
    def __init__(self, transport: NomadTransport) -> None:
        self._transport = transport

    def now(self) -> datetime:
        """By Nomad's clock, since ours may be hours wrong."""
        return self._transport.clock.now()

    async def _find(self, request: NomadRequest, reply_type: type[Decoded]) -> Decoded | None:
        try:
            return (await self._transport.send(request, reply_type))[0]
        except Unreadable as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    async def _pages(
        self, request: NomadRequest, page_type: type[Decoded], token_of: Callable[[Decoded], str] = lambda _: ""
    ) -> AsyncIterator[Decoded]:
        """Asks for no page size. With one, Nomad repeats or skips volumes where one namespace's name begins with
        another's, and cuts short the list of a driver that has no pages."""
        tokens = [""]
        while True:
            query = {**request.query, "next_token": tokens[-1]}
            page, headers = await self._transport.send(replace(request, query=query), page_type)
            yield page
            if not (token := headers.get("X-Nomad-NextToken") or token_of(page)):
                return
            if token in tokens:
                raise Unreadable(f"cannot {request.action}: the list repeats itself", HTTPStatus.OK)
            tokens.append(token)

    async def volume(self, namespace: str, volume_id: str) -> NomadVolume | None:
        return await self._find(_read_volume(namespace, volume_id), NomadVolume) if is_addressable(volume_id) else None

    async def versions(self, volume: NomadVolume) -> AsyncIterator[NomadVolume]:
        """The volume now, and after each write to any volume."""
        request, index = _read_volume(volume.namespace, volume.id), None
        while True:
            query = {**request.query, "index": index, "wait": f"{_WATCH_SECONDS}s"}
            version, headers = await self._transport.send(replace(request, query=query), NomadVolume)
            yield version
            if not (index := headers.get("X-Nomad-Index")):
                return

    async def volume_stubs(self, namespace: str, prefix: str = "") -> list[NomadVolume]:
        query = {"type": "csi", "namespace": namespace, "prefix": prefix}
        request = NomadRequest("volumes", f"list the volumes in {_where(namespace)}", "csi-read-volume", query)
        return [stub async for page in self._pages(request, list[NomadVolume]) for stub in page]

    async def disks(self, namespace: str, plugin_id: str) -> dict[str, ListedDisk]:
        """What the driver itself lists, by external id. The namespace serves only to check the token."""
        query = {"namespace": namespace, "plugin_id": plugin_id}
        request = NomadRequest("volumes/external", f"list the disks of plugin {plugin_id}", "csi-read-volume", query)
        pages = self._pages(request, DiskPage, lambda page: page.next_token)
        return {disk.external_id: disk async for page in pages for disk in page.volumes or ()}

    async def plugin(self, plugin_id: str) -> NomadPlugin | None:
        request = NomadRequest(f"plugin/csi/{_quote(plugin_id)}", f"read plugin {plugin_id}", _PLUGIN_READ)
        return await self._find(request, NomadPlugin) if is_addressable(plugin_id) else None

    async def has_namespace(self, namespace: str) -> bool:
        request = NomadRequest(f"namespace/{_quote(namespace)}", f"read namespace {namespace}", "csi-read-volume")
        return is_addressable(namespace) and await self._find(request, dict[str, Any]) is not None

    async def write(self, route: Route, fields: dict[str, Any], claims: int = 0) -> None:
        """Returns when every driver call has ended: the controller's, one for each claim, and the validation."""
        flags = (fields["MountOptions"] or {}).get("MountFlags") or ()
        request = NomadRequest(
            f"volume/csi/{_quote(fields['ID'])}{route}",
            f"write volume {fields['ID']} in namespace {fields['Namespace']}",
            f"csi-write-volume and {_PLUGIN_READ}",
            {"namespace": fields["Namespace"]},
            body=msgspec.json.encode({"Volumes": [fields]}),
            private=(*(fields["Secrets"] or {}).values(), *flags),
            seconds=DRIVER_CALL_SECONDS * (claims + 3),
        )
        await self._transport.send(request, object)

    async def host_volume_stubs(self, namespace: str) -> list[DynamicVolume]:
        """Empty for a token that may not read them, and before Nomad 1.10."""
        action = f"list the host volumes in {_where(namespace)}"
        request = NomadRequest("volumes", action, "host-volume-read", {"type": "host", "namespace": namespace})
        return [stub async for page in self._pages(request, list[DynamicVolume]) for stub in page]

    async def host_volume(self, namespace: str, volume_id: str) -> DynamicVolume | None:
        action = f"read host volume {volume_id} in namespace {namespace}"
        request = NomadRequest(f"volume/host/{_quote(volume_id)}", action, "host-volume-read", {"namespace": namespace})
        return await self._find(request, DynamicVolume)

    async def write_host_volume(self, fields: dict[str, Any], *, registers: bool) -> DynamicVolume:
        """Returns when the plugin has run. Only fields with an ID update a volume."""
        verb = "register" if registers else "create"
        request = NomadRequest(
            f"volume/host/{verb}",
            f"write host volume {fields['Name']} in namespace {fields['Namespace']}",
            f"host-volume-{verb}",
            {"namespace": fields["Namespace"]},
            body=msgspec.json.encode({"Volume": fields}),
            seconds=DRIVER_CALL_SECONDS,
        )
        return (await self._transport.send(request, DynamicVolumeReply))[0].volume

    async def client_stats(self, node_id: str) -> ClientStats:
        action, query = f"read the statistics of node {node_id[:8]}", {"node_id": node_id}
        request = NomadRequest("client/stats", action, _NODE_READ, query, seconds=_STATISTICS_SECONDS)
        return (await self._transport.send(request, ClientStats))[0]

    async def variable_stubs(self, namespace: str, prefix: str) -> list[Variable]:
        query = {"namespace": namespace, "prefix": prefix}
        request = NomadRequest("vars", f"list the variables in {_where(namespace)}", _VARIABLES, query)
        return [stub async for page in self._pages(request, list[Variable]) for stub in page]

    async def variable(self, namespace: str, path: str) -> Variable | None:
        action = f"read variable {path} in namespace {namespace}"
        return await self._find(NomadRequest(f"var/{path}", action, _VARIABLES, {"namespace": namespace}), Variable)

    async def swap_variable(self, variable: Variable) -> Variable | None:
        """Stores it only if the stored one still has its index, where 0 means absent. Otherwise returns None."""
        request = NomadRequest(
            f"var/{variable.path}",
            f"write variable {variable.path} in namespace {variable.namespace}",
            _VARIABLES,
            {"namespace": variable.namespace, "cas": str(variable.modify_index)},
            body=msgspec.json.encode({"Namespace": variable.namespace, "Items": variable.items}),
        )
        try:
            return (await self._transport.send(request, Variable))[0]
        except Rejected as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            return None
