"""What the notices about one PVC add up to: how far its resize came, and the errors that still stand."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from volgrow.core.text import one_line
from volgrow.core.view import Fault, Layer
from volgrow.diagnosis.drivers import driver_named_in
from volgrow.diagnosis.masking import mask_secrets
from volgrow.diagnosis.matcher import Match, recognise
from volgrow.diagnosis.situation import Stage
from volgrow.platforms.kubernetes.pasted.notice import Form, Notice
from volgrow.platforms.kubernetes.pasted.selection import (
    MODIFY_FAILURES,
    Progress,
    errors_among,
    is_mount_failure,
    newest_first,
    progress_in,
    says_disk_is_full,
)

_REFUSALS = (
    "claim-not-bound",
    "class-not-expandable",
    "shrink-refused",
    "recovery-unavailable",
    "quota-exceeded",
    "template-immutable",
)
_OF_A_NODE = ("node-", "filesystem-errors", "read-only-mount")
_STAGES = {
    Progress.REQUESTED: Stage.REQUESTED,
    Progress.CONTROLLER: Stage.CONTROLLER,
    Progress.NODE: Stage.NODE,
    Progress.DONE: Stage.DONE,
}
_MOST_FAULTS = 3


@dataclass(frozen=True, slots=True)
class Account:
    stage: Stage | None  # None if nothing speaks of a resize
    faults: tuple[Fault, ...]
    mount_failures: tuple[Fault, ...]
    driver: str | None
    volume: str | None
    needed_no_node_step: bool
    modify_problem: str | None
    no_space_line: str | None

    @property
    def is_empty(self) -> bool:
        return not (self.stage or self.modify_problem or self.no_space_line)


@dataclass(frozen=True, slots=True)
class _Error:
    notice: Notice
    layer: Layer
    match: Match | None

    @property
    def is_refusal(self) -> bool:
        return self.match is not None and self.match.cause in _REFUSALS and "rpc error" not in self.notice.message

    @property
    def is_telling(self) -> bool:
        return self.match is not None and self.match.is_telling


def account_of(notices: Sequence[Notice], now: datetime, known_driver: str | None) -> Account:
    text = "\n".join(f"{each.source} {each.message}" for each in notices if each.reason != "FailedScheduling")
    driver = known_driver or next(filter(None, (each.driver for each in notices)), None) or driver_named_in(text)
    ordered = newest_first(notices)
    steps = [(each, step) for each in ordered if (step := progress_in(each))]
    progress, failures = _progress(steps), errors_among(notices)
    places = {id(each): place for place, each in enumerate(ordered)}
    told = [each for each in failures if not is_mount_failure(each)]
    usual = next(filter(None, (each.layer for each in told)), Layer.NODE if progress is Progress.NODE else None)
    errors = [_placed(each, usual, driver) for each in told]
    errors = [each for each in errors if not _was_overcome(each, steps, places)]
    errors = [each for each in errors if not each.is_refusal] or errors
    leading = next((each for each in errors if each.is_telling), errors[0] if errors else None)
    last_success = next((each for each, step in steps if step is Progress.DONE), None)
    needed_no_node_step = progress is Progress.DONE and last_success is not None and not _is_nodes(last_success)

    def fault(notice: Notice, layer: Layer) -> Fault:
        return Fault(layer, notice.message, None if notice.age is None else now - notice.age)

    # A log holds each error several times, in different wrappings.
    distinct = {
        each.notice.message.rpartition("rpc error")[2]: each
        for each in reversed(errors)
        if leading and each.layer is leading.layer
    }
    shown = [each for each in errors if distinct.get(each.notice.message.rpartition("rpc error")[2]) is each]
    shown = [each for place, each in enumerate(shown) if place < _MOST_FAULTS or each is leading]
    mounts = [each for each in failures if is_mount_failure(each)]
    mounts = [each for each in mounts if not _was_overcome(_Error(each, Layer.NODE, None), steps, places)]
    mounts.sort(key=lambda each: "Unable to" in each.message)  # which says only that the wait timed out
    stage = _stage(leading, progress, needed_no_node_step)
    if stage is None and any(each.reason == "ProvisioningFailed" for each in notices):
        stage = Stage.UNBOUND
    return Account(
        stage=Stage.NODE if mounts and not leading else stage,
        faults=tuple(fault(each.notice, each.layer) for each in shown),
        mount_failures=tuple(fault(each, Layer.NODE) for each in mounts[:_MOST_FAULTS]),
        driver=driver,
        volume=next(filter(None, (each.volume for each in notices)), None),
        needed_no_node_step=needed_no_node_step,
        modify_problem=next(
            (mask_secrets(each.message) or each.reason for each in ordered if each.reason in MODIFY_FAILURES), None
        ),
        no_space_line=next((one_line(mask_secrets(each.message)) for each in ordered if says_disk_is_full(each)), None),
    )


def _progress(steps: list[tuple[Notice, Progress]]) -> Progress | None:
    """The furthest step since the last success. Kubernetes repeats its earlier events, so the newest would mislead."""
    since_success: list[tuple[timedelta | None, Progress]] = []
    for notice, step in steps:
        if step is Progress.DONE:
            return max((each for at, each in since_success if at is None or at != notice.age), default=step)
        since_success.append((notice.age, step))
    return max((step for _, step in since_success), default=None)


def _placed(notice: Notice, usual: Layer | None, driver: str | None) -> _Error:
    layer = notice.layer
    if layer is None:
        match = recognise(notice.message, None, driver)
        is_nodes = match is not None and match.cause.startswith(_OF_A_NODE)
        layer = (
            Layer.CONTROLLER
            if match and match.cause in _REFUSALS
            else usual or (Layer.NODE if is_nodes else Layer.CONTROLLER)
        )
    return _Error(notice, layer, recognise(notice.message, layer, driver))


def _is_nodes(success: Notice) -> bool:
    return success.reason.startswith("FileSystem") or "NodeExpand" in success.message


def _was_overcome(error: _Error, steps: list[tuple[Notice, Progress]], places: dict[int, int]) -> bool:
    """Where nothing gives times, an error with a reason is what the text was pasted for, wherever it stands."""
    if error.is_refusal or error.notice.form is Form.CONDITION:
        return False
    for notice, step in steps:
        if places[id(notice)] > places[id(error.notice)]:
            break
        passed = (
            step >= Progress.NODE if error.layer is Layer.CONTROLLER else step is Progress.DONE and _is_nodes(notice)
        )
        is_timed = notice.age is not None and error.notice.age is not None
        is_untimed = notice.age is None and error.notice.age is None and notice.form is not Form.CONDITION
        if passed and (is_timed or (is_untimed and error.match is not None and not error.is_telling)):
            return True
    return False


def _stage(leading: _Error | None, progress: Progress | None, needed_no_node_step: bool) -> Stage | None:
    if leading is None:
        return _STAGES[progress] if progress else None
    if leading.is_refusal:
        return Stage.REFUSED
    if leading.layer is Layer.CONTROLLER:
        return Stage.CONTROLLER
    return Stage.DONE if progress is Progress.DONE and needed_no_node_step else Stage.NODE
