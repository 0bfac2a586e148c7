"""Replacing a PVC by another of its name: the steps that `rebind` and `migrate` end with.

Two rules keep the data. The PVC is deleted only after every PV involved has been read back as Retain. A PV that has
held the workload's data gets another policy only while a PVC that is not being deleted is bound to it.
"""

import time
from collections.abc import Callable, Sequence
from enum import Enum, auto

from msgspec.structs import replace

from volgrow.core.errors import Refused
from volgrow.core.sizes import format_size, parse_quantity
from volgrow.core.view import VolumeView
from volgrow.diagnosis.causes.controller import BACKEND_TIMEOUT
from volgrow.diagnosis.diagnose import diagnose
from volgrow.kube.client import Propagation
from volgrow.kube.errors import ApiError
from volgrow.platforms.kubernetes.causes.facts import as_pvc
from volgrow.platforms.kubernetes.objects.full import PVCS, PVS, DetailedPod, DetailedPvc
from volgrow.platforms.kubernetes.objects.minimal import PRE_RESIZE_CAPACITY
from volgrow.platforms.kubernetes.procedures.comeback import Comeback
from volgrow.platforms.kubernetes.procedures.controllers import pods_wanted
from volgrow.platforms.kubernetes.procedures.eviction import VolumeUsers, grace_seconds, stop_pods
from volgrow.platforms.kubernetes.procedures.holds import PolicyHold
from volgrow.platforms.kubernetes.procedures.pods import pods_using
from volgrow.platforms.kubernetes.procedures.preflight import check_creatable, living_owners
from volgrow.platforms.kubernetes.procedures.retained_pvs import (
    KeptFields,
    RecordedPv,
    RetainedPvs,
    SwapAnnotation,
    claim_manifest,
    patch_pv,
)
from volgrow.platforms.kubernetes.pvc.platform import PvcPlatform, give_up_created
from volgrow.platforms.kubernetes.pvc.records import volgrow_command
from volgrow.workflow.procedure import NotYet, Step


class PvcWithName(Enum):
    """Which PVC has the name."""

    OLD = auto()
    NONE = auto()
    NEW = auto()
    RESTORED = auto()  # by an abort
    STRANGER = auto()


def may_yet_grow(view: VolumeView) -> bool:
    """Some drivers answer with a final code when their own deadline has passed, and the disk grows anyway."""
    return view.outcome_unknown or diagnose(view).cause == BACKEND_TIMEOUT.id


