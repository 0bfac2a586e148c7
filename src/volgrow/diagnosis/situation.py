"""Where an expansion stands, and which of the stored errors still speak of it."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto

from volgrow.core.expansion import CONTROLLER_STATES, NODE_TURN_STATES, ResizeState
from volgrow.core.failures import FailureClass, classify, code_in
from volgrow.core.sizes import MIB
from volgrow.core.targets import TargetKind
from volgrow.core.view import ClusterFacts, Fault, Layer, User, VolumeView

# A resizer reacts in milliseconds, but a new leader may have to wait out a Lease, and then work through a queue.
_TIME_TO_REACT = timedelta(minutes=2)
# An error stamped this soon after a request may be the answer to the request before it.
_OVERLAP = timedelta(seconds=5)
_NO_CLUSTER = ClusterFacts()


class Stage(Enum):
    UNBOUND = auto()
    REQUESTED = auto()  # nobody has taken up the present request
    CONTROLLER = auto()
    NODE = auto()
    DONE = auto()


@dataclass(frozen=True, slots=True)
class Situation:
    view: VolumeView
    stage: Stage
    faults: tuple[Fault, ...]  # those of the present stage, most telling first

    @property
    def cluster(self) -> ClusterFacts:
        return self.view.cluster or _NO_CLUSTER

    @property
    def mounts(self) -> tuple[User, ...]:
        return tuple(user for user in self.view.users or () if user.running)

    @property
    def is_unattended(self) -> bool:
        """On the host and on Nomad, nothing happens unless a command is running."""
        return self.view.kind in (TargetKind.HOST, TargetKind.NOMAD) and not self.view.being_worked_on

    @property
    def has_no_driver(self) -> bool:
        """The PersistentVolume was read, and no CSI driver serves it."""
        return self.view.cluster is not None and self.view.driver is None and self.view.volume_bytes is not None

    @property
    def request_is_new(self) -> bool:
        return _request_is_new(self.view)

    @property
    def request_is_moments_old(self) -> bool:
        """Too new for silence to mean anything."""
        age = self.age(self.cluster.requested_at)
        return age is not None and age < 3 * _OVERLAP

    @property
    def request_is_in_doubt(self) -> bool:
        """The driver has not granted it and has given an error, so it may be a typo that must not be copied."""
        return self.stage is Stage.CONTROLLER and bool(self.faults)

    @property
    def is_being_created(self) -> bool:
        return _is_being_created(self.view)

    def age(self, moment: datetime | None) -> timedelta | None:
        return None if moment is None else max(self.view.now - moment, timedelta())


def situation_of(view: VolumeView) -> Situation:
    stage = _stage(view)
    layer = {Stage.CONTROLLER: Layer.CONTROLLER, Stage.NODE: Layer.NODE}.get(stage)
    if view.being_worked_on and view.outcome_unknown and view.kind is TargetKind.HOST:
        return Situation(view, stage, tuple(filter(_is_unanswered, view.faults)))
    return Situation(view, stage, tuple(fault for fault in view.faults if fault.layer is layer))


def _is_unanswered(fault: Fault) -> bool:
    """While a refused size is being tried again, the old refusal is not the last word."""
    code = code_in(fault.message)
    return fault.layer is Layer.CONTROLLER and code is not None and classify(code) is FailureClass.UNCERTAIN


def has_stale_state(view: VolumeView) -> bool:
    """A resize state that nobody will ever clear."""
    if view.cluster is None:
        return False
    reached = (view.capacity_bytes or 0) >= (view.allocated_bytes or view.requested_bytes or 0)
    left_behind = view.state is ResizeState.NODE_PENDING and reached and not view.node_step_owed
    return left_behind or view.cluster.retired_state is not None


def filesystem_falls_short(filesystem_bytes: int, device_bytes: int) -> bool:
    """Whether metadata cannot explain the gap. It takes a share for inodes, and up to 64 MiB for a small XFS's log."""
    journal_bytes = min(72 * MIB, max(2 * MIB, device_bytes // 4))
    return filesystem_bytes < device_bytes - device_bytes * 8 // 100 - journal_bytes


def usage_is_current(view: VolumeView) -> bool:
    """The kubelet's statistics lag behind an expansion, so only a later sample says anything about it."""
    if view.usage is None or view.cluster is None:
        return view.usage is not None
    # Both times are cut to whole seconds.
    return view.expanded_at is not None and view.usage.sampled_at > view.expanded_at + timedelta(seconds=1)


def _is_being_created(view: VolumeView) -> bool:
    has_size = view.capacity_bytes is not None or view.volume_bytes is not None
    has_begun = view.outcome_unknown or bool(view.faults) or view.requested_bytes is not None
    return view.kind is TargetKind.HOST and has_begun and not has_size and view.state is None


def _stage(view: VolumeView) -> Stage:
    if view.cluster is not None and view.cluster.phase != "Bound":
        return Stage.UNBOUND
    if view.kind is TargetKind.NOMAD:
        return _stage_without_record(view)
    if _is_being_created(view):
        return Stage.CONTROLLER
    if has_stale_state(view) or _awaits_new_attempt(view):
        return Stage.REQUESTED
    if view.state in CONTROLLER_STATES:
        return Stage.CONTROLLER
    if view.state is not None or view.node_step_owed:
        return Stage.NODE
    return _stage_without_state(view)


def _stage_without_record(view: VolumeView) -> Stage:
    """Nomad stores no progress: only the command that made a request knows how it ended."""
    layers = {fault.layer for fault in view.faults}
    if Layer.CONTROLLER in layers or view.state in CONTROLLER_STATES:
        return Stage.CONTROLLER
    return Stage.NODE if layers or view.node_step_owed else Stage.DONE


def _stage_without_state(view: VolumeView) -> Stage:
    if (view.requested_bytes or 0) <= (view.capacity_bytes or 0):
        return Stage.DONE
    has_begun = view.outcome_unknown or any(fault.layer is Layer.CONTROLLER for fault in view.faults)
    return Stage.CONTROLLER if has_begun else Stage.REQUESTED


def _awaits_new_attempt(view: VolumeView) -> bool:
    """The last attempt failed, and the user has since asked for another size, so its error is history."""
    requested, allocated = view.requested_bytes, view.allocated_bytes
    if requested is None or allocated is None or view.state is None or view.outcome_unknown:
        return False
    if view.state in CONTROLLER_STATES:
        # The size sent to the driver is never below the disk's own.
        differs = allocated not in (requested, max(requested, view.volume_bytes or 0))
        return differs and not _failed_since_request(view)
    if view.kind is TargetKind.HOST:
        return requested > (view.volume_bytes or 0)
    # After a node error the kubelet hands a changed request back, but only some drivers can then serve it.
    has_failed = view.state not in NODE_TURN_STATES or any(fault.layer is Layer.NODE for fault in view.faults)
    return has_failed and requested != allocated and _request_is_new(view) and not _failed_since_request(view)


def _request_is_new(view: VolumeView) -> bool:
    requested_at = (view.cluster or _NO_CLUSTER).requested_at
    return requested_at is not None and view.now - requested_at < _TIME_TO_REACT


def _failed_since_request(view: VolumeView) -> bool:
    requested_at = (view.cluster or _NO_CLUSTER).requested_at
    return requested_at is not None and any(fault.at and fault.at > requested_at + _OVERLAP for fault in view.faults)
