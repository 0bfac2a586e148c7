"""Where a PVC's expansion stands. Its controllers act by themselves, and need time to."""

from datetime import timedelta

from volgrow.core.expansion import NODE_TURN_STATES, ResizeState
from volgrow.core.view import Layer, VolumeView
from volgrow.diagnosis.situation import Situation, Stage
from volgrow.platforms.kubernetes.facts import as_pvc

# A resizer reacts in milliseconds, but a new leader may have to wait out a Lease, and then work through a queue.
_TIME_TO_REACT = timedelta(minutes=2)
# An error stamped this soon after a request may be the answer to the request before it.
_OVERLAP = timedelta(seconds=5)


class PvcSituation(Situation):
    def __init__(self, view: VolumeView) -> None:
        self.cluster = as_pvc(view).cluster
        super().__init__(view)

    @property
    def is_unattended(self) -> bool:
        return False

    @property
    def has_no_driver(self) -> bool:
        """The PV was read, and no CSI driver serves it."""
        return self.view.driver is None and self.view.volume_bytes is not None

    @property
    def size_is_only_a_label(self) -> bool:
        return self.has_no_driver  # as for an NFS export or a local path

    @property
    def usage_is_current(self) -> bool:
        """The kubelet's statistics lag behind an expansion. Both times are cut to whole seconds."""
        usage, expanded_at = self.view.usage, self.view.expanded_at
        return usage is not None and expanded_at is not None and usage.sampled_at > expanded_at + timedelta(seconds=1)

    @property
    def request_is_new(self) -> bool:
        age = self.age(self.cluster.requested_at)
        return age is not None and age < _TIME_TO_REACT

    @property
    def request_is_moments_old(self) -> bool:
        """Too new for silence to mean anything."""
        age = self.age(self.cluster.requested_at)
        return age is not None and age < 3 * _OVERLAP

    @property
    def has_stale_state(self) -> bool:
        """A resize state that nobody will ever clear."""
        view = self.view
        reached = (view.capacity_bytes or 0) >= (view.allocated_bytes or view.requested_bytes or 0)
        left_behind = view.state is ResizeState.NODE_PENDING and reached and not view.node_step_owed
        return left_behind or self.cluster.retired_state is not None

    def _stage(self) -> Stage:
        if self.cluster.phase != "Bound":
            return Stage.UNBOUND
        return Stage.REQUESTED if self.has_stale_state else super()._stage()

    def _awaits_new_attempt(self) -> bool:
        return super()._awaits_new_attempt() and not self._failed_since_request()

    def _node_step_is_overtaken(self) -> bool:
        """After a node error the kubelet hands a changed request back, but only some drivers can then serve it."""
        view = self.view
        has_failed = view.state not in NODE_TURN_STATES or any(fault.layer is Layer.NODE for fault in view.faults)
        return has_failed and view.requested_bytes != view.allocated_bytes and self.request_is_new

    def _failed_since_request(self) -> bool:
        asked_at = self.cluster.requested_at
        return asked_at is not None and any(fault.at and fault.at > asked_at + _OVERLAP for fault in self.view.faults)
