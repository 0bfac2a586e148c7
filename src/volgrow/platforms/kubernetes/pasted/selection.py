"""Which of a text's notices are errors of a resize, and how far the resize had come."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from enum import IntEnum

from volgrow.core.view import Layer
from volgrow.diagnosis.masking import mask_secrets
from volgrow.diagnosis.matcher import Basis, recognise
from volgrow.platforms.kubernetes.crashes import says_no_space
from volgrow.platforms.kubernetes.pasted.notice import Form, Notice
from volgrow.platforms.kubernetes.pasted.scanning import is_a_persons, scan

_RESIZE = re.compile(r"(?i)resiz(?!er)|by resizer|expan[ds]|extend|\bgrow|lvextend|requests\.storage")
_STORAGE = re.compile(
    r"(?i)volume|\bpvc?s?\b|disk|storage|file ?system|\blun\b|share|/dev/|mount|\bpool\b|resize2fs|xfs|dataset"
)
_FAILURE = re.compile(
    r"(?i)fail|error|\berr\b|can ?not|can't|could ?not|unable|denied|forbidden|invalid|exceed|refus|timed out"
    r"|\bnot\b|\bno\b"
    r"|insufficient|must|only|unsupported|unauthori|too "
)
_LOGGED_FAILURE = re.compile(
    r"(?i)fail|\berror\b(?![:=]? ?\"?(?:<nil>|null))|\berr=(?!null|\"?<nil>)|can ?not|could ?not|unable"
)
_OTHER_WORK = re.compile(
    r"(?i)(?:Create|Delete)(?:Volume|Snapshot)|(?:to|error) provision|Unpublish|Unstage|VolumeStats"
    r"|leaderelection|\blease\b"
)
_MOUNT = re.compile(
    r"(?:Mount|Map|Attach)Volume\.|Unable to (?:attach or )?mount|Multi-Attach|Node(?:Stage|Publish)Volume"
)
_NOT_A_CLAIMS_VOLUME = re.compile(
    r'(?:configmap|secret)s? \\?"[^"]{1,253}" not|for volume .{0,3}kube-api-access|sync (?:configmap|secret) cache'
)
_VOLUME_REASON = re.compile("Resiz|Expand|Mount|MapVolume|AttachVolume")
_OTHER_REASONS = ("FailedScheduling", "ProvisioningFailed", "FailedBinding")
_CONFLICT = "Operation cannot be fulfilled"  # a write that lost a race, and is repeated at once
_REFUSED_RESOURCE = re.compile(
    r'serviceaccount:.{1,400}? cannot \w+ resource \\?"(?:pods|persistentvolume|volumeattributes|secrets|leases)'
)
_A_PERSONS_RIGHT = re.compile(r'User \\?"(?!system:)[^"]{1,253}" cannot \w{1,20} resource')
_A_DRIVERS = re.compile(r"(?i)rpc error|resiz|expan[ds]|growfs|lvextend|Volume\.")
MODIFY_FAILURES = ("VolumeModifyFailed", "ModifyVolumeError")
_MOST_ERRORS = 200  # the newest; a log repeats itself


class Progress(IntEnum):
    REQUESTED = 1
    CONTROLLER = 2
    NODE = 3
    DONE = 4


_PROGRESS = {
    Progress.REQUESTED: re.compile(
        r"ExternalExpanding|aiting for an external controller to (?:expand|process)|for external resizer"
    ),
    Progress.CONTROLLER: re.compile(r"^Resizing |External resizer is resizing"),
    Progress.NODE: re.compile(
        r"FileSystemResize(?:Required|Pending)|Require file system resize|to finish file system resize"
        r"|NodeResizePending"
    ),
    Progress.DONE: re.compile(r"ResizeSuccessful|Resize volume succeeded|NodeExpandVolume succeeded"),
}


def progress_in(notice: Notice) -> Progress | None:
    text = f"{notice.reason} {notice.message}"
    return next((step for step in reversed(Progress) if _PROGRESS[step].search(text)), None)


def is_mount_failure(notice: Notice) -> bool:
    """A pod cannot start, for a reason other than the resize's own node step."""
    is_mount = notice.reason in ("FailedMount", "FailedMapVolume", "FailedAttachVolume") or _MOUNT.search(
        notice.message
    )
    return bool(is_mount or _MOUNT.search(notice.call)) and not _RESIZE.search(notice.message)


def newest_first(notices: Sequence[Notice]) -> list[Notice]:
    """By age where the text gives one, and otherwise as a text runs, from old to new. A condition holds now."""
    ages = [each.age for each in notices if each.age is not None]

    def age(notice: Notice) -> timedelta:
        is_a_stray_step = notice.form is not Form.CONDITION and progress_in(notice) is not None
        return notice.age if notice.age is not None else oldest if is_a_stray_step else timedelta()

    oldest = max(ages, default=timedelta())
    return sorted(notices, key=age, reverse=True)[::-1]


