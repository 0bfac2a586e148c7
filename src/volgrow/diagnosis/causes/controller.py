"""Failures of ControllerExpandVolume. Drivers choose codes carelessly, so their words come first."""

from volgrow.core.expansion import ResizeState
from volgrow.core.failures import Code
from volgrow.core.sizes import format_size
from volgrow.diagnosis.cause import Cause, Evidence, errors, says
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import Situation

_OFFLINE_WORDS = (
    "only supports offline expansion",
    "while it is attached to running VM",
    "only supported on Unattached",
)
_SNAPSHOTS = says("with existing snapshots", "without snapshots", "partial chains")
OFFLINE = says(*_OFFLINE_WORDS, codes=(Code.FAILED_PRECONDITION,))
_SECRET = says("provided secret is empty", "error getting secret")
UNANSWERED = says(codes=(Code.DEADLINE_EXCEEDED, Code.ABORTED, Code.UNAVAILABLE, Code.CANCELLED))


def _lowered_request_ignored(situation: Situation) -> Evidence:
    view = situation.view
    wanted = max(view.requested_bytes or 0, view.volume_bytes or 0)
    if not view.outcome_unknown or view.allocated_bytes is None or wanted >= view.allocated_bytes:
        return ()
    sizes = f"{format_size(view.requested_bytes or 0)} is requested, but {format_size(view.allocated_bytes)} was sent"
    return (sizes, *errors(situation))


def no_longer_in_use(situation: Situation) -> Evidence:
    is_free = situation.view.users == () and OFFLINE(situation)
    return ("nothing uses the volume any more", *errors(situation)) if is_free else ()


def _other_error(situation: Situation) -> Evidence:
    if situation.view.state is ResizeState.CONTROLLER_INFEASIBLE and not situation.faults:
        return (f"the state is {situation.view.state}, and the error itself could not be seen",)
    return errors(situation)


BACKEND_TIMEOUT = Cause(
    id="backend-timeout",
    summary="The driver is slow, busy or unreachable. The call may yet succeed, so the same size is tried again.",
    state=State.WAITING,
    clears_itself=True,
    passing=True,
    rule=UNANSWERED,
    remedy="If it persists, check the driver {driver} and its backend.",
)

CAUSES = (
    Cause(
        id="lowered-request-ignored",
        summary="The request was lowered while the outcome of a larger one is unknown, so the larger is repeated.",
        state=State.WAITING,
        clears_itself=True,
        passing=True,
        rule=_lowered_request_ignored,
        remedy="Wait for the driver's final answer, and expect that {allocated} may be granted:\n  {watch}",
    ),
    Cause(
        id="snapshots-block",
        summary="The backend does not grow a disk that has snapshots.",
        rule=_SNAPSHOTS,
        remedy="Have the snapshots' owner remove them; they may exist only in the backend. Stopping the workload does "
        "not help. {then_retry}",
    ),
    Cause(
        id="provider-cooldown",
        summary="The provider limits how often one volume may change.",
        state=State.WAITING,
        clears_itself=True,
        rule=says("VolumeModificationRateExceeded", "Wait at least 6 hours", "modification state OPTIMIZING"),
        remedy="Wait, which can take hours; changes of type or IOPS count too. Make this step large enough to last. "
        "{then_retry}",
    ),
    Cause(
        id="provider-throttled",
        summary="The provider is throttling the account's API calls.",
        state=State.WAITING,
        clears_itself=True,
        passing=True,
        rule=says("RequestLimitExceeded", "RATE_LIMIT_EXCEEDED", "TooManyRequests"),
        remedy="Wait, and resize fewer volumes at once.",
    ),
    Cause(
        id="provider-quota",
        summary="The cloud account's storage quota is used up.",
        rule=says("VolumeLimitExceeded", "capacity limit exceeded", "QUOTA_EXCEEDED"),
        remedy="Have the provider raise the quota, or ask for less. {lower}",
    ),
    Cause(
        id="backend-full",
        summary="The pool, node or disk that holds this volume has too little room.",
        clears_itself=None,
        rule=says("not enough space", "cannot schedule ... more bytes to disk", "no space left", "not enough free"),
        remedy="Add room there, or ask for less. If the size was a typo, correct it before adding room. {lower}",
    ),
    Cause(
        id="disk-setting-conflict",
        summary="The new size conflicts with another setting of the disk, such as its caching or IOPS.",
        rule=says("CachingType", "provisioned IOPS cannot be smaller", "iops must be specified"),
        remedy="Change the setting that the error names, upgrade the driver, or ask for less. {lower}",
    ),
    Cause(
        id="backend-already-larger",
        summary="The disk is already larger than its record, and the driver refuses what it takes for shrinking.",
        rule=says("volume size is to small", "size downgrade is not allowed"),
        remedy="Read the disk's real size in the backend, and ask for more than that:\n  {any_size}",
    ),
    Cause(
        id="bad-capacity-reply",
        summary="The driver reported success with a size below the one asked for.",
        rule=says("spec.capacity ... must be greater than zero", "the driver answered ... less than"),
        remedy="Report it to the authors of {driver}. Read the disk's real size in the backend before correcting any "
        "record. This tests the driver on scratch volumes:\n  volgrow check-driver ENDPOINT",
    ),
    Cause(
        id="retry-backoff",
        summary="The obstacle has gone, and the request has not been tried again yet.",
        state=State.WAITING,
        clears_itself=True,
        passing=True,
        rule=no_longer_in_use,
        remedy="Keep the volume unmounted until it has grown.",
    ),
    Cause(
        id="expand-secret-missing",
        summary="The driver needs a secret to expand the volume, and did not get it.",
        rule=_SECRET,
        remedy="Give {driver} the secret that it expects. {then_retry}",
    ),
    Cause(
        id="offline-only",
        summary="The driver grows a disk only while nothing uses it.",
        state=State.WAITING,
        rule=OFFLINE,
        remedy="Stop whatever uses the volume ({users}). {then_retry}",
    ),
    Cause(
        id="volume-not-found",
        summary="The driver cannot find the disk: it is gone, or the handle or the account is wrong.",
        rule=says(codes=(Code.NOT_FOUND,)),
        remedy="Delete nothing; asking for less does not help. Look for the disk in the backend.",
    ),
    Cause(
        id="size-over-limit",
        summary="The size is more than this volume can have.",
        rule=says(
            "exceeds maximum allowed", "Must be less than or equal to", codes=(Code.OUT_OF_RANGE, Code.INVALID_ARGUMENT)
        ),
        remedy="{lower}",
    ),
    BACKEND_TIMEOUT,
    Cause(
        id="backend-busy",
        summary="The driver is short of some resource. The call may yet succeed, so the same size is tried again.",
        state=State.WAITING,
        clears_itself=None,
        passing=True,
        rule=says(codes=(Code.RESOURCE_EXHAUSTED,)),
        remedy="If it persists, look for a full pool or a quota in the backend:\n  {driver_log}",
    ),
    Cause(
        id="controller-error",
        summary="The driver failed to grow the disk, with an error that volgrow does not recognise.",
        clears_itself=None,
        rule=_other_error,
        remedy="Fix what the error names. {then_retry}",
    ),
)
