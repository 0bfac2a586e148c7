"""The cached claims and volumes, paired up, and the one way that the sidecar writes to them."""

import asyncio
from collections.abc import Callable, Iterator
from typing import TypeVar

from volgrow.core.attempt import Conflict
from volgrow.core.errors import Refused
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.informer import Informer
from volgrow.kube.objects import Object, object_key
from volgrow.kube.resources import Json
from volgrow.platforms.kubernetes.objects.minimal import PVCS, PVS, Pv, Pvc
from volgrow.resizer.sources import is_served_by

T = TypeVar("T", bound=Object)
ClaimListener = Callable[[Pvc | None, Pvc | None], None]

# In one pass. After that the claim backs off.
_MAX_CONFLICTS = 10
_MAX_LOST_REPLIES = 2


class BindingGone(Exception):
    """The claim or its volume was deleted, replaced or unbound, so there is nothing left to do or to record."""


class Bindings:
    """Listeners hear of a change to a volume as a change from its claim to the same claim."""

    def __init__(self, client: ApiClient, driver: str) -> None:
        self.client = client
        self.driver = driver
        self.claims = Informer(client, PVCS, on_change=self._tell)
        self.volumes = Informer(client, PVS, wanted=self._serves, on_change=self._on_volume)
        self.listeners: list[ClaimListener] = []

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.claims.run(), name="watch PVCs")
            tasks.create_task(self.volumes.run(), name="watch PVs")

    def volume_of(self, claim: Pvc) -> Pv | None:
        """The claim's volume, if the two are bound to each other and the volume is one that we serve."""
        volume = self.volumes.get(claim.spec.volume_name) if claim.status.phase == "Bound" else None
        return volume if volume and volume.belongs_to(claim) else None

    def pairs(self) -> Iterator[tuple[Pvc, Pv]]:
        return ((claim, volume) for claim in self.claims.values() if (volume := self.volume_of(claim)))

    def pair(self, key: str) -> tuple[Pvc, Pv]:
        claim = self.claims.get(key)
        if claim is None or (volume := self.volume_of(claim)) is None:
            raise BindingGone
        return claim, volume

    def _serves(self, volume: Pv) -> bool:
        return is_served_by(volume, self.driver)

    def _tell(self, old: Pvc | None, new: Pvc | None) -> None:
        for listener in self.listeners:
            listener(old, new)

    def _on_volume(self, old: Pv | None, new: Pv | None) -> None:
        volume = new or old
        bound = volume.spec.claim_ref if volume else None
        if bound and (claim := self.claims.get(object_key(bound.namespace, bound.name))):
            self._tell(claim, claim)


class NotKept(Refused):
    """Carrying on would call the driver for a size that is recorded nowhere, or repeat the write for ever."""

    def __init__(self, stored: Object) -> None:
        super().__init__(f"the API server does not keep what is written to {stored.key}; look for a mutating webhook")


class Binding:
    """One claim and its volume, for one pass. Each write is valid only against the copy that is held here.

    A write that came too late reads both again and raises `Conflict`. The volume is never newer than the claim, except
    by our own write: an old claim could otherwise justify a write to a volume that another leader has moved on.
    """

    def __init__(self, bindings: Bindings, key: str) -> None:
        self.claim, self.volume = bindings.pair(key)
        self._bindings = bindings
        self._conflicts = self._lost_replies = 0

    def catch_up(self) -> None:
        """Take the claim that the watch has brought, so that an edit made during a long call costs no conflict."""
        claim, volume = self._bindings.pair(self.claim.key)
        if (claim.metadata.uid, volume.metadata.uid) != (self.claim.metadata.uid, self.volume.metadata.uid):
            raise BindingGone
        self.claim = claim

    async def patch_claim(self, patch: Json, arrived: Callable[[Pvc], bool] = lambda _: False) -> Pvc:
        """Returns the claim as it was written. If the reply is lost, `arrived` judges a fresh read instead."""
        try:
            written = await self._patch(self._bindings.claims, self.claim, patch, "status")
        except ApiError as error:
            await self._read_again_after(error)
            if error.may_have_applied and arrived(self.claim):
                return self.claim
            raise Conflict from error
        self.catch_up()
        return written

    async def patch_volume(self, patch: Json) -> None:
        try:
            self.volume = await self._patch(self._bindings.volumes, self.volume, patch, None)
        except ApiError as error:
            await self._read_again_after(error)
            raise Conflict from error
        self.catch_up()

    async def _patch(self, informer: Informer[T], stored: T, patch: Json, subresource: str | None) -> T:
        at = stored.metadata
        body = patch | {"metadata": patch.get("metadata", {}) | {"uid": at.uid, "resourceVersion": at.resource_version}}
        written = await self._bindings.client.patch(
            informer.resource, at.name, at.namespace, body, subresource=subresource
        )
        informer.store(written)
        return written

    async def _read_again_after(self, error: ApiError) -> None:
        """Raises the error again unless a fresh read can get past it."""
        # Giving up on a lost reply would throw away the driver's answer, which nothing else holds yet.
        if error.may_have_applied and self._lost_replies < _MAX_LOST_REPLIES:
            self._lost_replies += 1
        elif (error.is_conflict or error.is_other_object or error.is_not_found) and self._conflicts < _MAX_CONFLICTS:
            self._conflicts += 1
        else:
            raise error
        volume = await self._bindings.volumes.refresh(self.volume.metadata.name)
        claim = await self._bindings.claims.refresh(self.claim.metadata.name, self.claim.metadata.namespace)
        if volume is None or claim is None:
            raise BindingGone
        self.catch_up()
        self.volume = volume
