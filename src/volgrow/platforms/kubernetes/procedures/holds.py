"""The two ways to keep a PVC's pods away once they have stopped, and the choice between them.

Neither scales the workload: a StatefulSet with `whenScaled: Delete` would lose its PVC.
"""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from enum import StrEnum

from volgrow.core.errors import Refused
from volgrow.kube.client import ApiClient, PatchType
from volgrow.kube.rbac import missing_rights, rights
from volgrow.platforms.kubernetes.procedures.controllers import is_replica_of_a_set, nudge_rights
from volgrow.platforms.kubernetes.procedures.pods import USER_PODS, UserPod, pods_using
from volgrow.platforms.kubernetes.procedures.policy_hold import POLICY_RIGHTS, PolicyHold
from volgrow.platforms.kubernetes.procedures.polling import until_clear

FINALIZER = "volgrow.io/hold"


class HoldKind(StrEnum):
    POLICY = "policy"
    FINALIZER = "finalizer"


class FinalizerHold:
    """A StatefulSet's pod that has stopped but cannot go keeps its name taken. This never expires."""

    def __init__(self, client: ApiClient, namespace: str, pvc_name: str) -> None:
        self.client, self.namespace, self.pvc_name = client, namespace, pvc_name

    async def is_placed(self) -> bool:
        return all(FINALIZER in pod.metadata.finalizers for pod in await self._replicas())

    async def is_released(self) -> bool:
        return not any(FINALIZER in pod.metadata.finalizers for pod in await self._pods())

    async def place(self) -> None:
        """A pod that is leaving takes no new finalizer, so its replacement is held instead."""
        awaited: set[str] = set()

        async def obstacle() -> str | None:
            for pod in await self._replicas():
                if FINALIZER not in pod.metadata.finalizers:
                    awaited.add(pod.name)
                    if pod.is_leaving:
                        continue
                    await self._set_finalizers(pod, [*pod.metadata.finalizers, FINALIZER])
                awaited.discard(pod.name)
            return min(awaited, default=None)

        await until_clear(obstacle)

    async def release(self) -> None:
        async def remove() -> None:
            for pod in await self._pods():
                if FINALIZER in pod.metadata.finalizers:
                    await self._set_finalizers(pod, [each for each in pod.metadata.finalizers if each != FINALIZER])

        await until_clear(remove)

    def renewed(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def _pods(self) -> list[UserPod]:
        return await pods_using(self.client, self.namespace, self.pvc_name)

    async def _replicas(self) -> list[UserPod]:
        return list(filter(is_replica_of_a_set, await self._pods()))

    async def _set_finalizers(self, pod: UserPod, finalizers: list[str]) -> None:
        patch = {"metadata": {"resourceVersion": pod.metadata.resource_version, "finalizers": finalizers}}
        await self.client.patch(USER_PODS, pod.name, self.namespace, patch, PatchType.MERGE)


Hold = PolicyHold | FinalizerHold


def hold_of(kind: HoldKind, client: ApiClient, namespace: str, pvc_name: str) -> Hold:
    return (PolicyHold if kind is HoldKind.POLICY else FinalizerHold)(client, namespace, pvc_name)


async def _why_not(kind: HoldKind, hold: PolicyHold, pods: Sequence[UserPod]) -> str | None:
    if kind is HoldKind.FINALIZER:
        if other := next((pod for pod in pods if not pod.has_ended and not is_replica_of_a_set(pod)), None):
            return f"works only for a StatefulSet's pods, and {other.name} is not one"
        wanted = list(rights("patch", USER_PODS))
    else:
        wanted = [*POLICY_RIGHTS, *nudge_rights(pods)]
    if missing := await missing_rights(hold.client, hold.namespace, wanted):
        return f"needs rights that you lack: {', '.join(missing)}"
    if kind is HoldKind.POLICY:
        try:
            await hold.check()
        except Refused as error:
            return f"is not possible: {error}"
    return None


async def choose_hold(
    client: ApiClient, namespace: str, pvc_name: str, pods: Sequence[UserPod], wanted: HoldKind | None
) -> HoldKind:
    """The best that the cluster and the user's rights allow: the policy, since it expires. Changes nothing."""
    reasons = []
    for kind in [wanted] if wanted else HoldKind:
        if (reason := await _why_not(kind, PolicyHold(client, namespace, pvc_name), pods)) is None:
            return kind
        reasons.append(f"The {kind} hold {reason}.")
    raise Refused(f"pvc/{pvc_name}: its pods cannot be kept away. {' '.join(reasons)} Nothing was changed.")
