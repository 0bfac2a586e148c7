"""Log lines: klog, JSON, logfmt and plain timestamps, behind whatever prefix a log viewer adds."""

import json
import re
from typing import Any

from volgrow.platforms.kubernetes.pasted.notice import NAME, Form, Notice

_FARTHEST_HEADER = 300
_KLOG = re.compile(r"(?<!\w)([IWEF])\d{4} \d\d:\d\d:\d\d(?:\.\d{1,9})? {1,12}\d{1,10} (\S{1,200}?)\] ?")
_STAMP = re.compile(
    r"""[ \t]{0,40}(?:\[[\w./-]{1,300}\] |[\w./-]{1,253} ){0,2}?\[?(?:time="?|ts=)?"""
    r"""(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{2} [ \d]\d )\d\d:\d\d:\d\d[\d.,:+Z-]{0,20}"?\]?"""
)
_BAD_LEVEL = re.compile(r"(?i)(?<![\w.])(?:err(?:or)?|warn(?:ing)?|fatal|panic)\b")
_QUOTE = r'\\{0,3}"'
_OLD_EVENT = re.compile(
    rf"Event\(v1\.ObjectReference\{{Kind:{_QUOTE}(?P<kind>\w{{1,60}}){_QUOTE},\s{{1,4}}Namespace:{_QUOTE}(?P<namespace>[\w-]{{0,63}})"
    rf"{_QUOTE},\s{{1,4}}Name:{_QUOTE}(?P<name>{NAME})[^}}]{{0,500}}\}}\):\s{{1,4}}type:\s{{1,4}}'(?P<type>\w{{1,10}})'\s{{1,4}}"
    r"reason:\s{1,4}'(?P<reason>\w{1,60})'"
)
_FIELD = re.compile(r'\b(object|kind|type|reason|message)="((?:[^"\\]|\\.)*+)"')
_NOT_THE_MESSAGE = frozenset(
    ("level", "severity", "ts", "time", "timestamp", "caller", "v", "stacktrace", "logger", "TraceId", "stream", "host")
)


def log_line_in(line: str) -> Notice | None:
    if found := _KLOG.search(line, 0, _FARTHEST_HEADER):
        source = f"{line[: found.start()].strip()} {found[2]}"
        return Notice(Form.LOG, line[found.end() :], is_warning=found[1] != "I", source=source)
    if notice := _json_line(line):
        return notice
    if found := _STAMP.match(line):
        rest = line[found.end() :].strip()
        return Notice(Form.LOG, rest, is_warning=bool(_BAD_LEVEL.search(rest, 0, 40)), source=found[0])
    return None


def _json_line(line: str) -> Notice | None:
    start = line.find('{"', 0, _FARTHEST_HEADER)
    if start < 0 or (len(line[:start].split()) > 3):
        return None
    try:
        fields: dict[str, Any] = json.loads(line[start:].rstrip().removesuffix(","))
    except (ValueError, RecursionError):
        return None
    if not fields.keys() & {"msg", "log", "level", "severity"}:
        return None  # the body of an error
    if isinstance(inner := fields.get("log"), str) and (notice := log_line_in(inner)):  # a container runtime's wrapping
        return notice
    level = str(fields.get("level") or fields.get("severity") or "")
    parts = (
        value if key in ("msg", "log") else f"{key}={json.dumps(_flat(value), ensure_ascii=False)}"
        for key, value in fields.items()
        if key not in _NOT_THE_MESSAGE
    )
    is_warning = bool(_BAD_LEVEL.match(level) or fields.get("err") or fields.get("error"))
    return Notice(
        Form.LOG, " ".join(map(str, parts)), is_warning=is_warning, source=f"{line[:start]} {fields.get('caller', '')}"
    )


def _flat(value: Any) -> Any:
    """An object's reference, as klog's text format gives it."""
    return (
        f"{value['namespace']}/{value['name']}"
        if isinstance(value, dict) and {"namespace", "name"} <= value.keys()
        else value
    )


def as_event(notice: Notice) -> Notice:
    """Controllers log each event that they record. Any other line is returned as it is."""
    if found := _OLD_EVENT.search(notice.message):
        fields = found.groupdict() | {"message": notice.message[found.end() :].strip()}
    elif "Event occurred" in notice.message:
        fields = dict(_FIELD.findall(notice.message))
        fields["namespace"], _, fields["name"] = fields.get("object", "").rpartition("/")
        fields["message"] = fields.get("message", notice.message).replace('\\"', '"')
    else:
        return notice
    event = Notice(
        Form.EVENT, fields["message"], fields.get("reason", ""), fields.get("type") == "Warning", notice.source
    )
    if re.fullmatch(NAME, fields["name"]):
        event.namespace = fields["namespace"] or None
        event.is_about(fields.get("kind", ""), fields["name"])
    return event
