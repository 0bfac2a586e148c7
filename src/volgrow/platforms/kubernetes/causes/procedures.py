"""A procedure that a kill left unfinished."""

from volgrow.diagnosis.cause import Cause, Evidence
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import Stage
from volgrow.platforms.kubernetes.situation import PvcSituation


def _interrupted(situation: PvcSituation) -> Evidence:
    procedure = situation.cluster.procedure
    if procedure is None:
        return ()
    absence = ("the PVC is absent, and its PV is retained",) if situation.cluster.phase == "absent" else ()
    return (*procedure.evidence, *absence)


CAUSES = (
    Cause(
        id="procedure-interrupted",
        summary="An offline resize, a rebind or a migration was interrupted, and may be keeping the pods away.",
        state=State.WAITING,
        stages=tuple(Stage),
        rule=_interrupted,
        remedy="{resume_procedure}Undo what can be undone, and release the pods:\n  {abort_procedure}",
    ),
)
