"""Values as Nomad reads them, with a warning wherever that is not what the file seems to say."""

import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from difflib import get_close_matches

from volgrow.core.errors import BadInput
from volgrow.core.sizes import MIB, parse_size
from volgrow.core.text import quoted, shorten
from volgrow.spec.tree import Block, Document, Items, Kind, Scalar, TreeEntry, Value, describe

_SHOWN_LENGTH = 60
_OCTAL = re.compile(r"-?0[0-9]+")


def closest(word: str, choices: Iterable[str]) -> str | None:
    matches = get_close_matches(word[:_SHOWN_LENGTH].lower(), list(choices), n=1, cutoff=0.7)
    return matches[0] if matches else None


def advice(word: str, choices: Sequence[str]) -> str:
    guess = closest(word, choices)
    return f"did you mean {guess}?" if guess else f"use one of {', '.join(choices)}"


def wrong_kind(document: Document, name: str, value: Value, wanted: str) -> BadInput:
    return document.error(value.offset, f"{name} must be {wanted}, not {describe(value)}")


def is_null(value: Value) -> bool:
    return isinstance(value, Scalar) and value.kind is Kind.NULL


def block_of(document: Document, entry: TreeEntry) -> Block:
    if not isinstance(entry.value, Block):
        raise wrong_kind(document, entry.key, entry.value, f"a block, as in {entry.key} {{ ... }}")
    return entry.value


def blocks_of(document: Document, entry: TreeEntry) -> list[Block]:
    """In maps and topology, a list of blocks is the same as repeating the key."""
    values = entry.value.values if isinstance(entry.value, Items) else [entry.value]
    return [block_of(document, TreeEntry(entry.offset, entry.key, value)) for value in values]


def winner(document: Document, entries: Sequence[TreeEntry], index: int) -> TreeEntry:
    """The one that counts among entries with the same key. Which it is depends on the key."""
    chosen = entries[index]
    for entry in entries:
        if entry is not chosen:
            other = "an earlier" if chosen.offset < entry.offset else "a later"
            document.warn(entry.offset, f"{quoted(entry.key)} is repeated, and {other} one counts; remove one of them")
    return chosen


def by_key(entries: Iterable[TreeEntry]) -> dict[str, list[TreeEntry]]:
    groups: dict[str, list[TreeEntry]] = {}
    for entry in entries:
        groups.setdefault(entry.key, []).append(entry)
    return groups


def _coerced(value: Scalar) -> str:
    """Go's weak conversion to a string. Raises ValueError for a number that Go cannot hold."""
    if value.kind is Kind.BOOLEAN:
        return "1" if value.text == "true" else "0"
    if value.kind is Kind.INTEGER:
        integer = int(value.text, 8 if _OCTAL.fullmatch(value.text) else 0)
        if not -(2**63) <= integer < 2**63:
            raise ValueError
        return str(integer)
    if math.isinf(number := float(value.text)):
        raise ValueError
    return format(Decimal(repr(number)), "f").removesuffix(".0")


def _text(document: Document, name: str, value: Value, *, secret: bool) -> str:
    if not isinstance(value, Scalar):
        raise wrong_kind(document, name, value, "a string")
    if value.kind is Kind.STRING:
        return value.text
    if value.kind is Kind.NULL:
        return ""
    try:
        text = _coerced(value)
    except ValueError:
        raise document.error(value.offset, f"{name} cannot be read as a number; put it in double quotes") from None
    if text != value.text:
        spelt, read = (shorten(form, _SHOWN_LENGTH) for form in (value.text, text))
        change = "is not passed on as it is written" if secret else f'= {spelt} is read as "{read}"'
        document.warn(value.offset, f"{name} {change}; put the value in double quotes to keep its spelling")
    return text


def read_text(document: Document, entry: TreeEntry) -> str:
    return _text(document, entry.key, entry.value, secret=False)


def read_verbatim(document: Document, name: str, value: Value) -> str:
    """In mount options and topology Nomad converts nothing: a number or a boolean keeps its spelling."""
    if is_null(value):
        return ""
    if not isinstance(value, Scalar):
        raise wrong_kind(document, name, value, "a string")
    return value.text


def read_map(document: Document, entries: Sequence[TreeEntry], *, secret: bool = False) -> dict[str, str]:
    """Repeated blocks merge, and the last value of a key counts."""
    members = [member for entry in entries for block in blocks_of(document, entry) for member in block.entries]
    return {
        key: _text(document, quoted(key), winner(document, group, -1).value, secret=secret)
        for key, group in by_key(members).items()
    }


def read_size(document: Document, entry: TreeEntry) -> int:
    value = entry.value
    if not isinstance(value, Scalar):
        document.warn(value.offset, f'{entry.key} is {describe(value)}, so it is ignored; write a size: "10GiB"')
        return 0
    if not value.text:
        return 0
    try:
        size = parse_size(value.text)
    except BadInput as error:
        raise document.error(value.offset, f"{entry.key}: {error}") from error
    if 0 < size < MIB and not value.text.strip()[-1].isalpha():
        document.warn(value.offset, f'{entry.key} has no unit, so it means {size} bytes; write a size such as "10GiB"')
    return size
