"""Stopping a PVC's pods through the eviction API, which honours PodDisruptionBudgets. A pod is never just deleted."""

import asyncio
from collections.abc import Callable, Sequence
from http import HTTPStatus

from volgrow.core.errors import Refused
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.resources import Json, Resource, path_segment
from volgrow.platforms.kubernetes.procedures.holds import FINALIZER, FinalizerHold, Hold
from volgrow.platforms.kubernetes.procedures.pods import USER_PODS, UserPod, pods_using
from volgrow.platforms.kubernetes.procedures.polling import Waiting, until_clear
from volgrow.platforms.kubernetes.procedures.rights import rights

EVICTION_RIGHTS = (*rights("get list", USER_PODS), *rights("create", USER_PODS, "eviction"))
_BUDGET_SECONDS = 0.8  # a budget may stay closed for minutes, and each try is an audited write


async def _evict(client: ApiClient, pod: UserPod, *, dry_run: bool = False) -> bool:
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


async def rehearse_eviction(client: ApiClient, pods: Sequence[UserPod]) -> list[str]:
    """Raises if a pod can never be evicted. Returns warnings for the plan, and changes nothing."""
    return [
        f"a PodDisruptionBudget forbids stopping pod {pod.name} at present, so this will wait until it allows that"
        for pod in pods
        if not (pod.has_ended or pod.is_leaving or await _evict(client, pod, dry_run=True))
    ]


async def stop_pods(
    hold: Hold, waiting: Waiting, evicted: Callable[[UserPod], None] = lambda _: None, *, until_gone: bool = False
) -> None:
    """Evict every pod of the held PVC, and wait until each has stopped. `evicted` is told as each is asked to.

    A PVC cannot be deleted until even its completed pods have gone, hence `until_gone`, which needs the policy hold.
    """

    async def obstacle() -> str | None:
        pods = await pods_using(hold.client, hold.namespace, hold.pvc_name)
        left = [pod for pod in pods if until_gone or not pod.is_stopped]
        if isinstance(hold, FinalizerHold) and any(FINALIZER not in pod.metadata.finalizers for pod in left):
            if await hold.is_placed():
                raise Refused(f"pvc/{hold.pvc_name} has a new pod that no finalizer can keep away; use --hold policy")
            await hold.place()
            return "the hold on a new pod"
        forbidden = []
        for pod in left:
            if not pod.is_leaving:
                if await _evict(hold.client, pod):
                    evicted(pod)
                else:
                    forbidden.append(pod)
        if forbidden:
            await asyncio.sleep(_BUDGET_SECONDS)
            return f"a PodDisruptionBudget to allow stopping pod {forbidden[0].name}"
        return f"pod {left[0].name} to stop" if left else None

    await until_clear(obstacle, waiting)
