"""What a failed driver call means. The class, not the code, decides what may happen next."""

import re
from dataclasses import dataclass
from enum import Enum, IntEnum, auto


class Code(IntEnum):
    """gRPC status codes, without importing gRPC."""

    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16

    @property
    def label(self) -> str:
        """Go's spelling, which conditions, events and metrics use: "OutOfRange"."""
        return {Code.OK: "OK", Code.CANCELLED: "Canceled"}.get(self) or self.name.title().replace("_", "")


class FailureClass(Enum):
    UNCERTAIN = auto()  # the work may be running or done
    INFEASIBLE = auto()  # repeating this request is pointless
    IN_USE = auto()  # it can be done once nothing uses the volume
    DEFINITE = auto()  # it was not done, for some other reason
    UNSENT = auto()  # the driver was never asked, so this says nothing about earlier calls


_CLASSES = {
    Code.CANCELLED: FailureClass.UNCERTAIN,
    Code.DEADLINE_EXCEEDED: FailureClass.UNCERTAIN,
    Code.UNAVAILABLE: FailureClass.UNCERTAIN,
    Code.RESOURCE_EXHAUSTED: FailureClass.UNCERTAIN,
    Code.ABORTED: FailureClass.UNCERTAIN,
    Code.INVALID_ARGUMENT: FailureClass.INFEASIBLE,
    Code.OUT_OF_RANGE: FailureClass.INFEASIBLE,
    Code.NOT_FOUND: FailureClass.INFEASIBLE,
    Code.FAILED_PRECONDITION: FailureClass.IN_USE,
}
_BY_LABEL = {code.label: code for code in Code}
_CODE_IN_TEXT = re.compile(r"rpc error: code = (\w+)")


def classify(code: Code) -> FailureClass:
    return _CLASSES.get(code, FailureClass.DEFINITE)


def code_in(text: str) -> Code | None:
    """The code in a stored error. Drivers nest one error in another, and the outermost counts."""
    found = _CODE_IN_TEXT.search(text)
    return _BY_LABEL.get(found[1]) if found else None


@dataclass(frozen=True, slots=True)
class Failure:
    kind: FailureClass
    message: str

    @classmethod
    def from_status(cls, code: Code, details: str) -> "Failure":
        """Worded as Go words it, since people and scripts search conditions for that."""
        return cls(classify(code), f"rpc error: code = {code.label} desc = {details}")
