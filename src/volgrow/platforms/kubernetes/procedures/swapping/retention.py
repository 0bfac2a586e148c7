"""Every write that a rebind or a migration makes to a PV that it has noted. Each is conditional on a fresh read."""

from collections.abc import Callable

from msgspec.structs import replace

from volgrow.core.errors import Refused
from volgrow.kube.client import ApiClient, PatchType
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import Reference
from volgrow.kube.resources import Json
from volgrow.platforms.kubernetes.procedures.swapping.notes import (
    BETA_CLASS,
    FIRST_POLICY,
    FORMER_POLICY,
    LEFT_BY,
    PROVED_EMPTY,
    RETAIN,
    SWAP,
    SWAP_PVCS,
    SWAP_PVS,
    NotedPv,
    SwapNote,
    SwapPv,
    find_note,
    note_on,
)
from volgrow.platforms.kubernetes.procedures.swapping.overlap import shared_storage, storage_of
from volgrow.workflow.procedure import NotYet

POLICY_FIELD = "persistentVolumeReclaimPolicy"


async def holder_of(client: ApiClient, pv: SwapPv) -> str | None:
    """The PVC that is bound to it or has it reserved."""
    if (reference := pv.spec.claim_ref) is None:
        return None
    try:
        is_held = not reference.uid or pv.is_bound_to(await client.find(SWAP_PVCS, reference.name, reference.namespace))
    except ApiError as error:
        if not error.missing_permission:
            raise
        is_held = pv.status.phase != "Released"
    return f"pvc/{reference.name} in namespace {reference.namespace}" if is_held else None


async def patch_pv(client: ApiClient, pv: SwapPv, metadata: Json, spec: Json, *, dry_run: bool = False) -> SwapPv:
    body = {"metadata": metadata | {"resourceVersion": pv.metadata.resource_version}, "spec": spec}
    return await client.patch(SWAP_PVS, pv.name, None, body, PatchType.MERGE, dry_run=dry_run)


async def why_copy_stays(client: ApiClient, pv: SwapPv, staging_uid: str, *, is_spare: bool) -> str | None:
    """None if a migration's new PV may be deleted. `is_spare`: it was made for a copy of data that is in use again."""
    if shared := await shared_storage(client, pv.name):
        return f"{shared}, so it is retained. Never give it the policy Delete; deleting the PV itself removes no data"
    stays = f"PV {pv.name} ({await storage_of(client, pv.name)}) is retained"
    if not pv.is_proved_for(staging_uid):
        return f"{stays}, since it was never proved empty. See what it holds before you remove it"
    return None if is_spare else f"{stays}, with what was copied to it"


def _claim_ref(reference: Reference | None) -> Json | None:
    if reference is None:
        return None
    return {
        "apiVersion": "v1",
        "kind": SWAP_PVCS.kind,
        "namespace": reference.namespace,
        "name": reference.name,
        "uid": reference.uid or None,
        "resourceVersion": None,
    }


