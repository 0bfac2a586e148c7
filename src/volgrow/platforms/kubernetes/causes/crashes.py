"""A PVC whose use cannot be read, because its pod keeps crashing."""

from volgrow.diagnosis.cause import Cause, Evidence, Likely, Rule
from volgrow.diagnosis.causes.full import believable_usage, no_space
from volgrow.diagnosis.report import State
from volgrow.platforms.kubernetes.situation import PvcSituation


def _no_space(situation: PvcSituation) -> Evidence:
    if believable_usage(situation) or situation.view.is_block:
        return no_space(situation)
    if situation.cluster.no_space_line:
        return Likely([situation.cluster.no_space_line])
    return Likely(
        f"container {crash.container} of pod {crash.pod} ended with: {crash.no_space}"
        + ("" if crash.is_sole_volume else " (it mounts other claims too)")
        for crash in situation.cluster.crashes
        if crash.no_space
    )


def _crash_looping(situation: PvcSituation) -> Evidence:
    if believable_usage(situation) or _no_space(situation):
        return ()
    return tuple(
        f"container {crash.container} of pod {crash.pod} has failed, after {crash.restarts} restarts"
        for crash in situation.cluster.crashes
    )


RULES: dict[str, Rule] = {"filesystem-full": _no_space}
CAUSES = (
    Cause(
        id="pod-crash-looping",
        summary="A pod that uses the volume keeps crashing, so its use cannot be read. A full disk is one possibility.",
        state=State.READY,
        clears_itself=None,
        rule=_crash_looping,
        remedy="Read the container's last words:\n  {last_log}",
    ),
)
