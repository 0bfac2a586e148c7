"""The rows that autoscaling adds to the table of causes."""

from volgrow.diagnosis.cause import Cause
from volgrow.diagnosis.report import State

LIMIT_REACHED = Cause(
    id="limit-reached",
    summary="The volume needs room, but autoscaling has reached its limit.",
    state=State.READY,
    remedy="Free some space, or raise the limit.",
)
BUDGET_SPENT = Cause(
    id="budget-spent",
    summary="The volume needs room, but autoscaling has spent its budget of changes.",
    state=State.READY,
    clears_itself=True,
    remedy="Free some space until the next change is allowed. A larger minimum step makes this rarer.",
)
INVALID_ANNOTATION = Cause(
    id="invalid-annotation",
    summary="An autoscaling setting or record cannot be read, so the volume does not grow.",
    remedy="Correct or remove what the evidence names.",
)
HARMS_OPERATOR = Cause(
    id="harms-operator",
    summary="The volume is due to grow, but autoscaling holds back for the sake of its operator.",
    state=State.READY,
    remedy="Free some space, or grow it with `volgrow resize --owner`. With volgrow.io/grow-owner, autoscaling raises "
    "the size in the operator's resource, where that is enough and restarts nothing.",
)
CAUSES = (LIMIT_REACHED, BUDGET_SPENT, HARMS_OPERATOR, INVALID_ANNOTATION)
