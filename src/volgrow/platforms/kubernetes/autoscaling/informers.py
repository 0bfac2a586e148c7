"""Watched copies of the objects that the autoscaler decides from, so that a pass need not ask for them."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, NoReturn

from volgrow.core.targets import Scope
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.informer import Informer
from volgrow.kube.resources import NAMESPACES, NODES, STATEFULSETS, path_segment
from volgrow.platforms.kubernetes.autoscaling.sources import PolicySources
from volgrow.platforms.kubernetes.objects import STORAGE_CLASSES
from volgrow.platforms.kubernetes.pvc.objects import PVCS
from volgrow.platforms.kubernetes.statefulsets import StatefulSet


def named(name: str | None) -> str | None:
    """A field selector."""
    return None if name is None else f"metadata.name={path_segment(name)}"


def give_up(error: ApiError) -> NoReturn:
    raise error


class ClusterInformers:
    def __init__(
        self, client: ApiClient, name: str | None, scope: Scope, on_error: Callable[[ApiError], None] | None
    ) -> None:
        self.namespace = namespace = scope.namespace_or(client.config.namespace)
        self.claims = Informer(client, PVCS, namespace, labels=scope.selector, fields=named(name), on_error=on_error)
        self.nodes = Informer(client, NODES, on_error=on_error)
        self._sets = Informer(client, STATEFULSETS.read_as(StatefulSet), namespace, on_error=on_error)
        self._namespaces = Informer(client, NAMESPACES, fields=named(namespace), on_error=on_error)
        self._classes = Informer(client, STORAGE_CLASSES, on_error=on_error)

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Enters once every list is complete: a namespace not yet seen might hold the lowest limit."""
        caches: tuple[Informer[Any], ...] = (self.claims, self.nodes, self._sets, self._namespaces, self._classes)
        async with asyncio.TaskGroup() as tasks:
            watches = [tasks.create_task(cache.run(), name="watch") for cache in caches]
            for cache in caches:
                await cache.synced.wait()
            yield
            for watch in watches:
                watch.cancel()

    def policy_sources(self) -> PolicySources:
        return PolicySources(self._sets.values(), self._namespaces.values(), self._classes.values())
