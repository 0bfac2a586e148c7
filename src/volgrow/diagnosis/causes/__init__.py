"""The causes that platforms share. Ids are stable; within a stage, the first rule that holds wins."""

from volgrow.diagnosis.cause import Cause
from volgrow.diagnosis.causes import autoscaling, controller, finished, full, idle, node, other_programs, refused
from volgrow.diagnosis.situation import Stage

BY_STAGE: dict[Stage, tuple[Cause, ...]] = {
    Stage.UNBOUND: (),
    Stage.REFUSED: (*refused.CAUSES, controller.NOT_EXPANDABLE),
    Stage.REQUESTED: (controller.NOT_EXPANDABLE, *idle.CAUSES),
    Stage.CONTROLLER: (
        idle.RESIZER_DOWN,
        idle.NO_RESIZER,
        node.FILESYSTEM_ERRORS,
        *controller.CAUSES,
        idle.INTERRUPTED,
    ),
    Stage.NODE: (*node.CAUSES, *controller.AT_EITHER_STEP, *node.LAST_RESORTS, idle.INTERRUPTED, *node.PROGRESS),
    Stage.DONE: finished.FAULTS,
}
REMARKS = (*full.CAUSES, *other_programs.REMARKS, *finished.REMARKS)
SECTIONS = {
    "The disk is full": full.CAUSES,
    "Refused before anything changes": refused.CAUSES,
    "Accepted, but nobody acts": idle.CAUSES,
    "The controller step fails": controller.CAUSES,
    "The node step waits or fails": (*node.CAUSES, *node.LAST_RESORTS, *node.PROGRESS),
    "Looks finished but is not, or looks wrong but is fine": (*finished.FAULTS, *finished.REMARKS),
    "Another program says no": other_programs.CAUSES,
    "Autoscaling holds back": autoscaling.CAUSES,
}
BY_ID = {cause.id: cause for causes in SECTIONS.values() for cause in causes}