class NotedPvs:
    def __init__(self, client: ApiClient, note: SwapNote, tell: Callable[[str], None]) -> None:
        self.client, self.note, self._tell = client, note, tell
        self._reservation = Reference(note.claim, note.namespace)

    async def are_noted(self) -> bool:
        return await find_note(self.client, self.note.namespace, self.note.claim) is not None

    async def read(self, noted: NotedPv) -> SwapPv:
        """Raises if it is no longer as the note found it, unless the claim itself has had it since."""
        pv, target = await self.client.find(SWAP_PVS, noted.name), f"pvc/{self.note.claim}"
        if pv is None:
            raise Refused(f"{target}: PV {noted.name} has gone")
        if pv.spec.claim_ref != noted.claim_ref and not pv.names(self.note.namespace, self.note.claim):
            raise Refused(f"{target}: someone else has changed which claim PV {noted.name} belongs to")
        if self._is_anothers(pv):
            raise Refused(f"{target}: PV {noted.name} is part of an unfinished procedure on another claim")
        return pv

    async def retain(self) -> None:
        marks = self.note.marks
        for noted in self.note.pvs:
            pv = await self.read(noted)
            if (
                self.note.kind == "rebind"
                and noted != self.note.source
                and pv.policy != RETAIN
                and pv.status.phase != "Bound"
            ):
                raise Refused(f"pvc/{self.note.claim}: PV {pv.name} has been given up for deletion meanwhile")
            if pv.policy != RETAIN or pv.metadata.annotations.get(SWAP) != marks["annotations"][SWAP]:
                await patch_pv(self.client, pv, marks, {POLICY_FIELD: RETAIN})
                pv = await self.read(noted)
            if pv.policy != RETAIN or note_on(pv) is None:
                raise Refused(f"pvc/{self.note.claim}: something keeps PV {pv.name} from being set to {RETAIN}")
            if pv.metadata.deletion_timestamp:
                raise Refused(f"pvc/{self.note.claim}: PV {pv.name} is being deleted, and would go with the PVC")

    async def reserve(self, noted: NotedPv, class_name: str) -> SwapPv:
        """For the next PVC of the claim's name, and no other."""
        pv = await self.read(noted)
        if pv.spec.claim_ref == self._reservation and pv.class_name == class_name:
            return pv
        if pv.spec.claim_ref != self._reservation and (holder := await holder_of(self.client, pv)):
            raise NotYet(f"PV {pv.name} is held by {holder}")
        spec = {"claimRef": _claim_ref(self._reservation), "storageClassName": class_name}
        return await patch_pv(self.client, pv, {"annotations": {BETA_CLASS: None}}, spec)

    async def forget_target(self) -> None:
        """A copy that is about to be written again is no longer a verified one."""
        if self.note.target and (pv := await self.client.find(SWAP_PVS, self.note.target.name)) and note_on(pv):
            await patch_pv(self.client, pv, {"labels": {SWAP: None}, "annotations": {SWAP: None}}, {})
        self.note = replace(self.note, target=None, target_is_disposable=False)

    async def settle(self) -> None:
        """Take the note off each PV, and give it the policy that suits what has become of it."""
        for noted in self.note.pvs:
            pv = await self.client.find(SWAP_PVS, noted.name)
            if pv is None or note_on(pv) is None or self._is_anothers(pv):
                continue
            pvc = await self.client.find(SWAP_PVCS, self.note.claim, self.note.namespace)
            home = pvc.spec.volume_name if pvc and pvc.status.phase == "Bound" and not pvc.is_terminating else None
            annotations: Json = {SWAP: None}
            spec: Json = {}
            remark = None
            if pv.name == home and pv.is_bound_to(pvc):
                annotations |= dict.fromkeys((FORMER_POLICY, LEFT_BY, FIRST_POLICY, PROVED_EMPTY))
                remark = await self._why_retained(pv, noted)
                spec[POLICY_FIELD] = RETAIN if remark else noted.policy
            elif noted == self.note.source:
                annotations |= {FORMER_POLICY: noted.policy, LEFT_BY: pv.spec.claim_ref and pv.spec.claim_ref.uid}
            elif pv.spec.claim_ref in (self._reservation, noted.claim_ref):
                spec, remark = await self._give_back(pv, noted, home)
            await patch_pv(self.client, pv, {"labels": {SWAP: None}, "annotations": annotations}, spec)
            if remark:
                self._tell(remark)

    async def _why_retained(self, pv: SwapPv, noted: NotedPv) -> str | None:
        """None if the claim's PV may have its policy back."""
        if noted.policy == RETAIN:
            return None
        reason = await shared_storage(self.client, pv.name)
        is_copy = self.note.kind == "migrate" and noted != self.note.source
        if is_copy and not (noted.claim_ref and pv.is_proved_for(noted.claim_ref.uid)):
            reason = reason or f"PV {pv.name} was never proved empty"
        return reason and f"{reason}, so it keeps the policy {RETAIN} instead of {noted.policy}"

    async def _give_back(self, pv: SwapPv, noted: NotedPv, home: str | None) -> tuple[Json, str | None]:
        """A reservation that stayed would bind some later PVC of that name to stale data."""
        note, staging = self.note, noted.claim_ref
        spec: Json = {"claimRef": _claim_ref(staging), "storageClassName": noted.class_name}
        if note.kind != "migrate" or staging is None:
            return spec, None
        if await self.client.find(SWAP_PVCS, staging.name, note.namespace):
            return spec, None  # a copy that still has its temporary PVC goes with that
        is_spare = note.target_is_disposable and note.source is not None and home == note.source.name
        remark = await why_copy_stays(self.client, pv, staging.uid, is_spare=is_spare)
        return spec | {POLICY_FIELD: RETAIN if remark else "Delete"}, remark

    def _is_anothers(self, pv: SwapPv) -> bool:
        found = note_on(pv)
        return found is not None and (found.namespace, found.claim) != (self.note.namespace, self.note.claim)
