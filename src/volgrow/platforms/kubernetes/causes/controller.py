"""What Kubernetes adds to the shared rules for the controller step."""

from datetime import timedelta

from volgrow.core.durations import format_age
from volgrow.diagnosis.cause import Evidence, Rule, errors, says
from volgrow.diagnosis.causes.controller import UNANSWERED, no_longer_in_use
from volgrow.diagnosis.situation import Stage
from volgrow.platforms.kubernetes.situation import PvcSituation

_LONGEST_BACKOFF = timedelta(minutes=5)
_LONGEST_SILENCE = timedelta(minutes=15)


def _obstacle_gone(situation: PvcSituation) -> Evidence:
    age = situation.age(situation.faults[0].at) if situation.faults else None
    if age is None or age > _LONGEST_BACKOFF:
        return ()
    if situation.cluster.expand_secret_exists and says("error getting secret ... not found")(situation):
        return ("the Secret exists now", *errors(situation))
    return no_longer_in_use(situation)


def _no_answer(situation: PvcSituation) -> Evidence:
    if situation.faults or situation.stage is not Stage.CONTROLLER:
        return UNANSWERED(situation)
    age = situation.age(situation.cluster.attempted_at)
    return (f"no answer and no error in {format_age(age)}",) if age and age > _LONGEST_SILENCE else ()


RULES: dict[str, Rule] = {"retry-backoff": _obstacle_gone, "backend-timeout": _no_answer}
