"""The table of causes. Ids are stable; within a stage, the first rule that holds wins."""

from volgrow.diagnosis.causes import autoscaling as growth
from volgrow.diagnosis.causes import controller, finished, idle, node, refused
from volgrow.diagnosis.situation import Stage

BY_STAGE = {
    Stage.UNBOUND: (refused.CLAIM_NOT_BOUND,),
    Stage.REQUESTED: idle.CAUSES,
    Stage.CONTROLLER: (*idle.WHILE_UNDER_WAY, node.FILESYSTEM_ERRORS, *controller.CAUSES, idle.INTERRUPTED),
    Stage.NODE: (*node.CAUSES, controller.BACKEND_TIMEOUT, *node.LAST_RESORTS, idle.INTERRUPTED, *node.PROGRESS),
    Stage.DONE: finished.FAULTS,
}
REMARKS = finished.REMARKS
SECTIONS = {
    "Refused before anything changes": refused.CAUSES,
    "Accepted, but nobody acts": idle.CAUSES,
    "The controller step fails": controller.CAUSES,
    "The node step waits or fails": (*node.CAUSES, *node.LAST_RESORTS, *node.PROGRESS),
    "Looks finished but is not, or looks wrong but is fine": (*finished.FAULTS, *finished.REMARKS),
    "Autoscaling holds back": growth.CAUSES,
}
BY_ID = {cause.id: cause for causes in SECTIONS.values() for cause in causes}
