"""Whatever makes a PVC's pods: whether it would make one again, and telling it to try now."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from msgspec import field

from volgrow.core.errors import Refused
from volgrow.kube.client import ApiClient, PatchType
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import FullObject, Part
from volgrow.kube.rbac import Right, rights
from volgrow.kube.resources import STATEFULSETS, Resource
from volgrow.platforms.kubernetes.objects.minimal import Pod
from volgrow.platforms.kubernetes.objects.statefulset import ClaimTemplate, Ordinals
from volgrow.platforms.kubernetes.procedures.pods import USER_PODS, UserPod
from volgrow.platforms.kubernetes.procedures.polling import until_clear

NUDGED_AT = "volgrow.io/nudged-at"
BY_HAND = "Stop it yourself, run this again, and then start it"


class _ControllerSpec(Part, frozen=True):
    template: Pod = Pod()
    replicas: int = 1
    volume_claim_templates: tuple[ClaimTemplate, ...] = ()
    ordinals: Ordinals = Ordinals()
    pod_management_policy: str = ""


class _ControllerStatus(Part, frozen=True):
    update_revision: str = ""


class _PodController(FullObject, frozen=True):
    spec: _ControllerSpec = field(default_factory=_ControllerSpec)
    status: _ControllerStatus = _ControllerStatus()

    def makes_pods_for(self, pvc_name: str) -> bool:
        prefixes = {f"{each.metadata.name}-{self.metadata.name}" for each in self.spec.volume_claim_templates}
        is_named = any(source.claim_name == pvc_name for source in self.spec.template.claims())
        return self.spec.replicas > 0 and (is_named or pvc_name.rpartition("-")[0] in prefixes)


_CONTROLLERS = {
    (resource.api_version, resource.kind): resource
    for resource in (
        STATEFULSETS.read_as(_PodController),
        Resource("apps/v1", "ReplicaSet", "replicasets", _PodController),
        Resource("apps/v1", "DaemonSet", "daemonsets", _PodController),
        Resource("batch/v1", "Job", "jobs", _PodController),
    )
}


def _controller_resource(pod: UserPod) -> Resource[_PodController] | None:
    return _CONTROLLERS.get((pod.controller.api_version, pod.controller.kind)) if pod.controller else None


def is_replica_of_a_set(pod: UserPod) -> bool:
    resource = _controller_resource(pod)
    return resource is not None and resource.kind == "StatefulSet"


def nudge_rights(pods: Sequence[UserPod]) -> list[Right]:
    resources = filter(None, map(_controller_resource, pods))
    return [right for resource in resources for right in rights("get list patch", resource)]


async def _obstacle_in_set(client: ApiClient, pod: UserPod, owner: _PodController) -> str | None:
    name, first = owner.metadata.name, owner.spec.ordinals.start
    suffix = pod.name.rpartition("-")[2]
    if not suffix.isdecimal() or int(suffix) not in range(first, first + owner.spec.replicas):
        return f"sts/{name} is scaling down, and would not create it again"
    if owner.spec.pod_management_policy != "Parallel":
        for lower in range(first, int(suffix)):
            found = await client.find(USER_PODS, f"{name}-{lower}", pod.metadata.namespace)
            if found is None or not found.is_ready:
                return f"sts/{name} starts its pods in order, and would not create it while {name}-{lower} is not ready"
    return None


async def _check_one(client: ApiClient, pod: UserPod, target: str, by_hand: str) -> str | None:
    def refusal(reason: str) -> Refused:
        return Refused(f"{target}: pod {pod.name} would have to stop, but {reason}. Nothing was changed.")

    reference, resource = pod.controller, _controller_resource(pod)
    if any(volume.ephemeral for volume in pod.spec.volumes if f"pvc/{pod.name}-{volume.name}" == target):
        raise refusal("this is its ephemeral volume, which would be deleted with it")
    if reference is None or reference.kind == "Node":
        raise refusal(f"nothing would create it again. {by_hand}")
    if resource is None:
        return f"pod {pod.name} comes back only if the operator of {reference.kind} {reference.name} creates it again"
    owner = await client.find(resource, reference.name, pod.metadata.namespace)
    if owner is None or owner.metadata.uid != reference.uid or owner.metadata.deletion_timestamp:
        raise refusal(f"its {reference.kind} {reference.name} has been deleted, so nothing would create it again")
    if resource.kind == "Job":
        return f"Job {reference.name} may count the eviction of pod {pod.name} as a failure"
    if resource.kind == "StatefulSet":
        if obstacle := await _obstacle_in_set(client, pod, owner):
            raise refusal(obstacle)
        if owner.status.update_revision not in ("", pod.metadata.labels.get("controller-revision-hash")):
            return f"pod {pod.name} may come back on the newer pod template of sts/{reference.name}"
    return None


async def check_recreated(
    client: ApiClient, pods: Sequence[UserPod], pvc_name: str, by_hand: str = BY_HAND
) -> list[str]:
    """Raises unless each running pod would be replaced after its eviction. Returns warnings for the plan."""
    running = [pod for pod in pods if not (pod.has_ended or pod.is_leaving)]
    return [warning for pod in running if (warning := await _check_one(client, pod, f"pvc/{pvc_name}", by_hand))]


async def nudge(client: ApiClient, namespace: str, pvc_name: str) -> None:
    """A controller whose pod was refused backs off for up to 1000 s, but tries at once when its object changes."""

    async def touch_all(resource: Resource[_PodController]) -> None:
        for owner in (await client.list(resource, namespace)).items:
            if owner.makes_pods_for(pvc_name):
                for value in (datetime.now(UTC).isoformat(), None):
                    patch = {"metadata": {"uid": owner.metadata.uid, "annotations": {NUDGED_AT: value}}}
                    await client.patch(resource, owner.metadata.name, namespace, patch, PatchType.MERGE)

    for resource in _CONTROLLERS.values():
        try:
            await until_clear(partial(touch_all, resource))
        except ApiError as error:
            # The kinds that had a pod were checked beforehand.
            if not error.missing_permission:
                raise
