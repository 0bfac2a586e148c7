"""Failures of ControllerExpandVolume. Drivers choose codes carelessly, so their words come first."""

from dataclasses import replace
from datetime import timedelta

from volgrow.core.durations import format_age
from volgrow.core.expansion import ResizeState
from volgrow.core.failures import Code
from volgrow.core.sizes import format_size
from volgrow.core.targets import TargetKind
from volgrow.diagnosis.cause import Cause, Evidence, errors, says
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import Situation, Stage

_LONGEST_BACKOFF = timedelta(minutes=5)
_LONGEST_SILENCE = timedelta(minutes=15)

_OFFLINE_WORDS = (
    "only supports offline expansion",
    "while it is attached to running VM",
    "only supported on Unattached",
)
_SNAPSHOTS = says("with existing snapshots", "without snapshots", "partial chains")
_OFFLINE = says(*_OFFLINE_WORDS, codes=(Code.FAILED_PRECONDITION,))
_SECRET = says("provided secret is empty", "error getting secret")
_UNANSWERED = says(codes=(Code.DEADLINE_EXCEEDED, Code.ABORTED, Code.UNAVAILABLE, Code.CANCELLED))


def _lowered_request_ignored(situation: Situation) -> Evidence:
    view = situation.view
    wanted = max(view.requested_bytes or 0, view.volume_bytes or 0)
    if not view.outcome_unknown or view.allocated_bytes is None or wanted >= view.allocated_bytes:
        return ()
    sizes = f"{format_size(view.requested_bytes or 0)} is requested, but {format_size(view.allocated_bytes)} was sent"
    return (sizes, *errors(situation))


def _obstacle_gone(situation: Situation) -> Evidence:
    if situation.view.kind is TargetKind.NOMAD:  # it stores no errors, so this one is the present answer
        return ()
    age = situation.age(situation.faults[0].at) if situation.faults else None
    if situation.view.cluster is not None and (age is None or age > _LONGEST_BACKOFF):
        return ()
    if situation.view.users == () and _OFFLINE(situation):
        return ("nothing uses the volume any more", *errors(situation))
    if situation.cluster.expand_secret_exists and says("error getting secret ... not found")(situation):
        return ("the Secret exists now", *errors(situation))
    return ()


def _is_unused_on_nomad(situation: Situation) -> bool:
    """The code has other meanings too, and a fresh error about a volume that nothing uses must have one of them."""
    return situation.view.kind is TargetKind.NOMAD and situation.view.users == ()


def _no_answer(situation: Situation) -> Evidence:
    if situation.faults or situation.stage is not Stage.CONTROLLER or situation.is_unattended:
        return _UNANSWERED(situation)
    age = situation.age(situation.cluster.attempted_at)
    return (f"no answer and no error in {format_age(age)}",) if age and age > _LONGEST_SILENCE else ()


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
    rule=_no_answer,
    remedy="Wait. If it persists, check the driver and its backend, and raise the resizer's --timeout:\n  {driver_log}",
    on_host="If it persists, check that the driver {driver} is running:\n  {plugins}",
    on_nomad="Check that the plugin is healthy:\n  {driver_log}",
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
        rule=_obstacle_gone,
        remedy="Wait for the next attempt, at most five minutes away. Keep the workload stopped if it had to be:\n"
        "  {watch}",
        on_host="Keep the volume unmounted until it has grown.",
    ),
    Cause(
        id="expand-secret-missing",
        summary="The driver needs a secret to expand the volume, and did not get it.",
        rule=_SECRET,
        remedy="{supply_expand_secret}",
        on_host="Add a secrets block to the volume's file, and apply it:\n  {apply}",
        on_nomad="Nomad never reveals secrets or mount flags, and a write replaces them. Pass --spec FILE with the "
        "volume's file, or --no-secrets if it has none.",
    ),
    Cause(
        id="offline-only",
        summary="The driver grows a disk only while nothing uses it.",
        state=State.WAITING,
        rule=replace(_OFFLINE, unless=_is_unused_on_nomad),
        remedy="{release_disk} Start the workload once the backend shows the new size:\n  {watch}",
        on_host="Stop whatever uses the volume and unmount it, which finishes the resize:\n  {unmount}",
        on_nomad="Stop the jobs that use it (allocations: {users}). {then_retry}",
    ),
    Cause(
        id="volume-not-found",
        summary="The driver cannot find the disk: it is gone, or the handle or the account is wrong.",
        rule=says(codes=(Code.NOT_FOUND,)),
        remedy="Delete nothing; asking for less does not help. Look for this handle in the backend, with the driver's "
        "own credentials:\n  {kubectl} get pv {volume} -o jsonpath='{{.spec.csi.volumeHandle}}'",
        on_host="If it is still mounted, copy the data off before unmounting, which may lose the last copy. Asking for "
        "less does not help. Check that the plugin is the one that made it:\n  {plugins}\n"
        "If the disk is gone for good, delete the volume and apply its file again.",
        on_nomad="Delete nothing; asking for less does not help. Look for its external ID in the backend:\n"
        "  nomad volume status -namespace {namespace} {name}",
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
        remedy="The log of {driver} should say more:\n  {driver_log}\n{then_retry}",
        on_host="Fix what the error names. {then_retry}",
    ),
)
