"""Rows of events and conditions, as `describe`, `get events`, `kubectl events` and dashboards print them."""

import re
from datetime import timedelta

from volgrow.platforms.kubernetes.pasted.notice import NAME, Form, Notice

_REASONS = (
    "VolumeResizeFailed|VolumeResizeSuccessful|FileSystemResize(?:Required|Failed|Successful)|ExternalExpanding|Resizing"
    "|ResizeFailed|FailedMount|FailedMapVolume|FailedAttachVolume|ProvisioningFailed|VolumeModifyFailed"
)
_GAP = r"[ \t|]{1,300}+"
_AGE = r"(?:\d{1,4}[smhdy]){1,3}"
# A type before the reason marks any event. Without one, only the reasons that matter here are known for reasons.
_ROW = re.compile(
    rf"""(?<![\w"'=])(?:(?P<type>Normal|Warning){_GAP}(?P<any>[A-Z][a-z]\w{{2,60}})"""
    rf"""|(?P<known>{_REASONS}))(?::|{_GAP}|$)"""
)
_FARTHEST_REASON = 400
_TIMES = re.compile(rf"(?:({_AGE})|<unknown>|<invalid>)(?: \(x\d{{1,9}} over [^)]{{1,20}}\))?(?:{_GAP}|$)")
_AGE_BEFORE = re.compile(rf"(?<!\S)({_AGE})(?!\S)")
_OBJECT = re.compile(rf"(?i)(?<!\S)([a-z]{{3,40}})/({NAME})(?:{_GAP}|$)")
_SOURCE = re.compile(  # a narrow window moves the whole message to the next line
    r"(kubelet(?:, \S{1,253})?|volume_expand|external-resizer \S{1,253}|\S{1,400}(?= {2}|\t))" + f"(?:{_GAP}|$)"
)
_TYPES = "Resizing|FileSystemResizePending|ControllerResizeError|NodeResizeError|ModifyVolumeError"
_CONDITION = re.compile(rf'[ \t]{{0,40}}(?:(?:- )?"?type"?: "?(?P<alone>{_TYPES})\b.*|(?P<type>{_TYPES}){_GAP}True\b)')
_DATE = re.compile(r"[ \t]{0,200}+\w{3}, \d\d \w{3} \d{4} [\d:]{8} [+-]\d{4}")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "y": 365 * 86400}


def condition_in(line: str) -> Notice | None:
    """A row of `describe`, or the line of a piece of YAML that gives the type."""
    found = _CONDITION.match(line)
    if found is None:
        return None
    message = _DATE.sub("", line[found.end() :], count=2).strip()
    return Notice(Form.CONDITION, message, found["type"] or found["alone"], is_warning="Error" in found[0])


def event_in(line: str) -> Notice | None:
    found = _ROW.search(line, 0, _FARTHEST_REASON)
    if found is None:
        return None
    before, rest = line[: found.start()], line[found.end() :]
    reason = found["any"] or found["known"]
    is_in_a_sentence = len(before.split()) > 8 or (reason == "Resizing" and not found["type"] and "  " not in found[0])
    if is_in_a_sentence:
        return None
    notice = Notice(Form.EVENT, "", reason, is_warning=found["type"] == "Warning" or "Failed" in reason)
    if age := _AGE_BEFORE.search(before):
        notice.age = _duration(age[1])
        if re.fullmatch(r"[a-z0-9-]{1,63}", namespace := before[: age.start()].strip()):
            notice.namespace = namespace
    if times := _TIMES.match(rest):  # `describe`: the age and the source follow the reason
        notice.age, rest = _duration(times[1]) if times[1] else None, rest[times.end() :]
    if subject := _OBJECT.match(rest) if not times else None:
        rest = rest[subject.end() :]
    if subject := subject or _OBJECT.search(before):
        notice.is_about(subject[1], subject[2])
    if source := _SOURCE.match(rest):
        notice.source, rest = source[1], rest[source.end() :]
    notice.message = rest.strip(" \t|")
    return notice


def _duration(text: str) -> timedelta:
    return timedelta(seconds=sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+)(\D)", text)))
