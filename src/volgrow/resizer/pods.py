"""Pods, watched one namespace at a time and only while some claim there is waiting on them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.informer import Informer
from volgrow.platforms.kubernetes.objects.minimal import PODS, Pod


def _claims_used_by(pod: Pod | None) -> set[str]:
    # A pod that is gated, or that fits no node, has nothing attached and may stay so for ever.
    has_node = pod is not None and pod.spec.node_name and not pod.has_ended
    return {source.claim_name for source in pod.claims()} if pod and has_node else set()


class NamespacePods:
    """Any failure ends the watch and is raised to whoever waits, so nobody waits on pods that cannot be seen."""

    def __init__(self, client: ApiClient, namespace: str) -> None:
        self.readers = 0
        self._cache = Informer(client, PODS, namespace, on_change=self._on_change, on_error=self._on_error)
        self._users: dict[str, dict[str, Pod]] = {}  # by the claim's name, then the pod's
        self._released: dict[str, asyncio.Event] = {}
        self.task = asyncio.create_task(self._cache.run(), name=f"watch pods in {namespace}")

    def users(self, claim_name: str) -> list[Pod]:
        """The pods that name the claim, have a node and have not ended."""
        return list(self._users.get(claim_name, {}).values())

    async def until_listed(self) -> None:
        await self._until(self._cache.synced)

    async def until_unused(self, claim_name: str) -> None:
        """Returns when the last pod ends, even if another starts straight afterwards."""
        if claim_name in self._users:
            await self._until(self._released.setdefault(claim_name, asyncio.Event()))

    async def _until(self, event: asyncio.Event) -> None:
        if event.is_set():
            return
        waiting = asyncio.create_task(event.wait())
        try:
            await asyncio.wait([waiting, self.task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()
        if not event.is_set():
            self.task.result()

    def _on_error(self, error: ApiError) -> None:
        raise error

    def _on_change(self, old: Pod | None, new: Pod | None) -> None:
        used = _claims_used_by(new)
        for name in used:
            assert new is not None
            self._users.setdefault(name, {})[new.key] = new
        for name in _claims_used_by(old) - used:
            assert old is not None
            del self._users[name][old.key]
            if not self._users[name]:
                del self._users[name]
                if released := self._released.pop(name, None):
                    released.set()


class PodWatches:
    def __init__(self, client: ApiClient) -> None:
        self._client = client
        self._namespaces: dict[str, NamespacePods] = {}

    @asynccontextmanager
    async def watching(self, namespace: str) -> AsyncIterator[NamespacePods]:
        """Callers share one watch for a namespace, which ends with the last of them. Raises `ApiError`."""
        pods = self._namespaces.get(namespace)
        if pods is None or pods.task.done():
            pods = self._namespaces[namespace] = NamespacePods(self._client, namespace)
        pods.readers += 1
        try:
            await pods.until_listed()
            yield pods
        finally:
            pods.readers -= 1
            if not pods.readers:
                if self._namespaces.get(namespace) is pods:
                    del self._namespaces[namespace]
                pods.task.cancel()
                await asyncio.gather(pods.task, return_exceptions=True)
