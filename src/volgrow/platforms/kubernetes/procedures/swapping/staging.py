"""The temporary PVC through which a migration gets its new volume."""

from volgrow.core.errors import Refused
from volgrow.core.sizes import format_request
from volgrow.kube.client import ApiClient
from volgrow.kube.resources import Json
from volgrow.platforms.kubernetes.procedures.helper_pods import helper_name
from volgrow.platforms.kubernetes.procedures.pods import HELPER_LABEL
from volgrow.platforms.kubernetes.procedures.swapping.notes import RETAIN, SWAP_PVCS, SWAP_PVS, SwapPv, SwapPvc
from volgrow.platforms.kubernetes.procedures.swapping.retention import POLICY_FIELD, patch_pv
from volgrow.workflow.procedure import NotYet


class StagingClaim:
    def __init__(self, client: ApiClient, namespace: str, claim: str) -> None:
        self.client, self.namespace, self.claim = client, namespace, claim
        self.name = helper_name("migrate", claim)

    def manifest(self, old: SwapPvc, class_name: str, size_bytes: int) -> Json:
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
        return {"metadata": {"name": self.name, "labels": {HELPER_LABEL: "true"}}, "spec": spec}

    async def find(self) -> SwapPvc | None:
        pvc = await self.client.find(SWAP_PVCS, self.name, self.namespace)
        if pvc and HELPER_LABEL not in pvc.metadata.labels:
            raise Refused(f"pvc/{self.name} has the name of volgrow's temporary PVC, but is someone else's")
        return pvc

    async def volume(self) -> tuple[SwapPv | None, bool]:
        """Its PV, and whether that was provisioned for it. Any other may hold somebody's data."""
        pvc = await self.find()
        name = pvc and (pvc.spec.volume_name or f"pvc-{pvc.metadata.uid}")  # a PV exists before its PVC names it
        pv = await self.client.find(SWAP_PVS, name) if name else None
        if pvc is None or pv is None or not pv.is_bound_to(pvc):
            return None, False
        return pv, pv.was_provisioned and pv.metadata.creation_timestamp >= pvc.metadata.creation_timestamp

    async def is_gone(self) -> bool:
        return await self.find() is None

    async def delete(self) -> None:
        if (pvc := await self.find()) and not pvc.is_terminating:
            uid, version = pvc.metadata.uid, pvc.metadata.resource_version
            await self.client.delete(SWAP_PVCS, self.name, self.namespace, uid=uid, version=version)

    async def discard(self) -> None:
        """The copy goes with it only while the claim is safely on the volume that it was copied from."""
        pv, is_own = await self.volume()
        if pv:
            original = await self.client.find(SWAP_PVCS, self.claim, self.namespace)
            is_spare = is_own and original and original.status.phase == "Bound" and not original.is_terminating
            if pv.policy != (policy := "Delete" if is_spare else RETAIN):
                await patch_pv(self.client, pv, {}, {POLICY_FIELD: policy})
                raise NotYet
        await self.delete()
        if not await self.is_gone():
            raise NotYet
