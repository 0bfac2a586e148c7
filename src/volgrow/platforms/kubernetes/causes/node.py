"""What Kubernetes adds to the shared causes of the node step."""

from volgrow.core.expansion import ResizeState
from volgrow.diagnosis.cause import Cause, Evidence, Rule, errors
from volgrow.diagnosis.causes.node import not_mounted
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import Stage
from volgrow.platforms.kubernetes.situation import PvcSituation


def _node_unavailable(situation: PvcSituation) -> Evidence:
    broken = dict(situation.cluster.unavailable_nodes)
    writers = [user for user in situation.mounts if not user.read_only]
    if not writers or any(user.node not in broken for user in writers):
        return ()
    return (*(f"node {name} {problem}" for name, problem in broken.items()), *errors(situation))


def _waiting_for_pod(situation: PvcSituation) -> Evidence:
    view = situation.view
    # A dump of a namespace that has no pods cannot be told from one that left them out.
    if view.users is None and situation.cluster.from_dump and view.state is not ResizeState.NODE_IN_PROGRESS:
        return ("the dump holds no pods; if one does mount the claim, the kubelet will grow it with no restart",)
    return not_mounted(situation)


RULES: dict[str, Rule] = {"waiting-for-pod": _waiting_for_pod}
CAUSES = (
    Cause(
        id="node-unavailable",
        stages=(Stage.NODE,),
        before="read-only-mount",
        summary="The node that has the volume mounted cannot act.",
        state=State.WAITING,
        clears_itself=None,
        rule=_node_unavailable,
        remedy="Repair the node, or the driver's pod on it. The resize finishes when it is back:\n"
        "  {kubectl} describe node {node}",
    ),
    Cause(
        id="kubelet-not-woken",
        stages=(Stage.NODE,),
        before="node-expansion-running",
        summary="The disk has grown. The kubelet could not be woken, so it may take 90 seconds to notice.",
        state=State.GROWING,
        clears_itself=True,
        rule=lambda situation: (situation.cluster.wake_problem,) if situation.cluster.wake_problem else (),
        remedy="Wait, and leave the pod running. Waking the kubelet needs the right to patch pods:\n  {watch}",
    ),
)
