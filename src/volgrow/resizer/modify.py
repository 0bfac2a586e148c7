"""The modify controller: it applies a claim's VolumeAttributesClass to the volume.

As with a size, the class is recorded before the driver is called, and stays fixed while a call's outcome is unknown.
The `ModifyingVolume` condition says whether it is, so a restart forgets nothing.
"""

from collections.abc import Awaitable, Callable
from enum import StrEnum

from msgspec import field

from volgrow.core.attempt import Conflict
from volgrow.core.failures import Code, FailureClass
from volgrow.csi.terms import Access, AccessMode, DriverError, VolumeRef
from volgrow.kube.informer import Informer
from volgrow.kube.objects import Object
from volgrow.kube.resources import Json, Resource
from volgrow.kube.work_queue import QueueHooks
from volgrow.platforms.kubernetes.objects.minimal import ConditionType, ModifyVolumeStatus, Pv, Pvc
from volgrow.platforms.kubernetes.objects.pvc_status import now, removal
from volgrow.resizer.bindings import Binding
from volgrow.resizer.controller import Controller, ControllerContext, Ending, Need
from volgrow.resizer.sources import modify_secret, source_of

_STARTED = "is in progress."
_UNCERTAIN = "is still in progress."
_FAILED = "failed. Waiting for retry."
_NO_STATUS = ModifyVolumeStatus()
_ANY_ACCESS = Access(AccessMode.SINGLE_NODE_WRITER)  # the request has no field for it


class _State(StrEnum):
    PENDING = "Pending"
    IN_PROGRESS = "InProgress"
    INFEASIBLE = "Infeasible"


class AttributesClass(Object, frozen=True):
    driver_name: str = ""
    parameters: dict[str, str] = field(default_factory=dict)


def _progress(claim: Pvc) -> ModifyVolumeStatus:
    return claim.status.modify_volume_status or _NO_STATUS


def _outcome_unknown(claim: Pvc) -> bool:
    modifying = claim.status.condition(ConditionType.MODIFYING_VOLUME)
    return _progress(claim).status == _State.IN_PROGRESS and not (modifying and modifying.message.endswith(_FAILED))


def choose_class(claim: Pvc) -> str | None:
    """The class to send to the driver, or None if there is none to apply."""
    wanted, progress = claim.spec.volume_attributes_class_name or None, _progress(claim)
    if _outcome_unknown(claim) or (progress.status == _State.IN_PROGRESS and not wanted):
        return progress.target_volume_attributes_class_name or wanted
    is_settled = progress is _NO_STATUS and wanted == claim.status.current_volume_attributes_class_name
    return None if is_settled else wanted


def _condition(claim: Pvc, condition_type: ConditionType, message: str, reason: str = "") -> Json:
    old = claim.status.condition(condition_type)
    since = old.last_transition_time if old and old.reason == reason else None
    fields = {"message": message, "reason": reason or None, "lastProbeTime": now()}
    return {"type": condition_type, "status": "True", "lastTransitionTime": since or now()} | fields


def _progress_patch(claim: Pvc, name: str, state: _State, phrase: str, error: DriverError | None = None) -> Json:
    conditions = [_condition(claim, ConditionType.MODIFYING_VOLUME, f'Modifying volume to "{name}" {phrase}')]
    if error:
        conditions.append(_condition(claim, ConditionType.MODIFY_VOLUME_ERROR, error.details, error.code.label))
    elif name != _progress(claim).target_volume_attributes_class_name:
        conditions.append(removal(ConditionType.MODIFY_VOLUME_ERROR))
    progress = {"status": state, "targetVolumeAttributesClassName": name}
    return {"status": {"modifyVolumeStatus": progress, "conditions": conditions}}


def _finishing_patch(name: str) -> Json:
    conditions = [removal(ConditionType.MODIFYING_VOLUME), removal(ConditionType.MODIFY_VOLUME_ERROR)]
    return {"status": {"currentVolumeAttributesClassName": name, "modifyVolumeStatus": None, "conditions": conditions}}


async def _record(binding: Binding, name: str, write: Callable[[], Awaitable[object]]) -> None:
    """Keep the driver's answer through conflicts, for as long as the claim still awaits it."""
    binding.catch_up()
    while _progress(binding.claim) == ModifyVolumeStatus(_State.IN_PROGRESS, name):
        try:
            await write()
            break
        except Conflict:
            continue  # `Binding` bounds the conflicts of a pass


