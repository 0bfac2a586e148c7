"""Requests that were accepted, and that nobody works on."""

from volgrow.diagnosis.cause import Cause, Evidence
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import Situation, Stage


def _interrupted(situation: Situation) -> Evidence:
    if not situation.is_unattended:
        return ()
    step = {Stage.REQUESTED: "the request is recorded", Stage.NODE: "the disk has grown and its filesystem has not"}
    return (step.get(situation.stage, "the driver may or may not have done its part"), "no command is working on it")


RESIZER_DOWN = Cause(
    id="resizer-down",
    summary="The driver's resizer is not running.",
    remedy="Find out why it stopped:\n  {driver_log}",
)
NO_RESIZER = Cause(
    id="no-resizer",
    summary="Nothing has taken up the request: the driver has no resizer, or cannot expand volumes.",
    state=State.WAITING,
    remedy="Upgrade {driver} to one that can expand volumes, or copy the data to a larger volume.",
)
INTERRUPTED = Cause(
    id="interrupted",
    summary="The command that was changing this volume ended before it had finished.",
    state=State.WAITING,
    rule=_interrupted,
    remedy="Every step is safe to repeat. To carry on:\n  {again}",
)

CAUSES = (
    RESIZER_DOWN,
    NO_RESIZER,
    INTERRUPTED,
)
