"""The pods that use a PVC, and waiting.

No wait here has a deadline: the procedure's timeout cancels it.
"""

import asyncio
from collections.abc import Awaitable, Callable

from volgrow.core.errors import CannotLook
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.platforms.kubernetes.objects.full import ATTACHMENTS, PODS, DetailedPod

Waiting = Callable[[str], None]  # told what is being waited for, each time that changes

_POLL_SECONDS = 0.2

HELPER_LABEL = "volgrow.io/helper"


async def until_clear(obstacle: Callable[[], Awaitable[str | None]], waiting: Waiting = lambda _: None) -> None:
    """Ask until nothing is in the way. `obstacle` may write, so long as it can be repeated."""
    last = None
    while True:
        try:
            found = await obstacle()
        except ApiError as error:
            if not (error.is_transient or error.is_race or error.is_other_object):
                raise
            found = str(error) if error.is_transient else last or "another writer"
        if found is None:
            return
        if found != last:
            waiting(last := found)
        await asyncio.sleep(_POLL_SECONDS)


async def pods_using(client: ApiClient, namespace: str, pvc_name: str) -> list[DetailedPod]:
    """By name, with those that have ended, and without our own helpers."""

    def if_user(pod: DetailedPod) -> DetailedPod | None:
        uses_it = any(source.claim_name == pvc_name for source in pod.claims())
        return pod if uses_it and HELPER_LABEL not in pod.metadata.labels else None

    listing = await client.list(PODS, namespace, keep=if_user)
    if listing.undecodable:
        raise CannotLook(f"pod {listing.undecodable[0].key} is unreadable, and may be using pvc/{pvc_name}")
    return sorted(listing.items, key=lambda pod: pod.name)


async def attached_nodes(client: ApiClient, pv_name: str) -> list[str]:
    """Needs permission to list volumeattachments, which the `edit` role lacks."""
    listing = await client.list(
        ATTACHMENTS, keep=lambda each: each if each.spec.source.persistent_volume_name == pv_name else None
    )
    return sorted(each.spec.node_name for each in listing.items)
