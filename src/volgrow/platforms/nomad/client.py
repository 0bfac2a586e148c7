"""The calls that we make to Nomad."""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from enum import StrEnum
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from volgrow.platforms.nomad.records import Disk, DiskPage, NomadPlugin, NomadVolume
from volgrow.platforms.nomad.transport import NomadRequest, NomadTransport, Unreadable

Decoded = TypeVar("Decoded")

ALL_NAMESPACES = "*"
_PAGE_SIZE = 100
_WATCH_SECONDS = 20
_DRIVER_CALL_SECONDS = 120  # Nomad's deadline for each call that it makes while we wait
_PLUGIN_READ = 'plugin { policy = "read" }'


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


class NomadClient:
    def __init__(self, transport: NomadTransport) -> None:
        self._transport = transport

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
        tokens = [""]
        while True:
            query = {**request.query, "per_page": _PAGE_SIZE, "next_token": tokens[-1]}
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

    async def volume_stubs(self, namespace: str, plugin_id: str | None = None) -> list[NomadVolume]:
        where = "any namespace" if namespace == ALL_NAMESPACES else f"namespace {namespace}"
        query = {"type": "csi", "namespace": namespace, "plugin_id": plugin_id}
        request = NomadRequest("volumes", f"list the volumes in {where}", "csi-read-volume", query)
        return [stub async for page in self._pages(request, list[NomadVolume]) for stub in page]

    async def disks(self, namespace: str, plugin_id: str) -> dict[str, Disk]:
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
            seconds=_DRIVER_CALL_SECONDS * (claims + 3),
        )
        await self._transport.send(request, object)
