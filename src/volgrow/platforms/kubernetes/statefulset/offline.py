"""`resize sts/NAME --offline`: one offline resize after another, never with two replicas down."""

from collections.abc import Sequence
from functools import partial

from volgrow.core.errors import Refused
from volgrow.kube.client import ApiClient
from volgrow.platforms.kubernetes.procedures.offline import OfflineResize, plan_offline
from volgrow.platforms.kubernetes.procedures.pods import USER_PODS, UserPod
from volgrow.platforms.kubernetes.pvc.platform import PvcPlatform
from volgrow.platforms.kubernetes.pvc.records import StoredRecord
from volgrow.platforms.kubernetes.statefulset.definition import WHOLE_SETS, Definition
from volgrow.workflow.changes import Plan
from volgrow.workflow.growing import ResizeOptions
from volgrow.workflow.platform import Dialogue
from volgrow.workflow.procedure import NotYet


def _pod_name(definition: Definition, claim_name: str) -> str:
    return f"{definition.metadata.name}-{claim_name.rpartition('-')[2]}"


async def _unready_replicas(client: ApiClient, definition: Definition) -> list[str]:
    def name_if_ready(pod: UserPod) -> UserPod | None:
        return pod if pod.is_ready else None

    labels = ",".join(f"{key}={value}" for key, value in definition.parsed.spec.selector.match_labels.items())
    listing = await client.list(USER_PODS, definition.metadata.namespace, labels=labels or None, keep=name_if_ready)
    ready = {pod.name for pod in listing.items}
    return [name for each in definition.parsed.ordinals if (name := f"{definition.metadata.name}-{each}") not in ready]


async def await_turn(client: ApiClient, planned: Definition, claim_name: str) -> None:
    """A replica that is down already may stop at once: a full disk is the usual reason to be here."""
    fields = await client.find(WHOLE_SETS, planned.metadata.name, planned.metadata.namespace)
    if fields is None:
        raise Refused(f"{planned.target} was deleted meanwhile, so nothing would replace its pods")
    unready, pod = await _unready_replicas(client, Definition(fields)), _pod_name(planned, claim_name)
    if unready and pod not in unready:
        raise NotYet(f"pod {unready[0]} is not ready, and stopping {pod} would leave two replicas down")


async def plan_replicas(
    platform: PvcPlatform,
    definition: Definition,
    plans: Sequence[Plan],
    found: dict[str, StoredRecord],
    command: Sequence[str],
    options: ResizeOptions,
    dialogue: Dialogue,
) -> list[OfflineResize]:
    """One that was interrupted, then those that are down, those whose request is stuck, and the rest by ordinal."""
    unready = await _unready_replicas(platform.client, definition)

    def rank(plan: Plan) -> tuple[bool, bool, bool]:
        name = plan.view.name
        return name not in found, _pod_name(definition, name) not in unready, plan.view.is_settled

    replicas: list[OfflineResize] = []
    for plan in sorted((each for each in plans if each.size_bytes or each.view.name in found), key=rank):
        name = plan.view.name
        replica = await plan_offline(platform, plan, found.get(name), command, options, dialogue, is_next=not replicas)
        replica.await_turn = partial(await_turn, platform.client, definition, name)
        replicas.append(replica)
    return replicas
