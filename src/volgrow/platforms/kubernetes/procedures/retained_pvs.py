"""What a rebind or a migration must remember while its PVC is absent, and each write to those PVs.

It is an annotation on the PVs themselves, which only an administrator can write. The procedure's ConfigMap is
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
from volgrow.platforms.kubernetes.objects.full import BETA_CLASS, PVCS, PVS, RETAIN, SWAP, DetailedPv, DetailedPvc
from volgrow.platforms.kubernetes.procedures.shared_storage import shared_storage, storage_of
from volgrow.workflow.procedure import NotYet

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


class RecordedPv(msgspec.Struct, frozen=True):
    name: str
    policy: str  # the one that it is to have whenever the claim is on it
    class_name: str  # this and the next are as they were found
    claim_ref: Reference | None

    @classmethod
    def of(cls, pv: DetailedPv, policy: str | None = None) -> "RecordedPv":
        return cls(pv.name, policy or pv.policy, pv.class_name, pv.spec.claim_ref)


class SwapAnnotation(msgspec.Struct, frozen=True, kw_only=True):
    kind: str  # "rebind" or "migrate"
    namespace: str
    claim: str
    old_uid: str  # empty if there was no PVC
    kept: KeptFields
    source: RecordedPv | None  # None if the PVC had no PV
    target: RecordedPv | None  # None until a migration's copy has been verified
    class_name: str
    requested_bytes: int | None = None  # None for all that the PV has
    target_is_disposable: bool = False  # it was provisioned for a copy
    staging: str = ""  # the name of a migration's temporary PVC
    copy_has: tuple[str, ...] = ()  # the keys of `rsync_pod.NOT_ALWAYS_COPIED` that the verified copy has
    # What the old PVC asked for, until we come to delete it. While this is set, its absence is someone else's doing.
    old_request_bytes: int | None = None

    @property
    def pvs(self) -> list[RecordedPv]:
        return list({each.name: each for each in (self.source, self.target) if each}.values())

    @property
    def home(self) -> RecordedPv | None:
        """Where an abort puts the claim."""
        return self.source or self.target

    @property
    def marks(self) -> Json:
        """A PV's metadata, as a patch."""
        text = msgspec.json.encode(self, order="sorted").decode()
        return {"labels": {SWAP: _label(self.namespace, self.claim)}, "annotations": {SWAP: text}}


def _label(namespace: str, claim: str) -> str:
    return hashlib.sha256(f"{namespace}/{claim}".encode()).hexdigest()[:32]


def is_in_swap(pv: DetailedPv, namespace: str, claim: str) -> bool:
    return pv.metadata.labels.get(SWAP) == _label(namespace, claim)


def swap_annotation_of(pv: DetailedPv) -> SwapAnnotation | None:
    if (text := pv.metadata.annotations.get(SWAP)) is None:
        return None
    try:
        return msgspec.json.decode(text, type=SwapAnnotation)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refused(f"the annotation {SWAP} of PV {pv.name} is damaged: {error}") from error


async def find_swap_annotation(client: ApiClient, namespace: str, claim: str) -> SwapAnnotation | None:
    """The source is written first, so where the two differ it has the later annotation."""
    pvs = (await client.list(PVS, labels=f"{SWAP}={_label(namespace, claim)}")).items
    annotated = [(pv.name, annotation) for pv in pvs if (annotation := swap_annotation_of(pv))]
    own = [
        (recorded == annotation.source, annotation)
        for name, annotation in annotated
        for recorded in annotation.pvs
        if (recorded.name, annotation.namespace, annotation.claim) == (name, namespace, claim)
    ]
    return max(own, key=lambda each: each[0])[1] if own else None


