"""What Kubernetes adds to the shared causes of the node step."""

from volgrow.core.expansion import ResizeState
from volgrow.diagnosis.cause import Cause, Evidence, Likely, Recognised, Rule, describe_fault, errors
from volgrow.diagnosis.causes.node import not_mounted, read_only, steps_to_follow
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import Stage
from volgrow.platforms.kubernetes.causes.situation import PvcSituation


def _node_unavailable(situation: PvcSituation) -> Evidence:
    broken = dict(situation.cluster.unavailable_nodes)
    writers = [user for user in situation.mounts if not user.read_only]
    if not writers or any(user.node not in broken for user in writers):
        return Recognised("node-unavailable")(situation)
    return (*(f"node {name} {problem}" for name, problem in broken.items()), *errors(situation))


def _waiting_for_pod(situation: PvcSituation) -> Evidence:
    view = situation.view
    # A dump of a namespace that has no pods cannot be told from one that left them out.
    if view.users is None and situation.cluster.from_dump and view.state is not ResizeState.NODE_IN_PROGRESS:
        return Likely(
            [
                "no pod is shown; if one does mount the claim, the kubelet will grow it with no restart",
                *steps_to_follow(situation),
            ]
        )
    return not_mounted(situation)


def _cannot_start(situation: PvcSituation) -> Evidence:
    failures, attachments = situation.cluster.mount_failures, situation.cluster.attachments or ()
    if not failures or set(failures) & set(situation.faults):  # a more exact cause has them
        return ()
    held = (f"VolumeAttachment {name} holds it on node {node}" for name, node in attachments)
    broken = (f"node {name} {problem}" for name, problem in situation.cluster.unavailable_nodes)
    return (*(describe_fault(situation, fault) for fault in failures), *held, *broken)


def _unsupported(situation: PvcSituation) -> Evidence:
    return () if situation.has_no_driver else Recognised("node-expansion-unsupported")(situation)


def _read_only(situation: PvcSituation) -> Evidence:
    """Pasted text does not show how each pod mounts the volume, and whoever made a dump had waited for a writer."""
    return read_only(situation) or (Recognised("read-only-mount")(situation) if situation.cluster.from_dump else ())


NODE_RULES: dict[str, Rule] = {
    "read-only-mount": _read_only,
    "waiting-for-pod": _waiting_for_pod,
    "node-expansion-unsupported": _unsupported,
}
NODE_CAUSES = (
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
        id="pod-cannot-start",
        stages=(Stage.NODE,),
        before="waiting-for-pod",
        as_remark=State.READY,
        summary="A pod cannot attach or mount the volume.",
        state=State.WAITING,
        clears_itself=None,
        passing=True,
        is_outage=True,
        rule=_cannot_start,
        remedy="The kubelet keeps trying. After Multi-Attach, look at the node that still holds the disk. Otherwise "
        "the driver's log on the pod's node should say more:\n  {node_log}",
    ),
    Cause(
        id="kubelet-not-woken",
        stages=(Stage.NODE,),
        before="node-expansion-running",
        summary="The disk has grown. The kubelet could not be woken, so it may take 90 seconds to notice.",
        state=State.GROWING,
        clears_itself=True,
        rule=lambda situation: (situation.cluster.wake_problem,) if situation.cluster.wake_problem else (),
        remedy="Wait, and leave the pod running. Waking the kubelet needs permission to patch pods:\n  {watch}",
    ),
)
