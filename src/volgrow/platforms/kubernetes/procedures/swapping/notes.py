"""What a rebind or a migration must remember while its PVC is absent, and the objects that it reads.

The note is an annotation on the PVs themselves, which only an administrator can write. The procedure's ConfigMap is
open to the whole namespace, so nothing in it chooses a PV, a reclaim policy or an owner.
"""

import hashlib

import msgspec
from msgspec import field

from volgrow.core.errors import Refused
from volgrow.core.sizes import format_request, parse_quantity
from volgrow.kube.client import ApiClient
from volgrow.kube.objects import FullMetadata, Object, OwnerReference, Part, Reference
from volgrow.kube.resources import Json
from volgrow.platforms.kubernetes.objects.minimal import PVCS, PVS, PvcSpec, PvcStatus, PvSpec

SWAP = "volgrow.io/swap"  # the label that finds a claim's PVs, and the annotation that holds the note
FORMER_POLICY = "volgrow.io/former-reclaim-policy"  # on a PV that was left, for the day that the claim goes back
LEFT_BY = "volgrow.io/left-by"  # beside it, the UID of the PVC that left: the PV may have served another since
FIRST_POLICY = "volgrow.io/first-reclaim-policy"  # of a migration's new PV, before it was retained
PROVED_EMPTY = "volgrow.io/proved-empty"
BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
RETAIN = "Retain"

_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
# With `bind-completed` a new PVC becomes Lost, and the others describe the old binding.
_BINDING_PREFIXES = ("pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/")


class _FieldOwner(Part, frozen=True):
    manager: str = ""
    fields_v1: Json = field(default_factory=dict)


class WholeOwner(OwnerReference, frozen=True, omit_defaults=True):
    block_owner_deletion: bool = False


class _SwapMetadata(FullMetadata, frozen=True):
    creation_timestamp: str = ""
    managed_fields: tuple[_FieldOwner, ...] = ()
    owner_references: tuple[WholeOwner, ...] = ()


class _SwapPvcSpec(PvcSpec, frozen=True):
    access_modes: tuple[str, ...] = ()


class _SwapPvSpec(PvSpec, frozen=True):
    storage_class_name: str = ""
    persistent_volume_reclaim_policy: str = RETAIN


class _PvPhase(Part, frozen=True):
    phase: str = ""


class SwapPvc(Object, frozen=True):
    metadata: _SwapMetadata = field(default_factory=_SwapMetadata)
    spec: _SwapPvcSpec = _SwapPvcSpec()
    status: PvcStatus = PvcStatus()

    @property
    def is_terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(BETA_CLASS, self.spec.storage_class_name or "")

    @property
    def requested_bytes(self) -> int:
        return parse_quantity(self.spec.resources.requests.storage or "0")

    @property
    def is_settled(self) -> bool:
        is_met = self.requested_bytes <= parse_quantity(self.status.capacity.storage or "0")
        return is_met and not self.is_terminating and not self.status.allocated_resource_statuses.storage

    @property
    def was_bound_by_volgrow(self) -> bool:
        writers = self.metadata.managed_fields
        return any(each.manager == "volgrow" and "f:volumeName" in each.fields_v1.get("f:spec", {}) for each in writers)

    @property
    def kept(self) -> "KeptFields":
        metadata = self.metadata
        own = {key: value for key, value in metadata.annotations.items() if not key.startswith(_BINDING_PREFIXES)}
        return KeptFields(metadata.labels, own, metadata.owner_references, self.spec.access_modes)


class SwapPv(Object, frozen=True):
    metadata: _SwapMetadata = field(default_factory=_SwapMetadata)
    spec: _SwapPvSpec = _SwapPvSpec()
    status: _PvPhase = _PvPhase()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(BETA_CLASS, self.spec.storage_class_name)

    @property
    def policy(self) -> str:
        return self.spec.persistent_volume_reclaim_policy

    @property
    def volume_bytes(self) -> int:
        return parse_quantity(self.spec.capacity.storage or "0")

    @property
    def was_provisioned(self) -> bool:
        return _PROVISIONED_BY in self.metadata.annotations

    def was_made_for(self, pvc: SwapPvc) -> bool:
        return self.was_provisioned and self.metadata.creation_timestamp >= pvc.metadata.creation_timestamp

    def proof_for(self, pvc_uid: str) -> str:
        """Void on a PV that is restored from a backup, or that another PVC takes."""
        return f"{self.metadata.uid}/{pvc_uid}"

    def is_proved_for(self, pvc_uid: str) -> bool:
        return self.metadata.annotations.get(PROVED_EMPTY) == self.proof_for(pvc_uid)

    def is_bound_to(self, pvc: SwapPvc | None) -> bool:
        return pvc is not None and self.spec.claim_ref is not None and self.spec.claim_ref.uid == pvc.metadata.uid

    def names(self, namespace: str, claim: str) -> bool:
        """It is bound to, reserved for or released by a claim of that name."""
        reference = self.spec.claim_ref
        return reference is not None and (reference.namespace, reference.name) == (namespace, claim)

    def noted(self, policy: str | None = None) -> "NotedPv":
        return NotedPv(self.name, policy or self.policy, self.class_name, self.spec.claim_ref)


class KeptFields(msgspec.Struct, frozen=True):
    """What the new PVC takes from the old. All else comes from its PV."""

    labels: dict[str, str]
    annotations: dict[str, str]
    owners: tuple[WholeOwner, ...]
    access_modes: tuple[str, ...]


class NotedPv(msgspec.Struct, frozen=True):
    name: str
    policy: str  # the one that it is to have whenever the claim is on it
    class_name: str  # this and the next are as they were found
    claim_ref: Reference | None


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


SWAP_PVCS = PVCS.read_as(SwapPvc)
SWAP_PVS = PVS.read_as(SwapPv)


def _label(namespace: str, claim: str) -> str:
    return hashlib.sha256(f"{namespace}/{claim}".encode()).hexdigest()[:32]


def note_on(pv: SwapPv) -> SwapNote | None:
    if (text := pv.metadata.annotations.get(SWAP)) is None:
        return None
    try:
        return msgspec.json.decode(text, type=SwapNote)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refused(f"the annotation {SWAP} of PV {pv.name} is damaged: {error}") from error


async def find_note(client: ApiClient, namespace: str, claim: str) -> SwapNote | None:
    """The source is written first, so where the two differ it has the later note."""
    pvs = (await client.list(SWAP_PVS, labels=f"{SWAP}={_label(namespace, claim)}")).items
    notes = [(pv.name, note) for pv in pvs if (note := note_on(pv))]
    own = [
        (noted == note.source, note)
        for name, note in notes
        for noted in note.pvs
        if (noted.name, note.namespace, note.claim) == (name, namespace, claim)
    ]
    return max(own, key=lambda each: each[0])[1] if own else None


def claim_manifest(note: SwapNote, pv: SwapPv, class_name: str, requested_bytes: int | None) -> Json:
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
