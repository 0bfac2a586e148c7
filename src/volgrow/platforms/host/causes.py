"""This host's table of causes: how its record is read, and its own remedies."""

from volgrow.core.failures import FailureClass, classify, code_in
from volgrow.core.view import Fault, Layer, VolumeView
from volgrow.diagnosis.cause import Cause, Evidence
from volgrow.diagnosis.report import State
from volgrow.diagnosis.rulebook import Rulebook
from volgrow.diagnosis.situation import Situation, Stage
from volgrow.diagnosis.wording import Wording
from volgrow.platforms.host.facts import HostView
from volgrow.platforms.host.ids import host_target


def _is_being_created(view: VolumeView) -> bool:
    has_size = view.capacity_bytes is not None or view.volume_bytes is not None
    has_begun = view.outcome_unknown or bool(view.faults) or view.requested_bytes is not None
    return has_begun and not has_size and view.state is None


def _is_unanswered(fault: Fault) -> bool:
    code = code_in(fault.message)
    return fault.layer is Layer.CONTROLLER and code is not None and classify(code) is FailureClass.UNCERTAIN


class HostSituation(Situation):
    def _stage(self) -> Stage:
        return Stage.CONTROLLER if _is_being_created(self.view) else super()._stage()

    def _faults(self) -> tuple[Fault, ...]:
        """While a refused size is being tried again, the old refusal is not the last word."""
        is_retrying = self.view.being_worked_on and self.view.outcome_unknown
        return tuple(filter(_is_unanswered, self.view.faults)) if is_retrying else super()._faults()


class HostWording(Wording):
    @property
    def _target(self) -> str:
        return host_target(self._view.name)

    @property
    def _last_path(self) -> str | None:
        return self._view.last_path if isinstance(self._view, HostView) else None

    @property
    def mount(self) -> str:
        return self._volgrow("mount", self._last_path or "PATH")

    @property
    def then_mount(self) -> str:
        """Without it, a program that is started again would write to the host's disk."""
        was_read_only = any(user.read_only for user in self._view.users or ())
        return f"\n  {self.mount}{' --read-only' * was_read_only}" if self._last_path else ""

    @property
    def more_room(self) -> str:
        if self._view.is_settled or self._view.being_worked_on:
            return super().more_room
        return "The resize that was asked for would give it room, but no command is working on it."

    @property
    def mount_all(self) -> str:
        return self._volgrow("mount", target="--all")

    @property
    def unmount(self) -> str:
        return self._volgrow("unmount")

    @property
    def apply(self) -> str:
        return self._volgrow("apply", target="FILE")

    @property
    def forget(self) -> str:
        return self._volgrow("delete", "--keep-data")

    @property
    def driver_log(self) -> str:
        return self._volgrow("plugin", target="list")

    @property
    def again(self) -> str:
        return self.apply if _is_being_created(self._view) else super().again

    @property
    def lower(self) -> str:
        view = self._view
        if _is_being_created(view):
            return f"Lower capacity_min in the volume's file, and apply it again:\n  {self.again}"
        has_not_grown = self._situation.stage is Stage.CONTROLLER and self._size_range()[0] == view.capacity_bytes
        if has_not_grown and not view.outcome_unknown:
            return f"{super().lower}\nOr withdraw the request:\n  {self._resize(view.capacity_bytes)}"
        return super().lower


def _lost_mounts(situation: Situation) -> Evidence:
    return tuple(f"{user.name} is recorded, but not mounted" for user in situation.view.users or () if not user.running)


def _record_damage(situation: Situation) -> Evidence:
    view = situation.view
    return (view.record_damage,) if isinstance(view, HostView) and view.record_damage else ()


def _image_damage(situation: Situation) -> Evidence:
    view = situation.view
    return (view.image_damage,) if isinstance(view, HostView) and view.image_damage else ()


def _turned_read_only(situation: Situation) -> Evidence:
    view = situation.view
    return (f"{view.last_path} is read-only",) if isinstance(view, HostView) and view.turned_read_only else ()


_CAUSES = (
    Cause(
        id="record-damaged",
        summary="The volume's record on this host cannot be read. Its disk and its data are not affected.",
        rule=_record_damage,
        stages=(Stage.DONE,),
        remedy="Rebuild the record from the volume's file, which keeps the disk and any live mount:\n  {apply}\n"
        "Or forget the volume, which keeps its data and prints the id that registers it again:\n  {forget}",
    ),
    Cause(
        id="image-cut-short",
        summary="The volume's image is smaller than it was, as after a copy or a restore that did not finish.",
        rule=_image_damage,
        stages=tuple(Stage),
        remedy="Keep a copy of the image as it is, and restore it from a backup. If it is a whole image from before a "
        "resize, forget the volume and apply its file with the external_id that this prints:\n  {forget}",
    ),
    Cause(
        id="not-created",
        summary="The driver refused to create the volume, so nothing is recorded of it.",
        remedy="Fix what the error names, in the volume's file or in the backend, and apply the file again.",
    ),
    Cause(
        id="turned-read-only",
        summary="A mount that was made writable is read-only now. The kernel does that after errors, such as those of "
        "a thin volume on a full host.",
        state=State.READY,
        is_outage=True,
        rule=_turned_read_only,
        remedy="dmesg gives the reason. See to that, stop whatever uses the volume, and mount it again. After errors, "
        "check its filesystem in between:\n  {unmount}\n  {mount}",
    ),
    Cause(
        id="mount-lost",
        summary="A recorded mount is gone, as after a reboot.",
        state=State.READY,
        rule=_lost_mounts,
        remedy="Restore the mounts:\n  {mount_all}",
    ),
)
_REMEDIES = {
    "backend-timeout": "If it persists, check that the driver {driver} is running:\n  {driver_log}",
    "expand-secret-missing": "Add a secrets block to the volume's file, and apply it:\n  {apply}",
    "offline-only": "Stop whatever uses the volume and unmount it, which finishes the resize:\n  {unmount}{then_mount}",
    "volume-not-found": (
        "If it is still mounted, copy the data off before unmounting, which may lose the last copy. Asking for less "
        "does not help. Check that the plugin is the one that made it:\n  {driver_log}\n"
        "If the disk is gone for good, delete the volume and apply its file again."
    ),
    "node-secret-missing": "Add the passphrase to the secrets in the volume's file, and apply it:\n  {apply}",
    "read-only-mount": (
        "Mount it writable, once. For that its file needs a capability that writes, and no mount flag ro:\n"
        "  {unmount}\n  {mount}"
    ),
    "node-offline-only": (
        "It finishes when the volume is unmounted or next mounted. Stop whatever uses it, then:\n"
        "  {unmount}{then_mount}"
    ),
    "waiting-for-pod": "Mount it, now or whenever it is next needed:\n  {mount}",
    "limit-reached": "Free some space, or raise capacity_max in the volume's file and apply it.",
}
RULEBOOK = Rulebook(HostSituation, HostWording, causes=_CAUSES, remedies=_REMEDIES)
