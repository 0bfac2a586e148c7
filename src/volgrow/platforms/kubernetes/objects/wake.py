"""A kubelet looks for a grown disk only when it syncs a pod: about once a minute, or at once if the pod changes.

A new annotation is such a change, and restarts nothing. It works only after the controller step has ended.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TypeVar

from volgrow.kube.client import ApiClient, PatchType
from volgrow.kube.resources import Json
from volgrow.platforms.kubernetes.objects.minimal import PODS, Pod

WOKEN_AT = "volgrow.io/woken-at"

P = TypeVar("P", bound=Pod)


def pods_to_wake(pods: Iterable[P], claim_name: str) -> list[P]:
    """Of the pods in the claim's namespace, one on each node that has it mounted writable."""
    writers = [
        pod
        for pod in pods
        if pod.spec.node_name
        and not pod.has_ended
        and any(source.claim_name == claim_name and not source.read_only for source in pod.claims())
    ]
    running_last = sorted(writers, key=lambda pod: pod.status.phase == "Running")
    return list({pod.spec.node_name: pod for pod in running_last}.values())


def wake_patch(pod: Pod) -> Json:
    # Writing the same value again would be no change, hence the microseconds.
    return {"metadata": {"uid": pod.metadata.uid, "annotations": {WOKEN_AT: datetime.now(UTC).isoformat()}}}


async def wake_kubelet(client: ApiClient, pod: Pod) -> None:
    """Raises `ApiError`. That only delays the resize, so callers carry on."""
    await client.patch(PODS, pod.metadata.name, pod.metadata.namespace, wake_patch(pod), PatchType.MERGE)
