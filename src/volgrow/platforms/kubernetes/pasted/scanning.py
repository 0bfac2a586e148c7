"""One pass over pasted text, which sorts its lines into objects and notices."""

import re
from dataclasses import dataclass, field
from typing import Any

from volgrow.platforms.kubernetes.pasted.cleaning import is_command, unwrapped
from volgrow.platforms.kubernetes.pasted.describe import Description, is_field, starts_description
from volgrow.platforms.kubernetes.pasted.events import condition_in, event_in
from volgrow.platforms.kubernetes.pasted.logs import as_event, log_line_in
from volgrow.platforms.kubernetes.pasted.notice import NAME, Form, Notice
from volgrow.platforms.kubernetes.pasted.tables import DfRow, df_row_in, is_heading, object_in, resizer_trouble_in

_OPENING = re.compile(
    r"""[\s`"'*-]{0,40}(?:[Rr]esize volume |(?:Mount|Map|Attach|NodeExpand)Volume\.|message"?: |failed to expand pvc"""
    r"|[Ee]rror(?:: (?:persistent|stateful|UPGRADE)| from server| expanding| syncing)|Unable to (?:expand"
    r"|attach|mount) "
    r'|The (?:PersistentVolumeClaim|StatefulSet) |Event\(v1\.ObjectReference|Event occurred")'
)
_A_PROGRAMS = re.compile(r"rpc error|(?:Mount|Map|Attach|NodeExpand)Volume\.|by resizer|is (?:forbidden|invalid):")
_A_PERSONS = re.compile(
    r"""[^"'=:{]{0,200}?(?:\b(?:I|[Ww]e|[Mm]y|[Oo]ur|[Aa]ny(?:one| ideas?)|[Tt]hanks|Hi|Hello)\b[ ',!]|\?\s*$)"""
)
_QUOTES = str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''")
_RULE = re.compile(r" {0,40}-{20,200}")
_CONDITION_FIELDS = ('status: "True"', "lastProbeTime:", "lastTransitionTime:")
_CONTAINER = re.compile(r" {0,12}([a-z][a-z0-9-]{0,62}):")
_CRASH = re.compile(r" {0,20}Reason: {1,20}(CrashLoopBackOff|OOMKilled)")
_CALL = re.compile(r"/csi\.v1\.\w{1,20}/(\w{1,40})")
_NAMESPACE_FLAG = re.compile(r"\s(?:-n ?|--namespace[ =])([a-z0-9-]{1,63})")
_DESCRIBED = re.compile(rf"\bdescribe (?:-n ?\S+ )?(pvc|persistentvolumeclaim|pod)s?[ /](?:-n ?\S+ )?({NAME})")


@dataclass(slots=True)
class Paste:
    objects: list[dict[str, Any]] = field(default_factory=list)
    descriptions: list[Description] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    df_rows: list[DfRow] = field(default_factory=list)
    resizer_trouble: list[str] = field(default_factory=list)
    users: dict[str, list[str]] = field(default_factory=dict)  # the pods that each described PVC lists


def scan(text: str) -> Paste:
    """`text` has been cleaned."""
    scanner = _Scanner()
    for line in unwrapped(text.translate(_QUOTES).split("\n"), starts_something):
        scanner.take(line.rstrip())
    return scanner.finished()


def _notice_in(line: str) -> Notice | None:
    return log_line_in(line) or condition_in(line) or event_in(line)


def starts_something(line: str) -> bool:
    return bool(_notice_in(line) or is_command(line) or is_field(line) or is_heading(line) or object_in(line, ""))


