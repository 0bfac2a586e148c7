"""Watched copies of the objects that bear on a claim's policy, so that a pass need not ask for them."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from typing import Any

from volgrow.core.targets import Scope
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.informer import Informer
from volgrow.kube.objects import FullObject
from volgrow.kube.resources import NAMESPACES, NODES, STATEFULSETS, path_segment
from volgrow.platforms.kubernetes.autoscaling import autoresizer
from volgrow.platforms.kubernetes.autoscaling.annotations import AnnotatedObject
from volgrow.platforms.kubernetes.objects import STORAGE_CLASSES
from volgrow.platforms.kubernetes.pvc.objects import PVCS, DetailedPvc
from volgrow.platforms.kubernetes.pvc.views import class_name_of
from volgrow.platforms.kubernetes.statefulsets import StatefulSet


def _only(name: str | None) -> str | None:
    return None if name is None else f"metadata.name={path_segment(name)}"


def _source(kind: str, item: FullObject) -> AnnotatedObject:
    return AnnotatedObject(f"{kind}/{item.metadata.name}", item.metadata.annotations)


class ClusterInformers:
    def __init__(
        self, client: ApiClient, name: str | None, scope: Scope, on_error: Callable[[ApiError], None] | None
    ) -> None:
        self.namespace = namespace = scope.namespace_or(client.config.namespace)
        self.claims = Informer(client, PVCS, namespace, labels=scope.selector, fields=_only(name), on_error=on_error)
        self.nodes = Informer(client, NODES, on_error=on_error)
        self._sets = Informer(client, STATEFULSETS.read_as(StatefulSet), namespace, on_error=on_error)
        self._namespaces = Informer(client, NAMESPACES, fields=_only(namespace), on_error=on_error)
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

    def enables_autoresizer(self, claim: DetailedPvc) -> bool:
        storage_class = self._classes.get(class_name_of(claim) or "")
        return storage_class is not None and storage_class.metadata.annotations.get(autoresizer.ENABLED) == "true"

    def filesystem_claims(self) -> Iterator[tuple[DetailedPvc, list[AnnotatedObject]]]:
        """Each claim that could grow, with its StatefulSet, namespace and class, nearest first."""
        sets_by_prefix = defaultdict(list)
        for owner in self._sets.values():
            for template in owner.spec.volume_claim_templates:
                prefix = owner.claim_prefix(template.metadata.name)
                sets_by_prefix[owner.metadata.namespace, prefix].append(owner)
        for claim in list(self.claims.values()):
            metadata = claim.metadata
            namespace = self._namespaces.get(metadata.namespace)
            is_live = claim.status.phase == "Bound" and metadata.deletion_timestamp is None
            if namespace is None or not is_live or claim.spec.volume_mode == "Block":
                continue
            owners = sets_by_prefix.get((metadata.namespace, metadata.name.rpartition("-")[0]), ())
            above = [_source("sts", owner) for owner in owners if owner.place_of(metadata.name, metadata.labels)]
            above.append(_source("namespace", namespace))
            if storage_class := self._classes.get(class_name_of(claim) or ""):
                above.append(_source("storageclass", storage_class))
            yield claim, above
