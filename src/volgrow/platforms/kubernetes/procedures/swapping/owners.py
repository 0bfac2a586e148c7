"""Whether a PVC's owners still exist. The garbage collector deletes a new PVC whose owner has gone."""

from collections.abc import Sequence

from volgrow.kube.client import ApiClient
from volgrow.platforms.kubernetes.procedures.swapping.notes import WholeOwner


async def _lives(client: ApiClient, namespace: str, owner: WholeOwner) -> bool:
    resource = await client.discover(owner.api_version, owner.kind)
    found = await client.find(resource, owner.name, namespace) if resource else None
    return found is not None and found.metadata.uid == owner.uid and not found.metadata.deletion_timestamp


async def living_owners(client: ApiClient, namespace: str, owners: Sequence[WholeOwner]) -> list[WholeOwner]:
    return [owner for owner in owners if await _lives(client, namespace, owner)]