class _Scanner:
    def __init__(self) -> None:
        self._paste = Paste()
        self._notices: list[tuple[Notice, list[str]]] = []  # each with its further lines
        self._is_open = False  # the last notice may go on in the next line
        self._description: Description | None = None
        self._command = self._heading = self._call = self._container = ""

    def take(self, line: str) -> None:
        self._note_resizer(line)
        was_open, self._is_open = self._is_open, False
        if not line.strip() or line.lstrip(" -").startswith(_CONDITION_FIELDS):
            return
        if was_open and _RULE.fullmatch(line):  # Azure draws them inside its errors
            self._is_open = True
        elif is_command(line):
            self._description, self._command, self._heading = None, line, ""
        elif is_heading(line):
            self._heading = line if line.strip("- |") else self._heading
            self._description = None if line.lstrip().startswith(("NAME", "LAST")) else self._description
        elif starts_description(line) and not self._is_nested(line):
            self._description = Description(line)
            self._paste.descriptions.append(self._description)
        elif notice := _notice_in(line):
            self._add(notice)
        elif found := object_in(line, self._heading):
            found["metadata"]["namespace"] = found["metadata"].get("namespace") or self._namespace
            self._paste.objects.append(found)
        elif row := df_row_in(line):
            self._paste.df_rows.append(row)
        elif self._description and (is_field(line) or (not was_open and line[0] in " \t")):
            self._description.take(line)
        elif _OPENING.match(line) and not (was_open and self._last_line.endswith((":", " :"))):
            self._add(Notice(Form.ERROR, line))
        elif was_open and not _A_PERSONS.match(line) and not _A_PERSONS.match(self._last_line):
            self._notices[-1][1].append(line)
            self._is_open = True
        elif not is_field(line):
            self._add(Notice(Form.PROSE, line))

    def _note_resizer(self, line: str) -> None:
        """People paste one container's part of a pod's description, so this needs none of the rest."""
        if found := _CONTAINER.fullmatch(line):
            self._container = found[1]
        elif "resizer" in self._container and (found := _CRASH.fullmatch(line)):
            self._paste.resizer_trouble.append(f"container {self._container}: {found[1]}")
        elif line.startswith("github.com/kubernetes-csi/external-resizer/") and not self._paste.resizer_trouble:
            self._paste.resizer_trouble.append(f"the resizer panicked in {line[:200]}")
        elif trouble := resizer_trouble_in(line):
            self._paste.resizer_trouble.append(trouble)

    @property
    def _last_line(self) -> str:
        notice, further = self._notices[-1]
        return further[-1] if further else notice.message

    @property
    def _namespace(self) -> str | None:
        found = _NAMESPACE_FLAG.search(self._command, 0, 1000)
        return found and found[1]

    def _is_nested(self, line: str) -> bool:
        """A pod's volumes and a claim's data source have a `Name:` too."""
        return self._description is not None and len(line) - len(line.lstrip()) > self._description.indent + 1

    def _add(self, notice: Notice) -> None:
        if call := _CALL.search(notice.message):
            self._call = call[1]
        notice.call = self._call if notice.form is Form.LOG else ""
        if notice.form in (Form.EVENT, Form.CONDITION) and not (notice.claim or notice.pod):
            if self._description:
                notice.is_about(self._description.kind, self._description.name)
                notice.namespace = self._description.namespace
            elif described := _DESCRIBED.search(self._command, 0, 1000):
                notice.is_about(described[1], described[2])
        notice.namespace = notice.namespace or (self._namespace if notice.form is not Form.LOG else None)
        self._notices.append((notice, []))
        self._is_open = True

    def finished(self) -> Paste:
        for notice, further in self._notices:
            notice.message = "\n".join([notice.message, *further]).strip(" \t`")
            if notice.form is Form.PROSE and _A_PROGRAMS.search(notice.message):
                notice.form = Form.ERROR
            whole = as_event(notice)
            whole.find_claim()
            self._paste.notices.append(whole)
        self._paste.objects += filter(None, (each.as_object() for each in self._paste.descriptions))
        self._paste.users = {each.name: each.users for each in self._paste.descriptions if each.users is not None}
        return self._paste


def is_a_persons(notice: Notice) -> bool:
    return notice.form is Form.PROSE and _A_PERSONS.match(notice.message) is not None
