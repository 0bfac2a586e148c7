"""What a rebind or a migration must remember while its PVC is absent, and the objects that it reads.

The note is an annotation on the PVs themselves, which only an administrator can write. The procedure's ConfigMap is
open to the whole namespace, so nothing in it chooses a PV, a reclaim policy or an owner.
"""

import hashlib
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from volgrow.core.errors import Refused
from volgrow.core.sizes import format_request
from volgrow.kube.client import ApiClient, PatchType
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import OwnerReference, Reference
from volgrow.kube.resources import Json
from volgrow.platforms.kubernetes.objects.full import BETA_CLASS, PVCS, PVS, RETAIN, DetailedPv, DetailedPvc
from volgrow.platforms.kubernetes.procedures.shared_storage import shared_storage, storage_of
from volgrow.workflow.procedure import NotYet

SWAP = "volgrow.io/swap"  # the label that finds a claim's PVs, and the annotation that holds the note
FORMER_POLICY = "volgrow.io/former-reclaim-policy"  # on a PV that was left, for the day that the claim goes back
LEFT_BY = "volgrow.io/left-by"  # beside it, the UID of the PVC that left: the PV may have served another since
FIRST_POLICY = "volgrow.io/first-reclaim-policy"  # of a migration's new PV, before it was retained
PROVED_EMPTY = "volgrow.io/proved-empty"

# With `bind-completed` a new PVC becomes Lost, and the others describe the old binding.
_BINDING_PREFIXES = ("pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/")

POLICY_FIELD = "persistentVolumeReclaimPolicy"


class KeptFields(msgspec.Struct, frozen=True):
    """What the new PVC takes from the old. All else comes from its PV."""

    labels: dict[str, str]
    annotations: dict[str, str]
    owners: tuple[OwnerReference, ...]
    access_modes: tuple[str, ...]

    @classmethod
    def of(cls, pvc: DetailedPvc) -> "KeptFields":
        metadata = pvc.metadata
        own = {key: value for key, value in metadata.annotations.items() if not key.startswith(_BINDING_PREFIXES)}
        return cls(metadata.labels, own, metadata.owner_references, pvc.spec.access_modes)


class NotedPv(msgspec.Struct, frozen=True):
    name: str
    policy: str  # the one that it is to have whenever the claim is on it
    class_name: str  # this and the next are as they were found
    claim_ref: Reference | None

    @classmethod
    def of(cls, pv: DetailedPv, policy: str | None = None) -> "NotedPv":
        return cls(pv.name, policy or pv.policy, pv.class_name, pv.spec.claim_ref)


class SwapNote(msgspec.Struct, frozen=True, kw_only=True):
    kind: str  # "rebind" or "migrate"
    namespace: str
    claim: str
    old_uid: str  # empty if there was no PVC
    kept: KeptFields
    source: NotedPv | None  # None if the PVC had no PV
    target: NotedPv | None  # None until a migration's copy has been verified
    class_name: str
    requested_bytes: int | None = None  # None for all that the PV has
    target_is_disposable: bool = False  # it was provisioned for a copy
    staging: str = ""  # the name of a migration's temporary PVC
    copy_has: tuple[str, ...] = ()  # the keys of `copying.NOT_ALWAYS_COPIED` that the verified copy has

    @property
    def pvs(self) -> list[NotedPv]:
        return list({each.name: each for each in (self.source, self.target) if each}.values())

    @property
    def home(self) -> NotedPv | None:
        """Where an abort puts the claim."""
        return self.source or self.target

    @property
    def marks(self) -> Json:
        """A PV's metadata, as a patch."""
        text = msgspec.json.encode(self, order="sorted").decode()
        return {"labels": {SWAP: _label(self.namespace, self.claim)}, "annotations": {SWAP: text}}


def _label(namespace: str, claim: str) -> str:
    return hashlib.sha256(f"{namespace}/{claim}".encode()).hexdigest()[:32]


def note_on(pv: DetailedPv) -> SwapNote | None:
    if (text := pv.metadata.annotations.get(SWAP)) is None:
        return None
    try:
        return msgspec.json.decode(text, type=SwapNote)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refused(f"the annotation {SWAP} of PV {pv.name} is damaged: {error}") from error


async def find_note(client: ApiClient, namespace: str, claim: str) -> SwapNote | None:
    """The source is written first, so where the two differ it has the later note."""
    pvs = (await client.list(PVS, labels=f"{SWAP}={_label(namespace, claim)}")).items
    notes = [(pv.name, note) for pv in pvs if (note := note_on(pv))]
    own = [
        (noted == note.source, note)
        for name, note in notes
        for noted in note.pvs
        if (noted.name, note.namespace, note.claim) == (name, namespace, claim)
    ]
    return max(own, key=lambda each: each[0])[1] if own else None


def claim_manifest(note: SwapNote, pv: DetailedPv, class_name: str, requested_bytes: int | None) -> Json:
    """A reserved PV binds whatever the size, and a larger request would grow the disk."""
    size = pv.spec.capacity.storage
    if requested_bytes is not None and requested_bytes < pv.volume_bytes:
        size = format_request(requested_bytes)
    return {
        "metadata": {"name": note.claim, "labels": note.kept.labels, "annotations": note.kept.annotations},
        "spec": {
            "accessModes": note.kept.access_modes,
            "resources": {"requests": {"storage": size}},
            "storageClassName": class_name,
            "volumeAttributesClassName": pv.spec.volume_attributes_class_name,
            "volumeMode": pv.spec.volume_mode,
            "volumeName": pv.name,
        },
    }


