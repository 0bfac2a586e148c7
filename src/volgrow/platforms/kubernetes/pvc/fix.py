"""The repairs that cannot do harm. Each is one patch, which applies only to the version that was diagnosed."""

from collections.abc import Sequence
from dataclasses import dataclass

from volgrow.core.errors import Refused
from volgrow.core.view import VolumeView
from volgrow.diagnosis.report import Report
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import Object
from volgrow.kube.resources import Json, Resource
from volgrow.platforms.kubernetes.causes.facts import PvcView, as_pvc
from volgrow.platforms.kubernetes.objects.full import PODS, PVCS
from volgrow.platforms.kubernetes.objects.minimal import ConditionType
from volgrow.platforms.kubernetes.objects.wake import WOKEN_AT, pods_to_wake, wake_patch
from volgrow.workflow.platform import Dialogue


@dataclass(frozen=True, slots=True)
class Repair:
    description: str
    resource: Resource[Object]
    name: str
    namespace: str | None
    patch: Json
    subresource: str | None = None

    async def apply(self, client: ApiClient) -> None:
        try:
            await client.patch(self.resource, self.name, self.namespace, self.patch, subresource=self.subresource)
        except ApiError as error:
            if not error.is_conflict:
                raise
            changed = f"{self.resource.kind} {self.namespace}/{self.name} changed after it was read"
            raise Refused(f"{changed}, so it was left alone; run the command again") from error


async def plan_repairs(client: ApiClient, report: Report) -> list[Repair]:
    """Changes nothing."""
    view, causes = as_pvc(report.view), {finding.cause for finding in report.findings}
    if "stale-resize-status" in causes:
        return [_on_status(view, "remove the stale resize state", {"allocatedResourceStatuses": {"storage": None}})]
    if "spurious-node-error" in causes and view.cluster.has_node_error_condition:
        deletion = {"type": ConditionType.NODE_RESIZE_ERROR, "$patch": "delete"}
        return [_on_status(view, "remove the condition NodeResizeError", {"conditions": [deletion]})]
    if "node-expansion-running" in causes:
        return await _wake_calls(client, view)
    return []


def _on_status(view: PvcView, action: str, status: Json) -> Repair:
    patch = {"metadata": {"resourceVersion": view.cluster.resource_version}, "status": status}
    return Repair(f"{view.full_name}: {action}", PVCS, view.name, view.namespace, patch, "status")


async def _wake_calls(client: ApiClient, view: VolumeView) -> list[Repair]:
    pods = [await client.find(PODS, user.name, view.namespace) for user in view.users or () if user.running]
    repairs = []
    for pod in pods_to_wake(filter(None, pods), view.name):
        patch = wake_patch(pod)
        patch["metadata"]["resourceVersion"] = pod.metadata.resource_version
        action = f"wake the kubelet, by setting {WOKEN_AT} on pod {pod.metadata.name}, which restarts nothing"
        repairs.append(Repair(f"{view.full_name}: {action}", PODS, pod.metadata.name, view.namespace, patch))
    return repairs


async def repair_all(client: ApiClient, reports: Sequence[Report], dialogue: Dialogue) -> int:
    # One pod may mount several claims, and its first patch would make the second's version stale.
    repairs = {
        (repair.resource.kind, repair.namespace, repair.name): repair
        for report in reports
        for repair in await plan_repairs(client, report)
    }.values()
    if not repairs:
        dialogue.note("There is nothing that --fix can safely repair.")
        return 0
    dialogue.note("\n".join(["Repairs:", *(f"  {repair.description}" for repair in repairs)]))
    dialogue.confirm("None of them changes a size or restarts a pod.", "--yes")
    for repair in repairs:
        await repair.apply(client)
        dialogue.note(f"Done: {repair.description}")
    return len(repairs)
