"""The tree that both syntaxes are read into, and the document that turns its offsets into messages."""

from dataclasses import dataclass
from enum import Enum

from volgrow.core.errors import BadInput

MAX_DEPTH = 32
_MAX_WARNINGS = 20


class Kind(Enum):
    STRING = "a string"
    INTEGER = "a number"
    FLOAT = "a decimal number"
    BOOLEAN = "true or false"
    NULL = "null"


@dataclass(slots=True)
class Scalar:
    offset: int
    kind: Kind
    text: str  # a string's value; anything else as it was spelt


@dataclass(slots=True)
class Items:
    offset: int
    values: "list[Value]"


@dataclass(slots=True)
class Block:
    offset: int
    entries: "list[TreeEntry]"


Value = Scalar | Items | Block


@dataclass(slots=True)
class TreeEntry:
    offset: int
    key: str
    value: Value
    # `a "b" { }` is held as `a { b { } }` with this set, because Nomad treats the two alike only in some places.
    labelled: bool = False


def describe(value: Value) -> str:
    """What sort of value it is. Messages say this and never the value, which may be a secret."""
    if isinstance(value, Scalar):
        return value.kind.value
    return "a list" if isinstance(value, Items) else "a block"


class Document:
    """A file's text, and the warnings about it."""

    def __init__(self, text: str, source: str) -> None:
        self.text = text
        self.source = source
        self._warnings: list[tuple[int, str]] = []
        self._left_out = 0

    def _place(self, offset: int) -> str:
        line = self.text.count("\n", 0, offset) + 1
        column = offset - self.text.rfind("\n", 0, offset)
        return f"{self.source}:{line}:{column}"

    def error(self, offset: int, problem: str) -> BadInput:
        return BadInput(f"{self._place(offset)}: {problem}")

    def check_depth(self, offset: int, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.error(offset, f"nested deeper than {MAX_DEPTH} levels, which no volume needs")

    @property
    def wants_warnings(self) -> bool:
        """Finding a line or a suggestion is slow, so only the first few warnings get them."""
        return len(self._warnings) < _MAX_WARNINGS

    def warn(self, offset: int, problem: str) -> None:
        if self.wants_warnings:
            self._warnings.append((offset, problem))
        else:
            self._left_out += 1

    @property
    def warnings(self) -> tuple[str, ...]:
        shown = tuple(f"{self._place(offset)}: {problem}" for offset, problem in sorted(self._warnings))
        return (*shown, f"{self.source}: {self._left_out} more warnings") if self._left_out else shown
