"""Cutting a resizer's back-off short. It tries at once when the PVC's storage-resizer annotation changes."""

import asyncio
from contextlib import suppress

from volgrow.kube.client import ApiClient, PatchType
from volgrow.kube.errors import ApiError
from volgrow.platforms.kubernetes.objects.full import EVENTS, PVCS, DetailedPvc
from volgrow.platforms.kubernetes.objects.minimal import STORAGE_RESIZER, ConditionType

_OUR_MARK = "volgrow"
_ANSWER_SECONDS = 10  # the usual deadline of a resizer's call
_MAX_WRITES = 8
_POLL_SECONDS = 0.25


async def _mark(client: ApiClient, claim: DetailedPvc, value: str | None) -> None:
    metadata = claim.metadata
    patch = {"metadata": {"resourceVersion": metadata.resource_version, "annotations": {STORAGE_RESIZER: value}}}
    await client.patch(PVCS, metadata.name, metadata.namespace, patch, PatchType.MERGE)


async def trigger_reconcile(client: ApiClient, claim: DetailedPvc) -> None:
    """On a migrated in-tree volume the annotation has a meaning, and is left alone."""
    present = claim.metadata.annotations.get(STORAGE_RESIZER)
    if present in (None, _OUR_MARK):
        await _mark(client, claim, None if present else _OUR_MARK)


async def remove_trigger(client: ApiClient, claim: DetailedPvc) -> None:
    if claim.metadata.annotations.get(STORAGE_RESIZER) == _OUR_MARK:
        await _mark(client, claim, None)


async def retry_now(client: ApiClient, claim: DetailedPvc) -> DetailedPvc:
    """The PVC once the resizer has answered again, so that its old error is not taken for the answer."""
    name, namespace = claim.metadata.name, claim.metadata.namespace
    with suppress(ApiError):  # the resizer's own back-off ends in any case
        before = await _last_answer(client, claim)
        await trigger_reconcile(client, claim)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_ANSWER_SECONDS):
                    while await _last_answer(client, await client.get(PVCS, name, namespace)) == before:
                        await asyncio.sleep(_POLL_SECONDS)
        finally:
            for _ in range(_MAX_WRITES):  # the resizer is writing to the same PVC
                claim = await client.get(PVCS, name, namespace)
                with suppress(ApiError):
                    await remove_trigger(client, claim)
                    break
    return claim


async def _last_answer(client: ApiClient, claim: DetailedPvc) -> object:
    """An error that is repeated may show only in its event."""
    status, warnings = claim.status, []
    with suppress(ApiError):
        about = f"involvedObject.uid={claim.metadata.uid},reason=VolumeResizeFailed"
        events = await client.list(EVENTS, claim.metadata.namespace, fields=about)
        warnings = [each.metadata.resource_version for each in events.items]
    error = status.condition(ConditionType.CONTROLLER_RESIZE_ERROR)
    return status.capacity, status.condition(ConditionType.FILESYSTEM_RESIZE_PENDING), error, warnings