class ModifyController(Controller):
    failure_reason = "VolumeModifyFailed"

    def __init__(self, around: ControllerContext, hooks: QueueHooks, classes: Resource[object]) -> None:
        super().__init__(around, hooks)
        self.classes = Informer(around.bindings.client, classes.read_as(AttributesClass), on_change=self._on_class)

    def _on_class(self, old: AttributesClass | None, new: AttributesClass | None) -> None:
        if new and not old and self.classes.synced.is_set():
            for claim, _ in self._bindings.pairs():
                if choose_class(claim) == new.metadata.name:
                    self.hurry(claim.key)

    def _request(self, claim: Pvc) -> object:
        return claim.spec.volume_attributes_class_name

    def _is_untried(self, claim: Pvc) -> bool:
        return claim.status.modify_volume_status is None

    def _need(self, claim: Pvc, volume: Pv) -> Need:
        if volume.spec.csi is None:
            return Need.NOTHING
        name = choose_class(claim)
        if name is None:
            is_cancelled = not self._request(claim) and claim.status.condition(ConditionType.MODIFYING_VOLUME)
            return Need.A_PASS if is_cancelled else Need.NOTHING
        is_repeat = _progress(claim) == ModifyVolumeStatus(_State.INFEASIBLE, name)
        return Need.A_REPEAT_OF_THE_INFEASIBLE if is_repeat else Need.A_PASS

    async def _reconcile(self, binding: Binding) -> Ending:
        if self._need(binding.claim, binding.volume) is Need.NOTHING:
            return Ending.DONE
        name = choose_class(binding.claim)
        try:
            if name is None:
                await binding.patch_claim({"status": {"conditions": [removal(ConditionType.MODIFYING_VOLUME)]}})
                self._tell(binding.claim, "VolumeModifyCanceled", "Cancelled modify.")
                return Ending.DONE
            return await self._apply(binding, name)
        except Conflict:
            return await self._reconcile(binding)  # `Binding` bounds the conflicts of a pass

    async def _apply(self, binding: Binding, name: str) -> Ending:
        driver, found = self._around.driver, self.classes.get(name)
        if found is None or found.driver_name != driver.info.name:
            if not _outcome_unknown(binding.claim) and _progress(binding.claim).status != _State.PENDING:
                await binding.patch_claim({"status": {"modifyVolumeStatus": {"status": _State.PENDING}}})
            problem = f"is for driver {found.driver_name}, not {driver.info.name}" if found else "does not exist"
            self._warn(binding.claim, f'VAC "{name}" {problem}.')
            return Ending.FAILED
        source = source_of(binding.volume, driver.info.name)
        reference = VolumeRef(
            source.volume_id, _ANY_ACCESS, await driver.secrets(modify_secret(binding.volume, source))
        )
        is_retry = _outcome_unknown(binding.claim)
        # On a retry the write changes nothing, and still proves that the cached claim is current.
        await binding.patch_claim(
            {} if is_retry else _progress_patch(binding.claim, name, _State.IN_PROGRESS, _STARTED)
        )
        subject = f"volume {binding.claim.metadata.name} with vac {name}"
        if not is_retry:
            self._tell(binding.claim, "VolumeModify", f"external resizer is modifying {subject}")
        try:
            async with driver.turn("modify", binding.volume, source.volume_id) as client:
                await client.modify(reference, found.parameters | self._extra_parameters(binding))
        except DriverError as error:
            await self._record_failure(binding, name, error)
            return Ending.FAILED if choose_class(binding.claim) == name else Ending.SUPERSEDED
        await self._record_success(binding, name)
        if choose_class(binding.claim) == name:
            return Ending.FAILED  # another writer came between, or the write was not kept
        self._tell(binding.claim, "VolumeModifySuccessful", f"external resizer modified {subject} successfully")
        return Ending.DONE

    def _extra_parameters(self, binding: Binding) -> dict[str, str]:
        if not self._around.settings.extra_modify_metadata:
            return {}
        return {
            "csi.storage.k8s.io/pvc/name": binding.claim.metadata.name,
            "csi.storage.k8s.io/pvc/namespace": binding.claim.metadata.namespace,
            "csi.storage.k8s.io/pv/name": binding.volume.metadata.name,
        }

    async def _record_success(self, binding: Binding, name: str) -> None:
        await _record(binding, name, lambda: binding.patch_volume({"spec": {"volumeAttributesClassName": name}}))
        await _record(binding, name, lambda: binding.patch_claim(_finishing_patch(name)))

    async def _record_failure(self, binding: Binding, name: str, error: DriverError) -> None:
        is_uncertain = error.failure.kind is FailureClass.UNCERTAIN
        state = _State.INFEASIBLE if error.code is Code.INVALID_ARGUMENT else _State.IN_PROGRESS
        phrase = _UNCERTAIN if is_uncertain else _FAILED
        await _record(
            binding, name, lambda: binding.patch_claim(_progress_patch(binding.claim, name, state, phrase, error))
        )
        self._warn(binding.claim, error.failure.message + (f". Still modifying to VAC {name}" if is_uncertain else ""))
