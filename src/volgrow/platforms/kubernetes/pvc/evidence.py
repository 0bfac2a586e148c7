"""Where a maintainer would look next, once the PVC itself has been read: which lists, and the resizer's log."""

from collections.abc import Sequence

from volgrow.diagnosis.situation import Stage
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.platforms.kubernetes.pvc.objects import PODS, DetailedPod
from volgrow.platforms.kubernetes.pvc.surroundings import Surroundings
from volgrow.platforms.kubernetes.situation import PvcSituation

_LOG_SECONDS = 5
_MOST_LOG_LINES = 500
_MOST_LOG_BYTES = 1024 * 1024


def pods_may_have_errors(pods: Sequence[DetailedPod], *, has_grown: bool) -> bool:
    """For a PVC that looks finished: a pod has yet to start, or a second node had a step of its own to take."""
    placed = [pod for pod in pods if pod.spec.node_name]
    is_shared = len({pod.spec.node_name for pod in placed}) > 1
    return (has_grown and is_shared) or any(pod.status.phase == "Pending" for pod in placed)


def attachments_matter(situation: PvcSituation) -> bool:
    match = situation.match
    is_held_by_no_pod = match is not None and match.cause == "offline-only" and not situation.mounts
    return is_held_by_no_pod or bool(situation.cluster.mount_failures)


async def read_resizer_log(client: ApiClient, around: Surroundings, situation: PvcSituation) -> None:
    """Only for a request that has waited and shows no error, as when the resizer lacks a right."""
    from volgrow.platforms.kubernetes.pasted.resize_errors import errors_about

    view, cluster = situation.view, situation.cluster
    if (
        situation.faults
        or situation.stage not in (Stage.REQUESTED, Stage.CONTROLLER)
        or situation.request_is_moments_old
    ):
        return
    if cluster.resizer_pod is None or cluster.resizer_container is None:
        return
    namespace, name = cluster.resizer_pod
    # Older lines may be about an earlier request, or a right that has since been granted.
    recent = min(filter(None, (situation.age(cluster.requested_at), 2 * situation.longest_backoff)))
    query = {
        "container": cluster.resizer_container,
        "sinceSeconds": str(int(recent.total_seconds()) + 1),
        "tailLines": str(_MOST_LOG_LINES),
        "limitBytes": str(_MOST_LOG_BYTES),
    }
    try:
        log = await client.get_text(PODS.path(namespace, name, "log"), query, seconds=_LOG_SECONDS)
    except ApiError as error:
        around.unseen["log"] = f"the resizer's log: {error}"
        return
    key = (view.namespace or "default", view.name)
    around.logged_errors[key] = errors_about(log, *key, cluster.volume_name or "")