def claim_manifest(annotation: SwapAnnotation, pv: DetailedPv, class_name: str, requested_bytes: int | None) -> Json:
    """A reserved PV binds whatever the size, and a larger request would grow the disk."""
    size = pv.spec.capacity.storage
    if requested_bytes is not None and requested_bytes < pv.volume_bytes:
        size = format_request(requested_bytes)
    return {
        "metadata": {
            "name": annotation.claim,
            "labels": annotation.kept.labels,
            "annotations": annotation.kept.annotations,
        },
        "spec": {
            "accessModes": annotation.kept.access_modes,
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


class RetainedPvs:
    """Every write that a rebind or a migration makes to its PVs. Each is conditional on a fresh read."""

    def __init__(self, client: ApiClient, annotation: SwapAnnotation, tell: Callable[[str], None]) -> None:
        self.client, self.annotation, self._tell = client, annotation, tell
        self._reservation = Reference(annotation.claim, annotation.namespace)

    async def are_annotated(self) -> bool:
        return await find_swap_annotation(self.client, self.annotation.namespace, self.annotation.claim) is not None

    async def read(self, recorded: RecordedPv) -> DetailedPv:
        """Raises if it is no longer as it was recorded, unless the claim itself has had it since."""
        pv, target = await self.client.find(PVS, recorded.name), f"pvc/{self.annotation.claim}"
        if pv is None:
            raise Refused(f"{target}: PV {recorded.name} has gone")
        if pv.spec.claim_ref != recorded.claim_ref and not pv.names(self.annotation.namespace, self.annotation.claim):
            raise Refused(f"{target}: someone else has changed which claim PV {recorded.name} belongs to")
        if self._is_anothers(pv):
            raise Refused(f"{target}: PV {recorded.name} is part of an unfinished procedure on another claim")
        return pv

    async def retain(self) -> None:
        marks = self.annotation.marks
        for recorded in self.annotation.pvs:
            pv = await self.read(recorded)
            if (
                self.annotation.kind == "rebind"
                and recorded != self.annotation.source
                and pv.policy != RETAIN
                and pv.status.phase != "Bound"
            ):
                raise Refused(f"pvc/{self.annotation.claim}: PV {pv.name} has been given up for deletion meanwhile")
            if pv.policy != RETAIN or pv.metadata.annotations.get(SWAP) != marks["annotations"][SWAP]:
                await patch_pv(self.client, pv, marks, {POLICY_FIELD: RETAIN})
                pv = await self.read(recorded)
            if pv.policy != RETAIN or swap_annotation_of(pv) is None:
                raise Refused(f"pvc/{self.annotation.claim}: something keeps PV {pv.name} from being set to {RETAIN}")
            if pv.metadata.deletion_timestamp:
                raise Refused(f"pvc/{self.annotation.claim}: PV {pv.name} is being deleted, and would go with the PVC")

    async def reserve(self, recorded: RecordedPv, class_name: str) -> DetailedPv:
        """For the next PVC of the claim's name, and no other."""
        pv = await self.read(recorded)
        if pv.spec.claim_ref == self._reservation and pv.class_name == class_name:
            return pv
        if pv.spec.claim_ref != self._reservation and (holder := await holder_of(self.client, pv)):
            raise NotYet(f"PV {pv.name} is held by {holder}")
        spec = {"claimRef": _claim_ref(self._reservation), "storageClassName": class_name}
        return await patch_pv(self.client, pv, {"annotations": {BETA_CLASS: None}}, spec)

    async def forget_target(self) -> None:
        """A copy that is about to be written again is no longer a verified one."""
        if (
            self.annotation.target
            and (pv := await self.client.find(PVS, self.annotation.target.name))
            and swap_annotation_of(pv)
        ):
            await patch_pv(self.client, pv, {"labels": {SWAP: None}, "annotations": {SWAP: None}}, {})
        self.annotation = replace(self.annotation, target=None, target_is_disposable=False)

    async def settle(self) -> None:
        """Take the annotation off each PV, and give it the policy that suits what has become of it."""
        for recorded in self.annotation.pvs:
            pv = await self.client.find(PVS, recorded.name)
            if pv is None or swap_annotation_of(pv) is None or self._is_anothers(pv):
                continue
            pvc = await self.client.find(PVCS, self.annotation.claim, self.annotation.namespace)
            home = pvc.spec.volume_name if pvc and pvc.status.phase == "Bound" and not pvc.is_terminating else None
            annotations: Json = {SWAP: None}
            spec: Json = {}
            remark = None
            if pv.name == home and pv.is_bound_to(pvc):
                annotations |= dict.fromkeys((FORMER_POLICY, LEFT_BY, FIRST_POLICY, PROVED_EMPTY))
                remark = await self._why_retained(pv, recorded)
                spec[POLICY_FIELD] = RETAIN if remark else recorded.policy
            elif recorded == self.annotation.source:
                annotations |= {FORMER_POLICY: recorded.policy, LEFT_BY: pv.spec.claim_ref and pv.spec.claim_ref.uid}
            elif pv.spec.claim_ref in (self._reservation, recorded.claim_ref):
                spec, remark = await self._give_back(pv, recorded, home)
            await patch_pv(self.client, pv, {"labels": {SWAP: None}, "annotations": annotations}, spec)
            if remark:
                self._tell(remark)

    async def _why_retained(self, pv: DetailedPv, recorded: RecordedPv) -> str | None:
        """None if the claim's PV may have its policy back."""
        if recorded.policy == RETAIN:
            return None
        reason = await shared_storage(self.client, pv.name)
        is_copy = self.annotation.kind == "migrate" and recorded != self.annotation.source
        if is_copy and not (recorded.claim_ref and is_proved_for(pv, recorded.claim_ref.uid)):
            reason = reason or f"PV {pv.name} was never proved empty"
        return reason and f"{reason}, so it keeps the policy {RETAIN} instead of {recorded.policy}"

    async def _give_back(self, pv: DetailedPv, recorded: RecordedPv, home: str | None) -> tuple[Json, str | None]:
        """A reservation that stayed would bind some later PVC of that name to stale data."""
        annotation, staging = self.annotation, recorded.claim_ref
        spec: Json = {"claimRef": _claim_ref(staging), "storageClassName": recorded.class_name}
        if annotation.kind != "migrate" or staging is None:
            return spec, None
        if await self.client.find(PVCS, staging.name, annotation.namespace):
            return spec, None  # a copy that still has its temporary PVC goes with that
        is_spare = annotation.target_is_disposable and annotation.source is not None and home == annotation.source.name
        remark = await why_copy_stays(self.client, pv, staging.uid, is_spare=is_spare)
        return spec | {POLICY_FIELD: RETAIN if remark else "Delete"}, remark

    def _is_anothers(self, pv: DetailedPv) -> bool:
        found = swap_annotation_of(pv)
        return found is not None and (found.namespace, found.claim) != (
            self.annotation.namespace,
            self.annotation.claim,
        )
