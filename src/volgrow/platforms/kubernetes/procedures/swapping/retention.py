"""Every write that a rebind or a migration makes to a PV that it has noted. Each is conditional on a fresh read."""

from volgrow.core.errors import Refused
from volgrow.kube.client import ApiClient, PatchType
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import Reference
from volgrow.kube.resources import Json
from volgrow.platforms.kubernetes.procedures.swapping.notes import (
    BETA_CLASS,
    FORMER_POLICY,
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
    def __init__(self, client: ApiClient, note: SwapNote) -> None:
        self.client, self.note = client, note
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
            if pv.name == home and pv.is_bound_to(pvc):
                annotations[FORMER_POLICY], spec[POLICY_FIELD] = None, noted.policy
            elif noted == self.note.source:
                annotations[FORMER_POLICY] = noted.policy
            elif pv.spec.claim_ref in (self._reservation, noted.claim_ref):
                # A reservation that stayed would bind some later PVC of that name to stale data.
                spec = {"claimRef": _claim_ref(noted.claim_ref), "storageClassName": noted.class_name}
                if self.note.target_is_disposable and self.note.source and home == self.note.source.name:
                    spec[POLICY_FIELD] = "Delete"  # a copy that no pod has used, of data that is in use again
            await patch_pv(self.client, pv, {"labels": {SWAP: None}, "annotations": annotations}, spec)

    def _is_anothers(self, pv: SwapPv) -> bool:
        found = note_on(pv)
        return found is not None and (found.namespace, found.claim) != (self.note.namespace, self.note.claim)
