"""Requests that were accepted, and that no resizer works on."""

from volgrow.core.durations import format_age
from volgrow.core.sizes import format_size
from volgrow.diagnosis.cause import Cause, Evidence, Rule, errors, says
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import Stage
from volgrow.platforms.kubernetes.situation import PvcSituation

_FORBIDDEN = says("cannot patch resource", "cannot list resource", "cannot watch resource", "may not ... grant that")


def _is_outgrown(situation: PvcSituation) -> bool:
    return (situation.view.requested_bytes or 0) > (situation.view.capacity_bytes or 0)


def _binding_mismatch(situation: PvcSituation) -> Evidence:
    problem = situation.cluster.binding_problem
    return (problem,) if problem else ()


def _stale_status(situation: PvcSituation) -> Evidence:
    view = situation.view
    # Some resizers serve a larger request in spite of the state, so give them time to.
    if not situation.has_stale_state or (_is_outgrown(situation) and situation.request_is_new):
        return ()
    if situation.cluster.retired_state:
        return (f"the state {situation.cluster.retired_state} is no longer used by Kubernetes",)
    return (f"the state is {view.state}, though the claim already has {format_size(view.capacity_bytes or 0)}",)


def _resizer_down(situation: PvcSituation) -> Evidence:
    trouble = situation.cluster.resizer_trouble
    return (*trouble, *errors(situation)) if trouble and not situation.request_is_moments_old else ()


def _no_resizer(situation: PvcSituation) -> Evidence:
    if situation.has_no_driver:
        return ("the PersistentVolume does not belong to a CSI driver",) if not situation.request_is_new else ()
    age = situation.age(situation.cluster.requested_at)
    if age is None:
        return ("no resizer has marked the request; its age is unknown, and a new one looks the same for a moment",)
    return () if situation.request_is_new else (f"no resizer has marked the request in {format_age(age)}",)


RULES: dict[str, Rule] = {"resizer-down": _resizer_down, "no-resizer": _no_resizer}
CAUSES = (
    Cause(
        id="stale-resize-status",
        stages=(Stage.REQUESTED,),
        summary="A finished resize left its state on the claim, and that can block the next one.",
        state=State.WAITING,
        rule=_stale_status,
        remedy="Remove that one key from the claim's status, and upgrade any node that runs Kubernetes 1.31:\n  {fix}",
    ),
    Cause(
        id="binding-mismatch",
        stages=(Stage.REQUESTED, Stage.CONTROLLER),
        summary="The claim and its PersistentVolume do not name each other, so every resizer skips them.",
        rule=_binding_mismatch,
        remedy="If the volume exists, protect its data first, then compare its claimRef with the claim:\n"
        "  {retain}\n  {kubectl} get pv {volume} -o yaml",
    ),
    Cause(
        id="resizer-forbidden",
        stages=(Stage.REQUESTED, Stage.CONTROLLER),
        summary="The resizer lacks a permission. The disk may have grown already.",
        rule=_FORBIDDEN,
        remedy="Grant the resizer's service account the verb and resource that the error names. {then_retry}",
    ),
)
