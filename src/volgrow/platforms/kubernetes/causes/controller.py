"""What Kubernetes adds to the shared causes of the controller step."""

import re
from datetime import timedelta

from volgrow.core.durations import format_age
from volgrow.core.expansion import ResizeState
from volgrow.core.sizes import format_size
from volgrow.diagnosis.cause import Cause, Evidence, Likely, Recognised, Rule, errors
from volgrow.diagnosis.causes.controller import UNANSWERED, no_longer_in_use
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import Stage
from volgrow.platforms.kubernetes.situation import PvcSituation

_LONGEST_SILENCE = timedelta(minutes=15)
_SECRET_NOT_FOUND = re.compile(r"error getting secret .{1,700} not found")
_OVER_A_PETABYTE = re.compile(r"(?i)(?:requested for|size|required_?bytes)\W{1,4}(\d{16,19})\b")
_WRONG_UNIT = 1000  # times what was asked: no backend rounds up so far


def _obstacle_gone(situation: PvcSituation) -> Evidence:
    age = situation.age(situation.faults[0].at) if situation.faults else None
    if age is None or age > situation.longest_backoff:
        return ()
    if situation.cluster.expand_secret_exists and _SECRET_NOT_FOUND.search(situation.faults[0].message):
        return ("the Secret exists now", *errors(situation))
    is_unused = no_longer_in_use(situation)
    return Likely(is_unused) if situation.cluster.attachments is None else is_unused


def _still_attached(situation: PvcSituation) -> Evidence:
    attachments = situation.cluster.attachments
    if not attachments or not no_longer_in_use(situation):
        return ()
    held = (f"no pod uses it, but VolumeAttachment {name} holds it on node {node}" for name, node in attachments)
    return (*held, *errors(situation))


def _no_answer(situation: PvcSituation) -> Evidence:
    if situation.faults or situation.stage is not Stage.CONTROLLER:
        return UNANSWERED(situation)
    age = situation.age(situation.cluster.attempted_at)
    if age and age > _LONGEST_SILENCE:
        return Likely([f"no answer and no error in {format_age(age)}"])
    is_unanswered = situation.cluster.from_dump and situation.view.state is not ResizeState.CONTROLLER_INFEASIBLE
    return Likely(["the driver was called, and neither an answer nor an error is shown"]) if is_unanswered else ()


def _bad_capacity(situation: PvcSituation) -> Evidence:
    view = situation.view
    asked = max(view.allocated_bytes or 0, view.requested_bytes or 0)
    if situation.stage is Stage.NODE and situation.faults:
        if asked and (view.volume_bytes or 0) >= asked * _WRONG_UNIT:
            return (
                f"{format_size(asked)} was asked, and the PV records {format_size(view.volume_bytes or 0)}",
                *errors(situation),
            )
        if found := _OVER_A_PETABYTE.search(situation.faults[0].message):
            return Likely([f"the node was told to grow to {format_size(int(found[1]))}", *errors(situation)])
    return Recognised("bad-capacity-reply")(situation)


RULES: dict[str, Rule] = {
    "retry-backoff": _obstacle_gone,
    "backend-timeout": _no_answer,
    "bad-capacity-reply": _bad_capacity,
}
CAUSES = (
    Cause(
        id="still-attached",
        stages=(Stage.CONTROLLER,),
        before="retry-backoff",
        summary="The disk grows only while detached. Its pods are gone, but a node still holds it.",
        state=State.WAITING,
        clears_itself=None,
        rule=_still_attached,
        remedy="A detach takes seconds. If this lasts, the node is dead or the detach is stuck: repair the node, or "
        "make sure that it is off before you remove it from the cluster. The attachment shows the detach's error:\n"
        "  {kubectl} describe volumeattachment {attachment}",
    ),
    Cause(
        id="modify-error",
        before="size-rounded",
        summary="A change of VolumeAttributesClass failed.",
        state=State.READY,
        rule=lambda situation: (situation.cluster.modify_problem,) if situation.cluster.modify_problem else (),
        remedy="Set spec.volumeAttributesClassName back to the class in status.currentVolumeAttributesClassName, or "
        "to one that the driver accepts. The PVC shows both:\n  {kubectl} get {claim} -o yaml",
    ),
)
