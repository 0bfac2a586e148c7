"""Stopping a PVC's pods through the eviction API, which honours PodDisruptionBudgets. A pod is never just deleted."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from http import HTTPStatus

import msgspec

from volgrow.core.errors import Refused
from volgrow.core.text import one_line
from volgrow.kube.client import ApiClient
from volgrow.kube.decoding import EventType
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import Object
from volgrow.kube.rbac import permissions
from volgrow.kube.resources import NODES, Json, Resource, path_segment
from volgrow.platforms.kubernetes.objects.full import PODS, DetailedPod
from volgrow.platforms.kubernetes.procedures.holds import FINALIZER, FinalizerHold, Hold
from volgrow.platforms.kubernetes.procedures.pods import Waiting, attached_nodes, pods_using, until_clear

EVICTION_PERMISSIONS = (*permissions("get list watch", PODS), *permissions("create", PODS, "eviction"))
_BUDGET_SECONDS = 0.8  # a budget may stay closed for minutes, and each try is an audited write
_KILL_SECONDS = 10  # for a kubelet to end a container once its grace period is over
_KUBELET_SECONDS = 5


async def _evict(client: ApiClient, pod: DetailedPod, *, dry_run: bool = False) -> bool:
    """False if a budget forbids it for now."""
    evictions = Resource("v1", "Eviction", f"pods/{path_segment(pod.name)}/eviction", Json)
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name},
        "deleteOptions": {"preconditions": {"uid": pod.metadata.uid}},
    }
    try:
        await client.create(evictions, body, pod.metadata.namespace, dry_run=dry_run, patient=False)
    except ApiError as error:
        if error.status == HTTPStatus.TOO_MANY_REQUESTS:
            return False
        if "more than one PodDisruptionBudget" in error.detail:
            raise Refused(
                f"pod {pod.name} matches more than one PodDisruptionBudget, so Kubernetes will never evict it; "
                "make their selectors distinct"
            ) from error
        if not error.is_race:
            raise
    return True


def grace_seconds(pods: Sequence[DetailedPod]) -> int:
    """What stopping them may take, on top of any time limit."""
    return max((pod.spec.termination_grace_period_seconds for pod in pods if not pod.has_ended), default=0)


async def dry_run_eviction(client: ApiClient, pods: Sequence[DetailedPod]) -> list[str]:
    """Raises if a pod can never be evicted. Returns warnings for the plan, and changes nothing."""
    return [
        f"a PodDisruptionBudget forbids stopping pod {pod.name} at present, so this will wait until it allows that"
        for pod in pods
        if not (pod.has_ended or pod.is_leaving or await _evict(client, pod, dry_run=True))
    ]


class _PodList(msgspec.Struct):
    items: list[Object] | None = None


@dataclass(slots=True)
class VolumeUsers:
    """A pod that is deleted by force has no Pod object, while its containers go on writing. Only its node knows."""

    client: ApiClient
    namespace: str
    pv_name: str | None
    nodes: set[str] = field(default_factory=set)
    helper_node: str = ""  # where our own pod keeps it attached
    _running: dict[str, DetailedPod] = field(default_factory=dict)  # by UID, until it is seen to have ended

    def see(self, pods: Sequence[DetailedPod]) -> None:
        for pod in pods:
            self._running.pop(pod.metadata.uid, None)
            if pod.spec.node_name and not pod.has_ended:
                self.nodes.add(pod.spec.node_name)
                self._running[pod.metadata.uid] = pod

    async def wait_until_gone(self, waiting: Waiting) -> None:
        """For a PVC whose pods have stopped, as far as the API server knows."""
        for pod in list(self._running.values()):
            self.see([await self._last_state(pod)])
        began = self.client.now()

        async def obstacle() -> str | None:
            attached = await self._attached() - {self.helper_node}
            for node in sorted(self.nodes | attached):
                try:
                    if name := await self._orphan_on(node):
                        return f"node {node} to stop the containers of pod {one_line(name)}, which has been deleted"
                except ApiError as error:
                    if node in attached:
                        return f"PV {self.pv_name} to detach from {node}"
                    for pod in (each for each in self._running.values() if each.spec.node_name == node):
                        if error.is_transient:
                            return f"node {node} to say whether pod {pod.name}, which was deleted by force, still runs"
                        grace = timedelta(seconds=pod.spec.termination_grace_period_seconds + _KILL_SECONDS)
                        if self.client.now() < began + grace:
                            return f"the grace period of pod {pod.name}, which was deleted by force"
            return None

        await until_clear(obstacle, waiting)

    async def _last_state(self, pod: DetailedPod) -> DetailedPod:
        """A kubelet reports that a pod has ended just before it deletes it, which is too brief for polling."""
        version, named = pod.metadata.resource_version, f"metadata.name={pod.name}"
        events = self.client.watch(PODS, self.namespace, version=version, fields=named)
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_KUBELET_SECONDS), aclosing(events):
                async for event in events:
                    if event.object and (event.object.has_ended or event.type is EventType.DELETED):
                        return event.object
        return pod

    async def _attached(self) -> set[str]:
        try:
            return set(await attached_nodes(self.client, self.pv_name)) if self.pv_name else set()
        except ApiError as error:
            if error.missing_permission:
                return set()
            raise

    async def _orphan_on(self, node: str) -> str | None:
        """A pod of the namespace that runs there with no Pod object. Nothing says any more which PVCs it has."""
        text = await self.client.get_text(NODES.path(None, node, "proxy/runningpods/"), seconds=_KUBELET_SECONDS)
        running = (each.metadata for each in msgspec.json.decode(text, type=_PodList).items or ())
        known = await self.client.list(PODS, self.namespace, fields=f"spec.nodeName={node}")
        names = {each.name for each in running if each.namespace == self.namespace}
        return min(names - {pod.name for pod in known.items}, default=None)


async def stop_pods(
    hold: Hold,
    waiting: Waiting,
    evicted: Callable[[DetailedPod], None] = lambda _: None,
    *,
    seen: Callable[[Sequence[DetailedPod]], None] = lambda _: None,
    until_gone: bool = False,
    check: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Evict every pod of the held PVC, and wait until each has stopped. `evicted` is told as each is asked to.

    A PVC cannot be deleted until even its completed pods have gone, hence `until_gone`, which needs the policy hold.
    `check` runs just before the first eviction, however long a budget has kept that waiting.
    """

    async def obstacle() -> str | None:
        nonlocal check
        pods = await pods_using(hold.client, hold.namespace, hold.pvc_name)
        seen(pods)
        left = [pod for pod in pods if until_gone or not pod.is_stopped]
        if isinstance(hold, FinalizerHold) and any(FINALIZER not in pod.metadata.finalizers for pod in left):
            if await hold.is_placed():
                raise Refused(f"pvc/{hold.pvc_name} has a new pod that no finalizer can keep away; use --hold policy")
            await hold.place()
            return "the hold on a new pod"
        staying = [pod for pod in left if not pod.is_leaving]
        forbidden = [pod for pod in staying if check and not await _evict(hold.client, pod, dry_run=True)]
        if check and staying and not forbidden:
            await check()
        for pod in [] if forbidden else staying:
            if await _evict(hold.client, pod):
                check = None
                evicted(pod)
            else:
                forbidden.append(pod)
        if forbidden:
            await asyncio.sleep(_BUDGET_SECONDS)
            return f"a PodDisruptionBudget to allow stopping pod {forbidden[0].name}"
        return f"pod {left[0].name} to stop" if left else None

    await until_clear(obstacle, waiting)
