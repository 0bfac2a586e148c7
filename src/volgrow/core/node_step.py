"""The node's half of the state machine. On Kubernetes the kubelet plays this part; on the host we do."""

from dataclasses import replace

from volgrow.core.expansion import NODE_TURN_STATES, Claim, ResizeState
from volgrow.core.failures import Failure, FailureClass


def node_target(claim: Claim) -> int | None:
    """The size for NodeExpandVolume, or None when it is not the node's turn."""
    return claim.allocated_bytes if claim.state in NODE_TURN_STATES else None


def before_node_step(claim: Claim) -> Claim:
    return replace(claim, state=ResizeState.NODE_IN_PROGRESS, node_error=None, error_is_final=False)


def after_node_step(claim: Claim, failure: Failure | None) -> Claim:
    if failure is None:
        capacity = max(claim.capacity_bytes, claim.allocated_bytes or 0)
        return replace(claim, capacity_bytes=capacity, state=None, resizing=False, node_step_owed=False)
    request_changed = claim.requested_bytes != claim.allocated_bytes
    # Infeasible hands the turn back to the controller, which is how a changed request gets served.
    hand_back = failure.kind is FailureClass.INFEASIBLE or (failure.kind is FailureClass.DEFINITE and request_changed)
    state = ResizeState.NODE_INFEASIBLE if hand_back else ResizeState.NODE_PENDING
    # Otherwise the step stays owed, and the mark lets a request that changes later be served too.
    is_final = failure.kind is FailureClass.DEFINITE and not hand_back
    return replace(claim, state=state, node_error=failure.message, error_is_final=is_final)