class Swap:
    def __init__(
        self, platform: PvcPlatform, annotation: SwapAnnotation, tell: Callable[[str], None], nodes: Sequence[str]
    ) -> None:
        self.platform, self.client, self._tell = platform, platform.client, tell
        self.namespace, self.claim = annotation.namespace, annotation.claim
        self.pvs = RetainedPvs(self.client, annotation, tell)
        self.hold = PolicyHold(self.client, annotation.namespace, annotation.claim, guards_name=True)
        self.stopped_at: float | None = None
        self.users = VolumeUsers(
            self.client, annotation.namespace, annotation.source.name if annotation.source else None, set(nodes)
        )
        self._created_uid: str | None = None

    @property
    def annotation(self) -> SwapAnnotation:
        return self.pvs.annotation

    async def look(self) -> tuple[PvcWithName, DetailedPvc | None]:
        annotation, pvc = self.annotation, await self.client.find(PVCS, self.claim, self.namespace)
        if pvc is None:
            return PvcWithName.NONE, None
        if pvc.metadata.uid == annotation.old_uid:
            return PvcWithName.OLD, pvc
        if pvc.was_bound_by_volgrow or pvc.metadata.uid == self._created_uid:
            if annotation.target and (pvc.spec.volume_name, pvc.class_name) == (
                annotation.target.name,
                annotation.class_name,
            ):
                return PvcWithName.NEW, pvc
            if annotation.home and pvc.spec.volume_name == annotation.home.name:
                return PvcWithName.RESTORED, pvc
        return PvcWithName.STRANGER, pvc

    def intrusion(self) -> Refused:
        holder = self.annotation.home
        return Refused(
            f"pvc/{self.claim}: someone else has created a PVC of that name, and it was left alone. The data is on PV "
            f"{holder.name if holder else ''}, which is retained, and the pods are held back. Pause whatever made "
            "that PVC, delete it once you are sure that it holds nothing, and run this again."
        )

    async def change_by_others(self) -> str | None:
        """What has happened to the old PVC since the plan, and would be lost if it were replaced now."""
        if (planned_bytes := self.annotation.old_request_bytes) is None:
            return None
        present, pvc = await self.look()
        if pvc is None or present is not PvcWithName.OLD or pvc.is_terminating:
            return "someone else has deleted it meanwhile"
        if pvc.requested_bytes not in (planned_bytes, self.annotation.requested_bytes):
            return f"someone else has asked for {format_size(pvc.requested_bytes)} meanwhile"
        return None

    async def _check_unchanged(self) -> None:
        if change := await self.change_by_others():
            raise Refused(f"pvc/{self.claim}: {change}")

    async def _check_comeback(self) -> None:
        await self._check_unchanged()
        client, annotation, (present, pvc) = self.client, self.annotation, await self.look()
        staged = await client.find(PVCS, annotation.staging, self.namespace) if annotation.staging else None
        new_name = staged.spec.volume_name if staged else annotation.target.name if annotation.target else ""
        old_name = annotation.source.name if annotation.source else None
        await Comeback(client, self.namespace, self.claim, new_name if new_name != old_name else None).check_again()
        if pvc and present is PvcWithName.OLD and new_name:
            old_pv = await client.get(PVS, old_name) if old_name and old_name != new_name else None
            gone = [pvc, staged] if staged else [pvc]
            await check_creatable(client, annotation, await client.get(PVS, new_name), old_pv, gone)

    def retain_step(self) -> Step:
        names = " and ".join(each.name for each in self.annotation.pvs)
        return Step(sentence=f"set the reclaim policy of PV {names} to Retain", act=self.retain, undo=self.pvs.settle)

    def stop_steps(self, pods: list[DetailedPod]) -> list[Step]:
        names = ", ".join(pod.name for pod in pods)
        self.users.see(pods)
        return [
            Step(sentence="hold back new pods, and keep the PVC's name", act=self.place_hold, undo=self._release),
            Step(sentence=f"evict pod {names}" if pods else "", act=self.stop_pods, extra_seconds=grace_seconds(pods)),
            Step(act=lambda: self.users.wait_until_gone(self._waiting), extra_seconds=grace_seconds(pods)),
        ]

    def replace_steps(self, creation: str, *between: Step) -> list[Step]:
        """`between` are taken while there is no PVC."""
        deletion = "delete the PVC" if self.annotation.old_uid else ""
        return [
            Step(sentence=deletion, is_done=self._is_deleted, act=self._delete, undo=self._restore),
            *between,
            Step(sentence=creation, is_done=self._is_created, act=self._create, commits=True),
            Step(act=self._wait_until_bound),
            Step(sentence="restore the reclaim policy, and release the pods", act=self._release),
        ]

    async def retain(self) -> None:
        await self._check_unchanged()
        present, pvc = await self.look()
        if present is PvcWithName.STRANGER:
            raise self.intrusion()
        old = pvc if present is PvcWithName.OLD else None
        if old:
            self.pvs.annotation = replace(self.annotation, kept=KeptFields.of(old))
        await self.pvs.retain()
        if old:
            await self._keep_node_step(old)

    async def place_hold(self) -> None:
        if not await self.hold.is_placed():
            await self._check_comeback()
            await self.hold.place()

    async def stop_pods(self) -> None:
        def evicted(_: DetailedPod) -> None:
            self.stopped_at = self.stopped_at or time.monotonic()

        await stop_pods(
            self.hold, self._waiting, evicted, until_gone=True, seen=self.users.see, check=self._check_comeback
        )

    def _waiting(self, what: str) -> None:
        self._tell(f"waiting for {what}")

    async def _release(self) -> None:
        # Once the deletion has begun, an annotation that outlived the hold would vouch for an outdated copy.
        if self.annotation.old_request_bytes is None:
            await self.pvs.settle()
        if not await self.hold.is_released():
            await self.hold.release()
        await self.pvs.settle()
        await give_up_created(self.client, self.namespace, self.claim)

    async def _is_deleted(self) -> bool:
        if (await self.look())[0] is PvcWithName.OLD:
            return False
        await self._check_unchanged()
        return True

    async def _delete(self) -> None:
        present, pvc = await self.look()
        await self._check_unchanged()
        if pvc is None or present is not PvcWithName.OLD or pvc.is_terminating:
            return
        if not await self.hold.is_placed() or await pods_using(self.client, self.namespace, self.claim):
            raise Refused(f"pvc/{self.claim}: someone has lifted the hold on its pods, so the PVC was not deleted")
        [view] = await self.platform.views(self.claim)
        if may_yet_grow(view) and self.annotation.source == self.annotation.target:
            raise NotYet("waiting for the outcome of a call to the driver")
        if as_pvc(view).cluster.resource_version != pvc.metadata.resource_version:
            raise NotYet
        planned_bytes = self.annotation.old_request_bytes
        self.pvs.annotation = replace(self.annotation, old_request_bytes=None)
        await self.retain()
        uid, version = pvc.metadata.uid, pvc.metadata.resource_version
        # What the PVC owns, such as snapshots, may hold data too.
        try:
            await self.client.delete(
                PVCS, self.claim, self.namespace, uid=uid, version=version, propagation=Propagation.ORPHAN
            )
        except ApiError as error:
            if error.is_race:  # someone has changed it at the last moment
                self.pvs.annotation = replace(self.annotation, old_request_bytes=planned_bytes)
            raise

    async def _keep_node_step(self, pvc: DetailedPvc) -> None:
        """Without this annotation a new PVC would claim the disk's whole size, and its filesystem never grow."""
        if self.annotation.source is None:
            if pvc.status.phase == "Bound":
                raise Refused(f"pvc/{self.claim} has been bound since the plan was made; run the command again")
            return
        pv, capacity = await self.pvs.read(self.annotation.source), pvc.status.capacity.storage
        is_owed = capacity and parse_quantity(capacity) < pv.volume_bytes
        if is_owed and PRE_RESIZE_CAPACITY not in pv.metadata.annotations:
            await patch_pv(self.client, pv, {"annotations": {PRE_RESIZE_CAPACITY: capacity}}, {})

    async def _is_created(self) -> bool:
        return (await self.look())[0] is PvcWithName.NEW

    async def _create(self) -> None:
        assert self.annotation.target
        if (await self.look())[0] is PvcWithName.NONE:
            await self._create_on(self.annotation.target, self.annotation.class_name, self.annotation.requested_bytes)
        elif not await self._is_created():
            raise self.intrusion()

    async def _create_on(self, recorded: RecordedPv, class_name: str, requested_bytes: int | None) -> None:
        manifest = claim_manifest(
            self.annotation, await self.pvs.reserve(recorded, class_name), class_name, requested_bytes
        )
        manifest["metadata"]["ownerReferences"] = await living_owners(
            self.client, self.namespace, self.annotation.kept.owners
        )
        try:
            self._created_uid = (await self.client.create(PVCS, manifest, self.namespace)).metadata.uid
        except ApiError as error:
            if "exceeded quota" in error.detail:  # it goes on counting the old PVC for a moment
                raise NotYet(str(error)) from error
            raise

    async def _wait_until_bound(self) -> None:
        present, pvc = await self.look()
        if pvc is None or pvc.is_terminating or present is PvcWithName.STRANGER:
            raise Refused(f"pvc/{self.claim} was deleted again by someone else; its PV is retained")
        recorded = next(each for each in self.annotation.pvs if each.name == pvc.spec.volume_name)
        if pvc.status.phase != "Bound" or not (await self.pvs.read(recorded)).is_bound_to(pvc):
            raise NotYet

    async def _restore(self) -> None:
        """There is no way back to the deleted PVC, so this goes forward onto the PV that it had."""
        present, pvc = await self.look()
        home = self.annotation.home
        if home is None or not self.annotation.old_uid or not await self.pvs.are_annotated():
            return
        is_whole = pvc is not None and present is PvcWithName.OLD and not pvc.is_terminating
        if not is_whole and not await self._is_to_be_restored(present):
            back = volgrow_command(
                ("rebind", f"pvc/{self.claim}", "--volume", home.name), self.namespace, self.platform.command_flags
            )
            self._tell(
                f"someone else has deleted it. Its data is on PV {home.name}, which is retained; to use that: {back}"
            )
            return
        if present is PvcWithName.STRANGER:
            raise self.intrusion()
        if pvc and present is PvcWithName.OLD:
            pods = await pods_using(self.client, self.namespace, self.claim)
            if pvc.is_terminating and all(pod.is_leaving or not pod.spec.node_name for pod in pods):
                raise NotYet("waiting for the old PVC to go")
            return  # if it is Terminating under running pods, it was found so, and its PV stays retained
        if pvc is None:
            self._tell(f"creating it again on PV {home.name}")
            await self._create_on(home, home.class_name, None)
        await self._wait_until_bound()

    async def _is_to_be_restored(self, present: PvcWithName) -> bool:
        """What someone else has deleted stays deleted, unless its workload would then start on an empty volume."""
        was_deleted_by_us = self.annotation.old_request_bytes is None
        if present is PvcWithName.STRANGER:  # with no hold, the namespace has been deleted and made again
            return was_deleted_by_us and not await self.hold.is_released()
        if was_deleted_by_us or present is PvcWithName.RESTORED:
            return True
        return bool(await pods_wanted(self.client, self.namespace, self.claim))
