"""--node-deployment: informers that hold only one node's PVs, and the PVCs that those are bound to."""

import asyncio

from volgrow.core.retry import Backoff
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.informer import Informer
from volgrow.kube.work_queue import WorkQueue
from volgrow.platforms.kubernetes.objects.minimal import PVCS, Pv, Pvc
from volgrow.resizer.bindings import Bindings
from volgrow.resizer.node_volumes import PLACED_PVS, OwnNode


def _claim_of(volume: Pv | None) -> tuple[str, str] | None:
    bound = volume and volume.spec.claim_ref
    return (bound.namespace, bound.name) if bound and bound.namespace and bound.name else None


class NodeBindings(Bindings):
    """The two watches keep no common order, so a PVC may pass by before its PV shows that it is wanted."""

    def __init__(self, client: ApiClient, driver: str, node: OwnNode) -> None:
        super().__init__(client, driver)
        self.claims = Informer(client, PVCS, wanted=self._has_volume, on_change=self._tell)
        self.volumes = Informer(client, PLACED_PVS, wanted=self._serves, on_change=self._on_volume)
        self._node = node
        self._in_doubt: WorkQueue[tuple[str, str]] = WorkQueue(Backoff(1, 60))

    async def run(self) -> None:
        await self._node.read_labels(self.client)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.volumes.run(), name="watch PVs")
            await self.volumes.synced.wait()
            tasks.create_task(self.claims.run(), name="watch PVCs")
            tasks.create_task(self._in_doubt.run(self._reconsider, workers=1), name="follow the PVs' claimRefs")

    def _serves(self, volume: Pv) -> bool:
        return super()._serves(volume) and self._node.owns(volume)

    def _has_volume(self, claim: Pvc) -> bool:
        return self.volumes.get(claim.spec.volume_name) is not None

    def _on_volume(self, old: Pv | None, new: Pv | None) -> None:
        super()._on_volume(old, new)
        before, after = _claim_of(old), _claim_of(new)
        if self.volumes.synced.is_set() and before != after:
            for claim in filter(None, (before, after)):
                self._in_doubt.add(claim)

    async def _reconsider(self, claim: tuple[str, str]) -> None:
        namespace, name = claim
        try:
            await self.claims.reconsider(name, namespace)
        except ApiError as error:
            self.client.report(error)
            self._in_doubt.retry(claim)
        else:
            self._in_doubt.forget(claim)
