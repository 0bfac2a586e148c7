"""Requests that were accepted, and that nobody works on."""

from volgrow.core.durations import format_age
from volgrow.core.sizes import format_size
from volgrow.diagnosis.cause import Cause, Evidence, errors, says
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import Situation, Stage, has_stale_state

_FORBIDDEN = says("cannot patch resource", "cannot list resource", "cannot watch resource", "may not ... grant that")


def _is_outgrown(situation: Situation) -> bool:
    return (situation.view.requested_bytes or 0) > (situation.view.capacity_bytes or 0)


def _binding_mismatch(situation: Situation) -> Evidence:
    problem = situation.cluster.binding_problem
    return (problem,) if problem else ()


def _stale_status(situation: Situation) -> Evidence:
    view = situation.view
    # Some resizers serve a larger request in spite of the state, so give them time to.
    if not has_stale_state(view) or (_is_outgrown(situation) and situation.request_is_new):
        return ()
    if situation.cluster.retired_state:
        return (f"the state {situation.cluster.retired_state} is no longer used by Kubernetes",)
    return (f"the state is {view.state}, though the claim already has {format_size(view.capacity_bytes or 0)}",)


def _resizer_down(situation: Situation) -> Evidence:
    trouble = situation.cluster.resizer_trouble
    return (*trouble, *errors(situation)) if trouble and not situation.request_is_moments_old else ()


def _no_resizer(situation: Situation) -> Evidence:
    if situation.view.cluster is None:
        return ()
    if situation.has_no_driver:
        return ("the PersistentVolume does not belong to a CSI driver",) if not situation.request_is_new else ()
    age = situation.age(situation.cluster.requested_at)
    if age is None:
        return ("no resizer has marked the request; its age is unknown, and a new one looks the same for a moment",)
    return () if situation.request_is_new else (f"no resizer has marked the request in {format_age(age)}",)


def _interrupted(situation: Situation) -> Evidence:
    if not situation.is_unattended:
        return ()
    step = {Stage.REQUESTED: "the request is recorded", Stage.NODE: "the disk has grown and its filesystem has not"}
    return (step.get(situation.stage, "the driver may or may not have done its part"), "no command is working on it")


_BINDING_MISMATCH = Cause(
    id="binding-mismatch",
    summary="The claim and its PersistentVolume do not name each other, so every resizer skips them.",
    rule=_binding_mismatch,
    remedy="If the volume exists, protect its data first, then compare its claimRef with the claim:\n"
    "  {retain}\n  {kubectl} get pv {volume} -o yaml",
)
_RESIZER_FORBIDDEN = Cause(
    id="resizer-forbidden",
    summary="The resizer lacks a permission. The disk may have grown already.",
    rule=lambda situation: _FORBIDDEN(situation) if situation.view.cluster else (),
    remedy="Grant the resizer's service account the verb and resource that the error names. {then_retry}",
)
_RESIZER_DOWN = Cause(
    id="resizer-down",
    summary="The driver's resizer is not running.",
    rule=_resizer_down,
    remedy="Find out why it stopped. If it ran out of memory, raise its limit; with a driver that grows volumes "
    "online, --handle-volume-inuse-error=false spares it a cache of every pod:\n  {driver_log}",
    on_nomad="Repair the job that runs the plugin's controller:\n  {driver_log}",
)
INTERRUPTED = Cause(
    id="interrupted",
    summary="The command that was changing this volume ended before it had finished.",
    state=State.WAITING,
    rule=_interrupted,
    remedy="Every step is safe to repeat. To carry on:\n  {again}",
)

WHILE_UNDER_WAY = (_BINDING_MISMATCH, _RESIZER_FORBIDDEN, _RESIZER_DOWN)
CAUSES = (
    Cause(
        id="stale-resize-status",
        summary="A finished resize left its state on the claim, and that can block the next one.",
        state=State.WAITING,
        rule=_stale_status,
        remedy="Remove that one key from the claim's status, and upgrade any node that runs Kubernetes 1.31:\n  {fix}",
    ),
    *WHILE_UNDER_WAY,
    Cause(
        id="no-resizer",
        summary="Nothing has taken up the request: the driver has no resizer, or cannot expand volumes.",
        state=State.WAITING,
        rule=_no_resizer,
        remedy="If {driver} can expand volumes, run a resizer beside its controller; if one runs, its log may name a "
        "missing permission. Otherwise copy the data to a larger claim. To look for it:\n  {driver_log}",
        on_host="Upgrade the driver {driver} to one that can expand volumes, or copy the data to a larger volume.",
        on_nomad="Upgrade the plugin {driver} to one that can expand volumes, or copy the data to a larger volume.",
    ),
    INTERRUPTED,
)
