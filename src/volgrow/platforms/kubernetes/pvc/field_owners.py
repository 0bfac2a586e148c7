"""Giving up the size in managedFields, where it would make the owner's next server-side apply conflict with us."""

from contextlib import suppress

from volgrow.kube.client import ApiClient, PatchType
from volgrow.kube.errors import ApiError
from volgrow.kube.resources import Json
from volgrow.platforms.kubernetes.ownership import source_of
from volgrow.platforms.kubernetes.pvc.objects import PVCS, DetailedPvc
from volgrow.platforms.kubernetes.pvc.request_time import request_note

_OUR_MANAGER = "volgrow"  # the server takes it from the User-Agent
_MAX_WRITES = 8  # the resizer is writing to the same PVC


async def give_up_size(client: ApiClient, pvc: DetailedPvc) -> DetailedPvc:
    """This is a second write, which can cost the resizer a retry, so a PVC that nobody applies is spared it."""
    metadata = pvc.metadata
    if source_of(metadata) is None and all(writer.operation != "Apply" for writer in metadata.managed_fields):
        return pvc
    for _ in range(_MAX_WRITES):
        with suppress(ApiError):  # the request stands in any case
            return await _remove_our_entry(client, pvc)
    return pvc


async def _remove_our_entry(client: ApiClient, pvc: DetailedPvc) -> DetailedPvc:
    name, namespace = pvc.metadata.name, pvc.metadata.namespace
    stored = (await client.get(PVCS.read_as(Json), name, namespace))["metadata"]
    entries = stored.get("managedFields", [])
    ours = [each for each in entries if each.get("manager") == _OUR_MANAGER and "f:spec" in each.get("fieldsV1", {})]
    if not ours or stored["uid"] != pvc.metadata.uid:
        return pvc
    metadata = {
        "resourceVersion": stored["resourceVersion"],
        "managedFields": [each for each in entries if each not in ours] or [{}],  # an empty list would be ignored
        "annotations": request_note(pvc, ours[0]["time"]),
    }
    return await client.patch(PVCS, name, namespace, {"metadata": metadata}, PatchType.MERGE)
