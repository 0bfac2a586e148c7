"""--wake-kubelet: once a claim waits only for its node, make the kubelet look now and not within the next minute."""

import logging

from volgrow.core.expansion import ResizeState
from volgrow.kube.errors import ApiError
from volgrow.platforms.kubernetes.objects.minimal import ConditionType, Pv, Pvc
from volgrow.platforms.kubernetes.objects.wake import pods_to_wake, wake_kubelet
from volgrow.resizer.bindings import Binding
from volgrow.resizer.controller import Controller, ControllerContext, Ending, Need

log = logging.getLogger(__name__)


def _awaits_kubelet(claim: Pvc) -> bool:
    state = claim.status.allocated_resource_statuses.storage
    if state is None:  # without recovery there is only the condition
        return claim.status.condition(ConditionType.FILESYSTEM_RESIZE_PENDING) is not None
    return state == ResizeState.NODE_PENDING


class WakeController(Controller):
    """It goes by the claim's state and not by our own write, so a crash between the two loses no wake."""

    failure_reason = "KubeletWakeFailed"

    def __init__(self, around: ControllerContext) -> None:
        super().__init__(around)
        self._woken: dict[str, str | None] = {}  # the volume's size when the claim's pods were woken

    def _request(self, claim: Pvc) -> object:
        return _awaits_kubelet(claim)

    def _need(self, claim: Pvc, volume: Pv) -> Need:
        is_due = _awaits_kubelet(claim) and self._woken.get(claim.key) != volume.spec.capacity.storage
        return Need.A_PASS if is_due else Need.NOTHING

    async def _reconcile(self, binding: Binding) -> Ending:
        claim = binding.claim
        if self._need(claim, binding.volume) is Need.NOTHING:
            return Ending.DONE
        try:
            async with self._around.pods.watching(claim.metadata.namespace) as pods:
                for pod in pods_to_wake(pods.users(claim.metadata.name), claim.metadata.name):
                    await wake_kubelet(self._bindings.client, pod)
                    log.debug("Woke the kubelet", extra={"claim": claim.key, "pod": pod.key})
        except ApiError as error:
            if error.is_transient or error.is_not_found or error.is_other_object:
                return Ending.FAILED
            self._bindings.client.report(error)  # a refusal costs only the usual wait
        self._woken[claim.key] = binding.volume.spec.capacity.storage
        return Ending.DONE

    def _drop(self, key: str) -> None:
        claim = self._bindings.claims.get(key)
        if claim is None or not _awaits_kubelet(claim):
            self._woken.pop(key, None)
