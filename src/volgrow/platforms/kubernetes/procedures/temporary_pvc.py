"""The temporary PVC through which a migration gets its new volume, and the proof that this volume is ours.

A provisioner may answer with a folder that holds somebody's data, and remove it with the PV. So the PV is retained as
soon as it is seen, a finalizer keeps the PVC until then, and nothing is written or deleted without the proof.
"""

import re
import secrets
import time
from collections.abc import Callable

from volgrow.core.errors import Refused
from volgrow.core.sizes import format_request
from volgrow.kube.client import ApiClient, PatchType
from volgrow.kube.resources import EVENTS, Json
from volgrow.platforms.kubernetes.objects.full import PVCS, PVS, RETAIN, DetailedPv, DetailedPvc
from volgrow.platforms.kubernetes.procedures.helper_pod import helper_name
from volgrow.platforms.kubernetes.procedures.pods import HELPER_LABEL
from volgrow.platforms.kubernetes.procedures.retained_pvs import (
    FIRST_POLICY,
    POLICY_FIELD,
    PROVED_EMPTY,
    KeptFields,
    is_proved_for,
    patch_pv,
    proof_for,
    why_copy_stays,
)
from volgrow.platforms.kubernetes.procedures.shared_storage import shared_storage
from volgrow.workflow.procedure import NotYet

_FINALIZER = "volgrow.io/retain-its-pv-first"
_PROVISIONER = "volume.kubernetes.io/storage-provisioner"  # set once a provisioner has been asked for a volume
_LATE_PV_SECONDS = 15
_NO_FINAL_ANSWER = re.compile("DeadlineExceeded|deadline exceeded|Unavailable|Aborted|Canceled")
# Annotations by which a tool would take the temporary PVC for the real one.
_OF_TOOLS = re.compile(r"(^|\.)(kubernetes\.io|helm\.sh|argoproj\.io|fluxcd\.io|k14s\.io|volgrow\.io|topolvm\.io)/")
# And those that may send a provisioner to storage that exists.
_OF_PLACES = re.compile("path|dir|folder|share|name|clone|import|source|from|restore|id$", re.IGNORECASE)


def new_temporary_name(claim: str) -> str:
    """Never one that was used before, since a provisioner may name its folder after it."""
    return f"{helper_name('migrate', claim)}-{secrets.token_hex(3)}"


