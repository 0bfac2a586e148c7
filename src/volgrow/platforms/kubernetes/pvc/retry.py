"""Cutting a resizer's back-off short. It tries at once when the PVC's storage-resizer annotation changes."""

from volgrow.kube.client import ApiClient, PatchType
from volgrow.platforms.kubernetes.objects.full import PVCS, DetailedPvc
from volgrow.platforms.kubernetes.objects.minimal import STORAGE_RESIZER

_OUR_MARK = "volgrow"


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
