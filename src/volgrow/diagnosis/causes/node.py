"""The disk has grown, and the filesystem has yet to follow."""

from volgrow.core.expansion import ResizeState
from volgrow.core.failures import Code
from volgrow.diagnosis.cause import Cause, Evidence, errors, says
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import Situation

_CAPABILITY = says("CAP_SYS_RESOURCE")
_DAMAGED = says("Permission denied to resize filesystem", "Please run 'e2fsck -f")
_IN_USE = says("CAP_SYS_RESOURCE", codes=(Code.FAILED_PRECONDITION,))
_READ_ONLY = says("requested read-only file system")
_REFUSED = says(codes=(Code.INVALID_ARGUMENT, Code.OUT_OF_RANGE, Code.NOT_FOUND))


def _mounted_by(situation: Situation) -> str:
    return ", ".join(f"{user.name} on {user.node}" if user.node else user.name for user in situation.mounts)


def _is_unmounted(situation: Situation) -> bool:
    if situation.view.users is not None:
        return not situation.mounts
    # A dump of a namespace that has no pods cannot be told from one that left them out.
    return situation.cluster.from_dump and situation.view.state is not ResizeState.NODE_IN_PROGRESS


def _filesystem_errors(situation: Situation) -> Evidence:
    return () if _CAPABILITY(situation) else _DAMAGED(situation)


def _offline_only(situation: Situation) -> Evidence:
    return () if situation.view.users is not None and not situation.mounts else _IN_USE(situation)


def _read_only(situation: Situation) -> Evidence:
    if situation.mounts and all(user.read_only for user in situation.mounts):
        return (f"every mount is read-only: {_mounted_by(situation)}", *errors(situation))
    return _READ_ONLY(situation) if situation.view.users is None else ()


def _node_unavailable(situation: Situation) -> Evidence:
    broken = dict(situation.cluster.unavailable_nodes)
    writers = [user for user in situation.mounts if not user.read_only]
    if not writers or any(user.node not in broken for user in writers):
        return ()
    return (*(f"node {name} {problem}" for name, problem in broken.items()), *errors(situation))


def _infeasible(situation: Situation) -> Evidence:
    if situation.view.state is ResizeState.NODE_INFEASIBLE and not situation.faults:
        return (f"the state is {situation.view.state}",)
    return _REFUSED(situation)


def _other_error(situation: Situation) -> Evidence:
    """An error about the way the volume was mounted is over once that mount is."""
    return () if _IN_USE(situation) or _READ_ONLY(situation) else errors(situation)


def _waiting_for_pod(situation: Situation) -> Evidence:
    if not _is_unmounted(situation):
        return ()
    if situation.view.users is None:
        return ("the dump holds no pods; if one does mount the claim, the kubelet will grow it with no restart",)
    return ("nothing has it mounted", *(f"{user.name} is not running" for user in situation.view.users))


def _running(situation: Situation) -> Evidence:
    if situation.mounts:
        return (f"mounted by {_mounted_by(situation)}", "no error is recorded")
    return ("a kubelet has begun the step",) if situation.view.state is ResizeState.NODE_IN_PROGRESS else ()


FILESYSTEM_ERRORS = Cause(
    id="filesystem-errors",
    summary="The filesystem has recorded errors, or less often the driver lacks CAP_SYS_RESOURCE.",
    rule=_filesystem_errors,
    remedy="Keep the pod running: a new one may fail to mount the volume. The kernel's log on {node} tells the two "
    "apart. For errors, plan downtime: take a snapshot, unmount, run e2fsck -f on the device, and mount again.",
    on_host="Plan downtime, since the next mount may fail: back up the data, unmount, and run e2fsck -f on the "
    "device. {then_retry}",
    on_nomad="Keep the job running: a new allocation may fail to mount the volume. Plan downtime: take a snapshot, "
    "unmount, and run e2fsck -f on the device. {then_retry}",
)