def split_annotations(annotations: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """Those that the provisioner is shown, such as a snapshot policy, and the names of those that it might miss."""
    own = {key: value for key, value in annotations.items() if not _OF_TOOLS.search(key)}
    withheld = sorted(key for key in own if _OF_PLACES.search(key.rpartition("/")[2]))
    return {key: value for key, value in own.items() if key not in withheld}, withheld


class TemporaryPvc:
    def __init__(self, client: ApiClient, namespace: str, claim: str, name: str, tell: Callable[[str], None]) -> None:
        self.client, self.namespace, self.claim, self.name, self._tell = client, namespace, claim, name, tell
        self._waiting_since: float | None = None
        self._next_look_at = 0.0
        self._discarded: set[str] = set()

    def manifest(self, old: DetailedPvc, class_name: str, size_bytes: int) -> Json:
        """It has none of the old PVC's labels, by which an operator or a backup might take it for the real one."""
        spec = {
            "accessModes": old.spec.access_modes,
            "resources": {"requests": {"storage": format_request(size_bytes)}},
            "storageClassName": class_name,
            # These are particular to a driver.
            "volumeAttributesClassName": old.spec.volume_attributes_class_name
            if class_name == old.class_name
            else None,
        }
        metadata = {"name": self.name, "labels": {HELPER_LABEL: "true"}, "finalizers": [_FINALIZER]}
        return {
            "metadata": metadata | {"annotations": split_annotations(KeptFields.of(old).annotations)[0]},
            "spec": spec,
        }

    async def find(self) -> DetailedPvc | None:
        return next((pvc for pvc in await self._find_all() if pvc.metadata.name == self.name), None)

    async def is_gone(self) -> bool:
        return not await self._find_all()

    async def retain_all(self) -> None:
        for pvc in await self._find_all():
            await self._retained_pv(pvc)

    async def watch(self) -> None:
        """For as long as the PV is awaited. Each look may list every PV, so there is one a second."""
        if time.monotonic() >= self._next_look_at:
            self._next_look_at = time.monotonic() + 1
            if (pvc := await self.find()) and _FINALIZER in pvc.metadata.finalizers and await self._retained_pv(pvc):
                await self.volume()

    async def volume(self) -> tuple[DetailedPv, DetailedPvc]:
        """Raises unless the PVC has a PV that shares its storage with no other."""
        pvc = await self.find()
        if pvc is None or (pv := await self._retained_pv(pvc)) is None:
            raise Refused(f"pvc/{self.claim}: pvc/{self.name} has lost its volume")
        if shared := await shared_storage(self.client, pv.name):
            raise Refused(f"pvc/{self.claim}: the new {shared}. Use a class that gives each PVC storage of its own")
        return pv, pvc

    async def is_proved(self) -> bool:
        pvc = await self.find()
        return (
            pvc is not None and (pv := await self._retained_pv(pvc)) is not None and is_proved_for(pv, pvc.metadata.uid)
        )

    async def proved_volume(self, found_empty: str | None = None) -> tuple[DetailedPv, DetailedPvc]:
        """`found_empty` is the UID of a PV that a pod has just found empty, which is now recorded."""
        pv, pvc = await self.volume()
        if pv.metadata.uid == found_empty and not is_proved_for(pv, pvc.metadata.uid):
            pv = await patch_pv(self.client, pv, {"annotations": {PROVED_EMPTY: proof_for(pv, pvc.metadata.uid)}}, {})
        if not is_proved_for(pv, pvc.metadata.uid):
            raise Refused(f"pvc/{self.claim}: PV {pv.name} has not been proved empty, so nothing is copied to it")
        return pv, pvc

    async def delete(self) -> None:
        """Every PV stays."""
        await self.retain_all()
        for pvc in await self._find_all():
            await self._delete(pvc)

    async def discard(self, *, but: str = "") -> None:
        """A copy goes with its PVC only while the claim is safely on the volume that it was copied from."""
        pvcs = [pvc for pvc in await self._find_all() if pvc.metadata.name != but]
        for pvc in (each for each in pvcs if each.metadata.uid not in self._discarded):
            if pv := await self._retained_pv(pvc):
                original = await self.client.find(PVCS, self.claim, self.namespace)
                is_home = original is not None and original.status.phase == "Bound" and not original.is_terminating
                is_spare = is_home and pv.was_made_for(pvc)
                if remark := await why_copy_stays(self.client, pv, pvc.metadata.uid, is_spare=is_spare):
                    self._tell(remark)
                else:
                    await patch_pv(self.client, pv, {}, {POLICY_FIELD: "Delete"})
                await self._delete(await self.client.get(PVCS, pvc.metadata.name, self.namespace))
            else:
                await self._await_provisioner(pvc)
                await self._delete(pvc)
            self._discarded.add(pvc.metadata.uid)
        if pvcs:
            raise NotYet

    async def _find_all(self) -> list[DetailedPvc]:
        """With any that an earlier migration of the claim left, whatever its name ends in."""
        pvcs = (await self.client.list(PVCS, self.namespace, labels=HELPER_LABEL)).items
        return [pvc for pvc in pvcs if pvc.metadata.name.startswith(helper_name("migrate", self.claim))]

    async def _find_pv(self, pvc: DetailedPvc) -> DetailedPv | None:
        """A PV exists before its PVC names it, and may have any name."""
        pv = await self.client.find(PVS, pvc.spec.volume_name or f"pvc-{pvc.metadata.uid}")
        if pv and pv.is_bound_to(pvc):
            return pv
        listing = await self.client.list(PVS, keep=lambda each: each if each.is_bound_to(pvc) else None)
        return next(iter(listing.items), None)

    async def _retained_pv(self, pvc: DetailedPvc) -> DetailedPv | None:
        if (pv := await self._find_pv(pvc)) is None:
            return None
        if pv.policy != RETAIN:
            first = pv.metadata.annotations.get(FIRST_POLICY, pv.policy)
            pv = await patch_pv(self.client, pv, {"annotations": {FIRST_POLICY: first}}, {POLICY_FIELD: RETAIN})
            if pv.policy != RETAIN:
                raise Refused(f"pvc/{self.claim}: something keeps PV {pv.name} from being set to {RETAIN}")
        if _FINALIZER in pvc.metadata.finalizers:
            patch = {"metadata": {"uid": pvc.metadata.uid, "$deleteFromPrimitiveList/finalizers": [_FINALIZER]}}
            await self.client.patch(PVCS, pvc.metadata.name, self.namespace, patch)
        return pv

    async def _await_provisioner(self, pvc: DetailedPvc) -> None:
        """A PV that came after its PVC had gone would be deleted at once, with whatever its folder holds."""
        if _PROVISIONER not in pvc.metadata.annotations or pvc.spec.volume_name or pvc.is_terminating:
            return
        about = f"involvedObject.uid={pvc.metadata.uid},reason=ProvisioningFailed"
        failures = (await self.client.list(EVENTS.read_as(Json), self.namespace, fields=about)).items
        if failures and not any(_NO_FINAL_ANSWER.search(each.get("message", "")) for each in failures):
            return
        self._waiting_since = self._waiting_since or time.monotonic()
        if time.monotonic() - self._waiting_since < _LATE_PV_SECONDS:
            raise NotYet(f"waiting for the provisioner to answer pvc/{pvc.metadata.name}")
        raise Refused(
            f"pvc/{self.claim}: pvc/{pvc.metadata.name} stays, since its provisioner may yet make a PV for it. "
            "Abort again once it has. If it never will, delete that PVC first"
        )

    async def _delete(self, pvc: DetailedPvc) -> None:
        """Only as it was read: a provisioner may have been asked since."""
        name, uid = pvc.metadata.name, pvc.metadata.uid
        if _FINALIZER in pvc.metadata.finalizers:
            rest = [each for each in pvc.metadata.finalizers if each != _FINALIZER]
            patch = {"metadata": {"resourceVersion": pvc.metadata.resource_version, "finalizers": rest}}
            pvc = await self.client.patch(PVCS, name, self.namespace, patch, PatchType.MERGE)
        if not pvc.is_terminating:
            await self.client.delete(PVCS, name, self.namespace, uid=uid, version=pvc.metadata.resource_version)
