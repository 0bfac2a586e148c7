"""One list and one watch of each kind for a whole command, however many PVCs it follows."""

import asyncio
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.informer import Informer
from volgrow.kube.objects import Object
from volgrow.kube.resources import Resource

T = TypeVar("T", bound=Object)
_RELIST_SECONDS = 2  # how long a list, or a failure to list, serves once no watch keeps it current


def _give_up(error: ApiError) -> None:
    raise error


class _Watched:
    def __init__(self, informer: Informer[Any], relist_seconds: float) -> None:
        self.informer = informer
        self.listed = asyncio.create_task(informer.synced.wait(), name="list")
        self.running = asyncio.create_task(informer.run(), name="watch")
        self.serves_until = asyncio.get_running_loop().time() + relist_seconds

    @property
    def is_outdated(self) -> bool:
        return self.running.done() and asyncio.get_running_loop().time() > self.serves_until

    async def close(self) -> None:
        self.listed.cancel()
        self.running.cancel()
        await asyncio.gather(self.listed, self.running, return_exceptions=True)


class SharedLists:
    def __init__(
        self,
        client: ApiClient,
        relist_seconds: float = _RELIST_SECONDS,
        on_change: Callable[[Resource[Any]], None] = lambda _: None,
    ) -> None:
        self._client, self._relist_seconds, self._on_change = client, relist_seconds, on_change
        self._watched: dict[tuple[Resource[Any], str | None, str | None, str | None], _Watched] = {}

    async def read(
        self, resource: Resource[T], namespace: str | None, fields: str | None = None, labels: str | None = None
    ) -> Collection[T]:
        """The objects as they are now, give or take a watch's delay. Raises `ApiError` if they cannot be listed."""
        old = watched = self._watched.get(key := (resource, namespace, fields, labels))
        if watched is None or watched.is_outdated:
            informer = Informer(
                self._client,
                resource,
                namespace,
                fields=fields,
                labels=labels,
                on_change=lambda *_: self._on_change(resource),
                on_error=_give_up,
            )
            watched = self._watched[key] = _Watched(informer, self._relist_seconds)
            if old:
                await old.close()
        await asyncio.wait([watched.listed, watched.running], return_when=asyncio.FIRST_COMPLETED)
        if not watched.informer.synced.is_set():
            watched.running.result()
        return watched.informer.values()

    async def aclose(self) -> None:
        for watched in self._watched.values():
            await watched.close()
