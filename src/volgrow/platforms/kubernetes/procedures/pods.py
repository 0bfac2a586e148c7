"""The pods that use a PVC, and waiting for them and their disk."""

from msgspec import field

from volgrow.core.errors import CannotLook
from volgrow.kube.client import ApiClient
from volgrow.kube.objects import Condition, FullMetadata, OwnerReference, Part
from volgrow.platforms.kubernetes.objects.full import ATTACHMENTS as ATTACHMENTS
from volgrow.platforms.kubernetes.objects.minimal import PODS, Pod, PodSpec, PodStatus
from volgrow.platforms.kubernetes.procedures.polling import Waiting, until_clear

HELPER_LABEL = "volgrow.io/helper"


class _ContainerOutcome(Part, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0


class _ContainerPhases(Part, frozen=True):
    waiting: _ContainerOutcome | None = None
    terminated: _ContainerOutcome | None = None


class _ContainerReport(Part, frozen=True):
    state: _ContainerPhases = _ContainerPhases()


class _UserStatus(PodStatus, frozen=True):
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[_ContainerReport, ...] = ()


class _UserSpec(PodSpec, frozen=True):
    termination_grace_period_seconds: int = 30


class UserPod(Pod, frozen=True):
    metadata: FullMetadata = field(default_factory=FullMetadata)
    spec: _UserSpec = _UserSpec()
    status: _UserStatus = _UserStatus()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.metadata.owner_references if owner.controller), None)

    @property
    def is_leaving(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def is_stopped(self) -> bool:
        """It does not use its volumes, and never will."""
        return self.has_ended or (self.is_leaving and not self.spec.node_name)

    @property
    def is_ready(self) -> bool:
        is_marked = any(each.type == "Ready" and each.status == "True" for each in self.status.conditions)
        return is_marked and not self.is_leaving

    @property
    def ending(self) -> _ContainerOutcome | None:
        return next((each.state.terminated for each in self.status.container_statuses), None)

    @property
    def trouble(self) -> str:
        """Why it is not running, in the scheduler's or the kubelet's words, or else its phase."""
        for condition in self.status.conditions:
            if condition.type == "PodScheduled" and condition.status == "False":
                return condition.message or condition.reason
        for container in self.status.container_statuses:
            if waiting := container.state.waiting:
                return f"{waiting.reason}: {waiting.message}".rstrip(": ")
        return self.status.message or self.status.phase


USER_PODS = PODS.read_as(UserPod)


async def pods_using(client: ApiClient, namespace: str, pvc_name: str) -> list[UserPod]:
    """By name, with those that have ended, and without our own helpers."""

    def if_user(pod: UserPod) -> UserPod | None:
        uses_it = any(source.claim_name == pvc_name for source in pod.claims())
        return pod if uses_it and HELPER_LABEL not in pod.metadata.labels else None

    listing = await client.list(USER_PODS, namespace, keep=if_user)
    if listing.undecodable:
        raise CannotLook(f"pod {listing.undecodable[0].key} is unreadable, and may be using pvc/{pvc_name}")
    return sorted(listing.items, key=lambda pod: pod.name)


async def attached_nodes(client: ApiClient, pv_name: str) -> list[str]:
    """Needs the right to list volumeattachments, which the `edit` role lacks."""
    listing = await client.list(
        ATTACHMENTS, keep=lambda each: each if each.spec.source.persistent_volume_name == pv_name else None
    )
    return sorted(each.spec.node_name for each in listing.items)


async def wait_until_detached(client: ApiClient, pv_name: str, waiting: Waiting) -> None:
    async def obstacle() -> str | None:
        nodes = await attached_nodes(client, pv_name)
        return f"PV {pv_name} to detach from {', '.join(nodes)}" if nodes else None

    await until_clear(obstacle, waiting)


async def unreadiness(client: ApiClient, namespace: str, pvc_name: str, count: int) -> str | None:
    """None if that many of the PVC's pods are ready, and otherwise what is awaited."""
    pods = [pod for pod in await pods_using(client, namespace, pvc_name) if not (pod.is_leaving or pod.has_ended)]
    if sum(pod.is_ready for pod in pods) >= count:
        return None
    late = next((pod for pod in pods if not pod.is_ready), None)
    return f"pod {late.name} to be ready ({late.trouble})" if late else f"a new pod for pvc/{pvc_name}"


async def wait_until_ready(client: ApiClient, namespace: str, pvc_name: str, count: int, waiting: Waiting) -> None:
    await until_clear(lambda: unreadiness(client, namespace, pvc_name, count), waiting)
