"""Requests that were accepted, and that no resizer works on."""

from datetime import timedelta

from volgrow.core.durations import format_age
from volgrow.core.sizes import format_size
from volgrow.diagnosis.cause import Cause, Evidence, Likely, Recognised, Rule, errors
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import Stage
from volgrow.platforms.kubernetes.objects import STORAGE_RESIZER
from volgrow.platforms.kubernetes.situation import PvcSituation

_UNDER_WAY = (Stage.REQUESTED, Stage.CONTROLLER, Stage.NODE)


def _is_outgrown(situation: PvcSituation) -> bool:
    return (situation.view.requested_bytes or 0) > (situation.view.capacity_bytes or 0)


def _binding_mismatch(situation: PvcSituation) -> Evidence:
    problem = situation.cluster.binding_problem
    return (problem,) if problem else Recognised("binding-mismatch")(situation)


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
    if not trouble or (situation.request_is_moments_old and not situation.cluster.from_dump):
        return ()
    return Likely([*trouble, *errors(situation)]) if situation.cluster.is_partial else (*trouble, *errors(situation))


def _no_resizer(situation: PvcSituation) -> Evidence:
    if situation.stage is not Stage.REQUESTED:
        return Recognised("no-resizer")(situation)
    if situation.request_is_new:
        return ()
    age = situation.age(situation.cluster.requested_at)
    if age is None or (situation.cluster.from_dump and age < timedelta(minutes=2)):
        return Likely(
            ["no resizer has marked the request; its age is unknown, and a new one looks the same for a moment"]
        )
    return Likely([f"no resizer has marked the request in {format_age(age)}"])


def _annotation_missing(situation: PvcSituation) -> Evidence:
    if situation.stage is Stage.REQUESTED and situation.cluster.lacks_resizer_annotation:
        lacks = f"the volume was migrated to CSI, and the PVC lacks {STORAGE_RESIZER}"
        return () if situation.request_is_new else (lacks,)
    return Recognised("resizer-annotation-missing")(situation)


def _not_expandable(situation: PvcSituation) -> Evidence:
    if situation.has_no_driver and (situation.stage is Stage.REQUESTED or situation.faults):
        return (f"the PV is of the type {situation.cluster.volume_type}", *errors(situation))
    return Recognised("volume-not-expandable")(situation)


def _not_enforced(situation: PvcSituation) -> Evidence:
    """A CSI driver for such volumes may have a resizer, which changes the label."""
    is_waiting_for_one = (
        situation.view.driver is not None and situation.request_is_new and situation.stage is Stage.REQUESTED
    )
    if situation.stage not in (Stage.REQUESTED, Stage.DONE) or is_waiting_for_one or not situation.limits_nothing:
        return Recognised("size-not-enforced")(situation)
    if situation.has_no_driver:
        return (f"the PV is of the type {situation.cluster.volume_type}",)
    return (f"it is served by {situation.view.driver or situation.cluster.provisioner}, which sets no quota",)


def _terminating(situation: PvcSituation) -> Evidence:
    return ("its deletionTimestamp is set",) if situation.cluster.is_terminating else ()


RULES: dict[str, Rule] = {
    "resizer-down": _resizer_down,
    "no-resizer": _no_resizer,
    "volume-not-expandable": _not_expandable,
}
CAUSES = (
    Cause(
        id="claim-terminating",
        stages=_UNDER_WAY,
        as_remark=State.READY,
        summary="The PVC was deleted, and goes when its last pod does. Under the policy Delete the data goes with it.",
        rule=_terminating,
        remedy="Stop no pod yet. To keep the data, protect the PV first:\n  {retain}\n"
        "Then recreate the PVC on it, which restarts its pods:\n  {rebind}",
    ),
    Cause(
        id="size-not-enforced",
        stages=(Stage.REQUESTED, Stage.CONTROLLER),
        as_remark=State.READY,
        before="size-rounded",
        summary="The size is only a label: the volume is a folder of a share or of the node's disk, with no quota.",
        rule=_not_enforced,
        remedy="No resize gives it more room. Grow the share or the node's disk, and do not autoscale on its figures.",
    ),
    Cause(
        id="resizer-annotation-missing",
        stages=(Stage.REQUESTED, Stage.CONTROLLER),
        summary="The volume was made by an in-tree plugin, and the resizer waits for an annotation that hands it over.",
        rule=_annotation_missing,
        remedy="Check that CSI migration is on and that {driver} is installed. Then hand the PVC to its resizer:\n"
        "  {annotate_resizer}",
    ),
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
        rule=Recognised("resizer-forbidden"),
        remedy="Grant the resizer's service account the verb and resource that the error names. {then_retry}",
    ),
)
