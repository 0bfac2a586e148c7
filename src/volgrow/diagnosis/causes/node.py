"""The disk has grown, and the filesystem has yet to follow."""

from volgrow.core.expansion import ResizeState
from volgrow.core.failures import Code, code_in
from volgrow.core.sizes import format_size
from volgrow.diagnosis.cause import Cause, Evidence, Recognised, errors
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import Situation

_IN_USE = Recognised("node-offline-only")
_READ_ONLY = Recognised("read-only-mount")
_REFUSALS = (Code.INVALID_ARGUMENT, Code.OUT_OF_RANGE, Code.NOT_FOUND)


def _mounted_by(situation: Situation) -> str:
    return ", ".join(f"{user.name} on {user.node}" if user.node else user.name for user in situation.mounts)


def _offline_only(situation: Situation) -> Evidence:
    return () if situation.view.users is not None and not situation.mounts else _IN_USE(situation)


def read_only(situation: Situation) -> Evidence:
    if situation.mounts and all(user.read_only for user in situation.mounts):
        return (f"every mount is read-only: {_mounted_by(situation)}", *errors(situation))
    # The kubelet says it of each read-only user, and a writable one then does the work. A tool says it of the disk.
    is_from_a_tool = bool(situation.mounts and situation.faults and code_in(situation.faults[0].message))
    return _READ_ONLY(situation) if situation.view.users is None or is_from_a_tool else ()


def _infeasible(situation: Situation) -> Evidence:
    if situation.view.state is ResizeState.NODE_INFEASIBLE and not situation.faults:
        return (f"the state is {situation.view.state}",)
    return errors(situation) if situation.faults and code_in(situation.faults[0].message) in _REFUSALS else ()


def _other_error(situation: Situation) -> Evidence:
    """An error about the way the volume was mounted is over once that mount is."""
    return () if _IN_USE(situation) or _READ_ONLY(situation) else errors(situation)


def not_mounted(situation: Situation) -> Evidence:
    users = situation.view.users
    if users is None or situation.mounts:
        return ()
    return ("nothing has it mounted", *(f"{user.name} is not running" for user in users), *steps_to_follow(situation))


def steps_to_follow(situation: Situation) -> Evidence:
    """The request was raised after the disk had grown."""
    size, requested = situation.view.volume_bytes or situation.view.allocated_bytes, situation.view.requested_bytes
    if not size or not requested or requested <= size:
        return ()
    return (
        f"this node step gives {format_size(size)}; another controller step must follow for {format_size(requested)}",
    )


def _running(situation: Situation) -> Evidence:
    if situation.mounts:
        return (f"mounted by {_mounted_by(situation)}", "no error is recorded", *steps_to_follow(situation))
    return ("a kubelet has begun the step",) if situation.view.state is ResizeState.NODE_IN_PROGRESS else ()


FILESYSTEM_ERRORS = Cause(
    id="filesystem-errors",
    summary="The filesystem has recorded errors, or less often the driver lacks CAP_SYS_RESOURCE.",
    rule=Recognised("filesystem-errors"),
    remedy="Plan downtime, since the next mount may fail: back up the data, unmount, and run e2fsck -f on the "
    "device. {then_retry}",
)

CAUSES = (
    FILESYSTEM_ERRORS,
    Cause(
        id="node-expansion-unsupported",
        summary="The driver's controller demanded a node step that its node plugin does not have.",
        rule=Recognised("node-expansion-unsupported"),
        remedy="Upgrade or reconfigure {driver} so that its node service can expand. {then_retry}",
    ),
    Cause(
        id="node-secret-missing",
        summary="An encrypted volume needs its passphrase to grow, and the node step did not get it.",
        rule=Recognised("node-secret-missing"),
        remedy="Give {driver} the volume's passphrase. {then_retry}",
    ),
    Cause(
        id="read-only-mount",
        summary="A filesystem grows only through a writable mount.",
        state=State.WAITING,
        rule=read_only,
        remedy="Mount it writable, once. {then_retry}",
    ),
    Cause(
        id="node-offline-only",
        summary="The filesystem cannot grow while it is mounted.",
        state=State.WAITING,
        rule=_offline_only,
        remedy="Stop whatever uses the volume ({users}). {then_retry}",
    ),
    Cause(
        id="node-tool-missing",
        summary="A program that the driver runs on the node, such as resize2fs or xfs_growfs, is not installed.",
        rule=Recognised("node-tool-missing"),
        remedy="Install it where the driver runs, or upgrade {driver}. {then_retry}",
    ),
    Cause(
        id="device-missing",
        summary="The node cannot find the volume's device, multipath map or mount.",
        rule=Recognised("device-missing"),
        remedy="Leave the volume mounted, since a new mount may fail, and repair the path that the error names. "
        "{then_retry}",
    ),
)

LAST_RESORTS = (
    Cause(
        id="node-infeasible",
        summary="The node refused the size or the request.",
        rule=_infeasible,
        remedy="If the driver has a controller step, the disk has grown and the node's fault must be fixed:\n"
        "  {driver_log}\nIf it grows volumes on the node alone, ask for less. {lower}",
    ),
    Cause(
        id="node-driver-error",
        summary="The driver failed to grow the filesystem.",
        clears_itself=None,
        rule=_other_error,
        remedy="Fix what the error names. If the disk is smaller than expected, rescan it, or grow it in the backend. "
        "{then_retry}",
    ),
    Cause(
        id="waiting-for-pod",
        summary="The disk has grown, and the node step runs at the next mount.",
        state=State.WAITING,
        rule=not_mounted,
        remedy="Mount it, now or whenever it is next needed.",
    ),
)

PROGRESS = (
    Cause(
        id="node-expansion-running",
        summary="The disk has grown, and the node grows the filesystem while it stays in use.",
        state=State.GROWING,
        clears_itself=True,
        rule=_running,
        remedy="Wait:\n  {watch}",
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
