"""Cutting a resizer's back-off short. It lasts up to five minutes, and a pod is down meanwhile.

A resizer tries at once when the PVC's storage-resizer annotation changes. But external-resizer repeats a call that
succeeded if the PVC changed during it, so the next prod waits until the last one has been answered.
"""

from dataclasses import dataclass

from volgrow.kube.client import ApiClient, PatchType
from volgrow.platforms.kubernetes.objects.full import PVCS, DetailedPvc
from volgrow.platforms.kubernetes.objects.minimal import FINAL_ERROR, STORAGE_RESIZER, ConditionType

_OUR_MARK = "volgrow"
_GAP_SHARE = 0.08  # of the wait so far: each prod costs a call to the driver
_OWN_RESIZER_GAP_SECONDS = 0.5
_ANSWERED_GAP_SECONDS = 1.1  # an answer shows as a new timestamp, in whole seconds
_UNANSWERED_GAP_SECONDS = 10


@dataclass(slots=True)
class ProdTimer:
    _first_at: float | None = None
    _last_at: float = 0
    _last_stamp: str | None = None

    def take_turn(self, claim: DetailedPvc, now: float) -> bool:
        """Whether to prod now. `now` is monotonic."""
        error = claim.status.condition(ConditionType.CONTROLLER_RESIZE_ERROR)
        stamp = error.last_transition_time if error else None
        if self._first_at is None:
            self._first_at = now
        else:
            waited = self._last_at - self._first_at
            if error and error.reason == FINAL_ERROR:  # our own, which keeps its timestamp and minds no edit
                gap = max(_OWN_RESIZER_GAP_SECONDS, _GAP_SHARE * waited)
            elif stamp != self._last_stamp:
                gap = max(_ANSWERED_GAP_SECONDS, _GAP_SHARE * waited)
            else:
                gap = max(_UNANSWERED_GAP_SECONDS, waited)
            if now - self._last_at < gap:
                return False
        self._last_at, self._last_stamp = now, stamp
        return True


async def _mark(client: ApiClient, claim: DetailedPvc, value: str | None) -> None:
    metadata = claim.metadata
    patch = {"metadata": {"resourceVersion": metadata.resource_version, "annotations": {STORAGE_RESIZER: value}}}
    await client.patch(PVCS, metadata.name, metadata.namespace, patch, PatchType.MERGE)


async def prod_resizer(client: ApiClient, claim: DetailedPvc) -> None:
    """On a migrated in-tree volume the annotation has a meaning, and is left alone."""
    present = claim.metadata.annotations.get(STORAGE_RESIZER)
    if present in (None, _OUR_MARK):
        await _mark(client, claim, None if present else _OUR_MARK)


async def remove_prod(client: ApiClient, claim: DetailedPvc) -> None:
    if claim.metadata.annotations.get(STORAGE_RESIZER) == _OUR_MARK:
        await _mark(client, claim, None)