async def holder_of(client: ApiClient, pv: DetailedPv) -> str | None:
    """The PVC that is bound to it or has it reserved."""
    if (reference := pv.spec.claim_ref) is None:
        return None
    try:
        is_held = not reference.uid or pv.is_bound_to(await client.find(PVCS, reference.name, reference.namespace))
    except ApiError as error:
        if not error.missing_permission:
            raise
        is_held = pv.status.phase != "Released"
    return f"pvc/{reference.name} in namespace {reference.namespace}" if is_held else None


async def patch_pv(
    client: ApiClient, pv: DetailedPv, metadata: Json, spec: Json, *, dry_run: bool = False
) -> DetailedPv:
    body = {"metadata": metadata | {"resourceVersion": pv.metadata.resource_version}, "spec": spec}
    return await client.patch(PVS, pv.name, None, body, PatchType.MERGE, dry_run=dry_run)


def proof_for(pv: DetailedPv, pvc_uid: str) -> str:
    """Void on a PV that is restored from a backup, or that another PVC takes."""
    return f"{pv.metadata.uid}/{pvc_uid}"


def is_proved_for(pv: DetailedPv, pvc_uid: str) -> bool:
    return pv.metadata.annotations.get(PROVED_EMPTY) == proof_for(pv, pvc_uid)


async def why_copy_stays(client: ApiClient, pv: DetailedPv, staging_uid: str, *, is_spare: bool) -> str | None:
    """None if a migration's new PV may be deleted. `is_spare`: it was made for a copy of data that is in use again."""
    if shared := await shared_storage(client, pv.name):
        return f"{shared}, so it is retained. Never give it the policy Delete; deleting the PV itself removes no data"
    stays = f"PV {pv.name} ({await storage_of(client, pv.name)}) is retained"
    if not is_proved_for(pv, staging_uid):
        return f"{stays}, since it was never proved empty. See what it holds before you remove it"
    return None if is_spare else f"{stays}, with what was copied to it"


def _claim_ref(reference: Reference | None) -> Json | None:
    if reference is None:
        return None
    return {
        "apiVersion": "v1",
        "kind": PVCS.kind,
        "namespace": reference.namespace,
        "name": reference.name,
        "uid": reference.uid or None,
        "resourceVersion": None,
    }


class NotedPvs:
    """Every write that a rebind or a migration makes to its PVs. Each is conditional on a fresh read."""

    def __init__(self, client: ApiClient, note: SwapNote, tell: Callable[[str], None]) -> None:
        self.client, self.note, self._tell = client, note, tell
        self._reservation = Reference(note.claim, note.namespace)

    async def are_noted(self) -> bool:
        return await find_note(self.client, self.note.namespace, self.note.claim) is not None

    async def read(self, noted: NotedPv) -> DetailedPv:
        """Raises if it is no longer as the note found it, unless the claim itself has had it since."""
        pv, target = await self.client.find(PVS, noted.name), f"pvc/{self.note.claim}"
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

    async def reserve(self, noted: NotedPv, class_name: str) -> DetailedPv:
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
        if self.note.target and (pv := await self.client.find(PVS, self.note.target.name)) and note_on(pv):
            await patch_pv(self.client, pv, {"labels": {SWAP: None}, "annotations": {SWAP: None}}, {})
        self.note = replace(self.note, target=None, target_is_disposable=False)

    async def settle(self) -> None:
        """Take the note off each PV, and give it the policy that suits what has become of it."""
        for noted in self.note.pvs:
            pv = await self.client.find(PVS, noted.name)
            if pv is None or note_on(pv) is None or self._is_anothers(pv):
                continue
            pvc = await self.client.find(PVCS, self.note.claim, self.note.namespace)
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

    async def _why_retained(self, pv: DetailedPv, noted: NotedPv) -> str | None:
        """None if the claim's PV may have its policy back."""
        if noted.policy == RETAIN:
            return None
        reason = await shared_storage(self.client, pv.name)
        is_copy = self.note.kind == "migrate" and noted != self.note.source
        if is_copy and not (noted.claim_ref and is_proved_for(pv, noted.claim_ref.uid)):
            reason = reason or f"PV {pv.name} was never proved empty"
        return reason and f"{reason}, so it keeps the policy {RETAIN} instead of {noted.policy}"

    async def _give_back(self, pv: DetailedPv, noted: NotedPv, home: str | None) -> tuple[Json, str | None]:
        """A reservation that stayed would bind some later PVC of that name to stale data."""
        note, staging = self.note, noted.claim_ref
        spec: Json = {"claimRef": _claim_ref(staging), "storageClassName": noted.class_name}
        if note.kind != "migrate" or staging is None:
            return spec, None
        if await self.client.find(PVCS, staging.name, note.namespace):
            return spec, None  # a copy that still has its temporary PVC goes with that
        is_spare = note.target_is_disposable and note.source is not None and home == note.source.name
        remark = await why_copy_stays(self.client, pv, staging.uid, is_spare=is_spare)
        return spec | {POLICY_FIELD: RETAIN if remark else "Delete"}, remark

    def _is_anothers(self, pv: DetailedPv) -> bool:
        found = note_on(pv)
        return found is not None and (found.namespace, found.claim) != (self.note.namespace, self.note.claim)