CAUSES = (
    FILESYSTEM_ERRORS,
    Cause(
        id="node-expansion-unsupported",
        summary="The driver's controller demanded a node step that its node plugin does not have.",
        rule=says("NodeExpand is not supported", "to not support node expansion", codes=(Code.UNIMPLEMENTED,)),
        remedy="Keep the pod running: a new one cannot mount the volume until this is fixed. Upgrade or reconfigure "
        "{driver} so that its node plugin can expand, and the kubelet finishes. To find the plugin's pod:\n"
        "  {driver_log}",
        on_host="Upgrade or reconfigure {driver} so that its node service can expand. {then_retry}",
        on_nomad="Upgrade or reconfigure {driver} so that its node plugin can expand. {then_retry}",
    ),
    Cause(
        id="node-secret-missing",
        summary="An encrypted volume needs its passphrase to grow, and the node step did not get it.",
        rule=says("Could not resize Luks volume"),
        remedy="Stop everything that uses the volume ({users}) and start it again, which reopens it at the new size. "
        "For new volumes, set csi.storage.k8s.io/node-expand-secret-name and -namespace in class {storage_class}.",
        on_host="Add the passphrase to the secrets in the volume's file, and apply it:\n  {apply}",
        on_nomad="Nomad sends no secrets with the node step. Stop the jobs that use the volume, which closes it. "
        "{then_retry}",
    ),
    Cause(
        id="node-unavailable",
        summary="The node that has the volume mounted cannot act.",
        state=State.WAITING,
        clears_itself=None,
        rule=_node_unavailable,
        remedy="Repair the node, or the driver's pod on it. The resize finishes when it is back:\n"
        "  {kubectl} describe node {node}",
    ),
    Cause(
        id="read-only-mount",
        summary="A filesystem grows only through a writable mount.",
        state=State.WAITING,
        rule=_read_only,
        remedy="Run a pod that mounts {name} without readOnly, once.",
        on_host="Mount it writable, once. For that its file needs a capability that writes, and no mount flag ro:"
        "\n  {unmount}\n  {mount}",
        on_nomad="Run a job that mounts {name} without read_only, once. {then_retry}",
    ),
    Cause(
        id="node-offline-only",
        summary="The filesystem cannot grow while it is mounted.",
        state=State.WAITING,
        rule=_offline_only,
        remedy="Stop every pod that uses the volume ({users}), wait until they have gone, and start them again. The "
        "next mount grows it.",
        on_host="It finishes when the volume is unmounted or next mounted. Stop whatever uses it, then:\n  {unmount}",
        on_nomad="Stop the jobs that use it (allocations: {users}). {then_retry}",
    ),
    Cause(
        id="node-infeasible",
        summary="The node refused the size or the request.",
        rule=_infeasible,
        remedy="If the driver has a controller step, the disk has grown and the node's fault must be fixed:\n"
        "  {driver_log}\nIf it grows volumes on the node alone, ask for less. {lower}",
    ),
)

LAST_RESORTS = (
    Cause(
        id="node-driver-error",
        summary="The driver failed to grow the filesystem.",
        clears_itself=None,
        rule=_other_error,
        remedy="Keep the pod running: until this is fixed a new one cannot mount the volume. The kubelet keeps trying. "
        "The log of {driver}'s pod on the node should say more:\n  {driver_log}",
        on_host="Fix what the error names. {then_retry}",
        on_nomad="The log of the plugin's allocation on that node should say more:\n  {driver_log}\n{then_retry}",
    ),
    Cause(
        id="waiting-for-pod",
        summary="Only the node step remains, which runs at the next mount.",
        state=State.WAITING,
        rule=_waiting_for_pod,
        remedy="Start the workload, or any pod that mounts {name}. A spare claim can stay like this. An operator "
        "that waits for the resize before it starts the pod will wait for ever. To follow it:\n  {watch}",
        on_host="Mount it, now or whenever it is next needed:\n  {mount}",
        on_nomad="Start a job that uses it. Nomad forgets the node step, so check there that the driver grew the "
        "filesystem while mounting it.",
    ),
)

PROGRESS = (
    Cause(
        id="kubelet-not-woken",
        summary="The disk has grown. The kubelet could not be woken, so it may take 90 seconds to notice.",
        state=State.GROWING,
        clears_itself=True,
        rule=lambda situation: (situation.cluster.wake_problem,) if situation.cluster.wake_problem else (),
        remedy="Wait, and leave the pod running. Waking the kubelet needs the right to patch pods:\n  {watch}",
    ),
    Cause(
        id="node-expansion-running",
        summary="The disk has grown, and the node grows the filesystem while it stays in use.",
        state=State.GROWING,
        clears_itself=True,
        rule=_running,
        remedy="Wait, and leave the pod running, whatever the claim's condition says. The kubelet notices within about "
        "90 seconds, and terabytes take longer. To wake it now:\n  {fix}",
        on_host="Wait:\n  {watch}",
        on_nomad="Wait:\n  {watch}",
    ),
    Cause(
        id="node-step-pending",
        summary="The disk has grown, and whether anything has it mounted could not be seen.",
        state=State.WAITING,
        clears_itself=None,
        passing=True,
        rule=lambda _: ("its users could not be read",),
        remedy="If it is mounted, the filesystem follows within about 90 seconds; otherwise at the next mount:\n"
        "  {watch}",
    ),
)