def errors_among(notices: Sequence[Notice]) -> list[Notice]:
    """Newest first. Errors that do not mention a resize count only if none does, or if their words are known."""
    failures = {each.message: each for each in reversed(newest_first(notices)) if _is_failure(each)}
    plain = [each for each in failures.values() if _is_about_a_resize(each) and each.form is not Form.PROSE]
    is_plain = set(map(id, plain))
    others = [each for each in failures.values() if id(each) not in is_plain][-_MOST_ERRORS:]
    kept = is_plain | {id(each) for each in others if _is_known(each) or (not plain and _may_be_about_one(each))}
    errors = [each for each in newest_first(notices) if id(each) in kept]
    # What a call answered says more than the lines that were logged around it.
    return sorted(errors, key=lambda each: each.form is Form.LOG and "rpc error" not in each.message)[:_MOST_ERRORS]


def says_disk_is_full(notice: Notice) -> bool:
    """A workload's own words, as opposed to those of a driver or a tool that was growing the volume."""
    is_a_workloads = notice.form in (Form.LOG, Form.ERROR, Form.PROSE) and not _A_DRIVERS.search(notice.message)
    return is_a_workloads and says_no_space(notice.message)


def _is_failure(notice: Notice) -> bool:
    text = notice.message
    if says_disk_is_full(notice) or notice.reason in MODIFY_FAILURES:
        return False
    if (
        not text
        or _CONFLICT in text
        or (_MOUNT.search(text) and _NOT_A_CLAIMS_VOLUME.search(text) and not _RESIZE.search(text))
        or _A_PERSONS_RIGHT.search(text)
    ):
        return False
    if progress_in(notice) is not None and not re.search("(?i)error|fail", text):
        return False
    if notice.form is Form.EVENT:
        is_about_volumes = _VOLUME_REASON.search(notice.reason) or _RESIZE.search(text) or "volumeclaim" in text.lower()
        return notice.is_warning and bool(is_about_volumes) and notice.reason not in _OTHER_REASONS
    if notice.form is Form.LOG:
        line = f"{notice.source} {text}"
        # Trouble with a Lease usually passes, but a resizer that may not have one never starts work.
        is_ours = not _OTHER_WORK.search(line) or ("resizer" in line and bool(_REFUSED_RESOURCE.search(text)))
        return is_ours and (notice.is_warning or bool(_LOGGED_FAILURE.search(text)))
    return notice.is_warning or notice.form is not Form.CONDITION


def _is_about_a_resize(notice: Notice) -> bool:
    if notice.form in (Form.EVENT, Form.CONDITION):
        return True
    if _REFUSED_RESOURCE.search(notice.message):
        return not re.search("attacher|provisioner|snapshot", notice.source) and bool(
            re.search("csi|resiz|storage|volume", notice.source + notice.message)
        )
    if notice.form is Form.LOG:
        return bool(_RESIZE.search(notice.message) or ("Expand" in notice.call and "rpc error" in notice.message))
    return _is_a_storage_error(notice) and bool(_RESIZE.search(notice.message) or _MOUNT.search(notice.message))


def _is_a_storage_error(notice: Notice) -> bool:
    return bool(_FAILURE.search(notice.message) and _STORAGE.search(notice.message))


def _is_known(notice: Notice) -> bool:
    match = recognise(notice.message)
    if match is None or match.basis not in (Basis.SIGNATURE, Basis.HEARSAY):
        return False
    # These are said of any kind of object.
    return match.cause not in ("resizer-forbidden", "quota-exceeded") or bool(_STORAGE.search(notice.message))


def _may_be_about_one(notice: Notice) -> bool:
    if is_a_persons(notice) or (notice.call and not re.search("Expand|NodeStage|NodePublish", notice.call)):
        return False
    has_context = "rpc error" in notice.message or _RESIZE.search(notice.message)
    if has_context and _is_a_storage_error(notice):
        return True
    return bool(has_context or _STORAGE.search(notice.message)) and recognise(notice.message) is not None


def errors_about(log: str, namespace: str, claim: str, volume: str) -> list[str]:
    """From a resizer's log: its errors about one claim, and the rights that it lacks. Masked, and newest first."""

    def relevant() -> Iterator[Notice]:
        for notice in scan(log).notices:
            is_ours = (notice.namespace, notice.claim) == (namespace, claim) or (volume and notice.volume == volume)
            if is_ours or _REFUSED_RESOURCE.search(notice.message):
                notice.source += " resizer"
                yield notice

    return [mask_secrets(each.message) for each in errors_among(list(relevant())) if each.layer is not Layer.NODE]
