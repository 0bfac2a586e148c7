"""One thing that a pasted text says: an event, a condition, a log line or a bare error."""

import re
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto

from volgrow.core.view import Layer

NAME = r"[a-z0-9][a-z0-9.-]{0,252}"
_QUOTE = r'\\{0,3}"'
_CLAIM = re.compile(
    r"(?i:\b(?:persistentvolumeclaims?|pvc|claim|key|volume"
    rf"|expand))[ =:]{{1,2}}(?:{_QUOTE})?(?P<namespace>[a-z0-9-]{{1,63}})/(?P<name>{NAME})(?![\w/])"
    rf"|(?i:\bpersistentvolumeclaims?) {_QUOTE}(?P<alone>{NAME}){_QUOTE}"
)
_VOLUME = re.compile(
    rf"\b(pvc-[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}})\b|(?:resize|for) volume {_QUOTE}({NAME}){_QUOTE}"
)
_RESIZER = re.compile(
    rf"(?:by resizer {_QUOTE}|external-resizer |CSI driver "
    rf"|kubernetes\.io/csi/)([\w-]{{1,63}}(?:\.[\w-]{{1,63}}){{1,8}})"
)
_LAYER = re.compile(
    r"(?i)(?P<controller>by resizer|external-resizer|ControllerExpand|controller[_ ]?server"
    r"|error expanding volume|ControllerResizeError)"
    r"|FileSystemResizeFailed|FailedMount|Node(?:Expand|Stage|Publish|ResizeError)|(?:Mount|Map|Attach)Volume"
    r"|node[_ ]?server|kubelet|resize2fs|xfs_growfs|fsck|fsadm"
    r"|resizefs|cryptsetup|multipath|\bdevice path|mount path|\bluks\b|/dev/|resiz\w{1,3} (?:the )?file ?system"
)


class Form(Enum):
    EVENT = auto()
    CONDITION = auto()
    LOG = auto()
    ERROR = auto()  # bare, but plainly a program's
    PROSE = auto()  # a bare error, or somebody's sentence


@dataclass(slots=True)
class Notice:
    form: Form
    message: str
    reason: str = ""  # an event's, or a condition's type
    is_warning: bool = False
    source: str = ""  # the component, container or file that it came from
    age: timedelta | None = None
    namespace: str | None = None
    claim: str | None = None
    pod: str | None = None
    call: str = ""  # for a log line, the CSI call that was last begun

    @property
    def volume(self) -> str | None:
        found = _VOLUME.search(self.message)
        return found and (found[1] or found[2])

    @property
    def driver(self) -> str | None:
        found = _RESIZER.search(f"{self.source} {self.message}")
        return found and found[1]

    @property
    def layer(self) -> Layer | None:
        """The outermost wrapping tells who met the error."""
        found = _LAYER.search(f"{self.reason} {self.message}") or _LAYER.search(f"{self.source} {self.call}")
        return found and (Layer.CONTROLLER if found["controller"] else Layer.NODE)

    def find_claim(self) -> None:
        if self.claim is None and (found := _CLAIM.search(self.message)):
            self.namespace, self.claim = (
                found["namespace"] or self.namespace,
                (found["name"] or found["alone"]).rstrip("."),
            )

    def is_about(self, kind: str, name: str) -> None:
        if kind.lower() in ("persistentvolumeclaim", "pvc"):
            self.claim = name
        elif kind.lower() == "pod":
            self.pod = name
