"""Whether a PVC's owners still exist. The garbage collector deletes a new PVC whose owner has gone."""

from collections.abc import Sequence

from volgrow.kube.client import ApiClient
from volgrow.kube.decoding import decode
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import FullObject, Part
from volgrow.kube.resources import Resource, path_segment
from volgrow.platforms.kubernetes.procedures.swapping.notes import WholeOwner


class _ServedKind(Part, frozen=True):
    name: str
    kind: str
    namespaced: bool


class _ServedKinds(Part, frozen=True):
    resources: tuple[_ServedKind, ...] = ()


async def _lives(client: ApiClient, namespace: str, owner: WholeOwner) -> bool:
    version = "/".join(map(path_segment, owner.api_version.split("/", 1)))
    try:
        page = await client.get_text(f"/apis/{version}" if "/" in version else f"/api/{version}")
    except ApiError as error:
        if error.is_not_found:
            return False
        raise
    for served in decode(page.encode(), _ServedKinds, f"read the kinds of {version}").resources:
        if served.kind == owner.kind and "/" not in served.name:
            resource = Resource(version, served.kind, served.name, FullObject, served.namespaced)
            found = await client.find(resource, owner.name, namespace)
            return found is not None and found.metadata.uid == owner.uid and not found.metadata.deletion_timestamp
    return False


async def living_owners(client: ApiClient, namespace: str, owners: Sequence[WholeOwner]) -> list[WholeOwner]:
    return [owner for owner in owners if await _lives(client, namespace, owner)]
