"""The JSON form of a volume file. The standard parser would lose positions and repeated keys."""

import json
import re
from collections.abc import Iterator

from volgrow.spec.tokens import Tokens
from volgrow.spec.tree import Block, Document, Items, Kind, Scalar, TreeEntry, Value

_TOKEN = re.compile(
    r"""[ \t\n]*+
    (?: (?P<STRING>"(?:[^"\\\n]++|\\.)*+")
      | (?P<mark>[:{}\[\],])
      | (?P<INTEGER>-?(?:0|[1-9][0-9]*+)(?![0-9.eE]))
      | (?P<FLOAT>-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?+(?:[eE][+-]?[0-9]++)?+(?![0-9]))
      | (?P<BOOLEAN>true|false)
      | (?P<NULL>null)
      | (?P<comment>\#|/[/*])
      | (?P<end>\Z)
      | (?P<other>.))""",
    re.VERBOSE,
)
_DECODER = json.JSONDecoder(strict=False)  # Nomad allows a plain tab in a string
_ESCAPE = re.compile(r"\\.")


def parse_json(document: Document) -> Block:
    tokens = Tokens(document, _TOKEN)
    offset = tokens.offset
    if not tokens.accept("{"):
        raise tokens.unexpected("{")
    block = _block(tokens, offset, 0)
    if tokens.kind != "end":
        raise tokens.unexpected("the end of the file, since a file holds one volume")
    return block


def _members(tokens: Tokens, offset: int, closing: str) -> Iterator[None]:
    """Yield before each member of an object or a list. Nomad allows a trailing comma."""
    while not tokens.closes(closing, offset):
        _refuse_comment(tokens)
        yield
        _refuse_comment(tokens)
        if not tokens.accept(",") and tokens.kind not in (closing, "end"):
            raise tokens.unexpected(f"a comma or {closing}")


def _refuse_comment(tokens: Tokens) -> None:
    if tokens.kind == "comment":
        raise tokens.document.error(tokens.offset, "JSON has no comments; remove it, or write the file in HCL")


def _block(tokens: Tokens, offset: int, depth: int) -> Block:
    entries = []
    for _ in _members(tokens, offset, "}"):
        key_offset = tokens.offset
        if tokens.kind != "STRING":
            raise tokens.unexpected("a key in double quotes")
        key = _string(tokens)
        if not tokens.accept(":"):
            raise tokens.unexpected("a colon")
        entries += _as_hcl_entries(key_offset, key, _value(tokens, depth))
    return Block(offset, entries)


def _as_hcl_entries(offset: int, key: str, value: Value) -> list[TreeEntry]:
    """As Nomad maps JSON to HCL: a list of objects is a repeated block, and an object of objects has labels."""
    if isinstance(value, Items) and value.values and all(isinstance(item, Block) for item in value.values):
        return [TreeEntry(item.offset, key, item, _holds_only_objects(item)) for item in value.values]
    return [TreeEntry(offset, key, value, _holds_only_objects(value))]


def _holds_only_objects(value: Value) -> bool:
    if not isinstance(value, Block) or not value.entries:
        return False
    # An entry that came from a list starts at its own object, not at a key.
    return all(isinstance(entry.value, Block) and entry.offset != entry.value.offset for entry in value.entries)


def _value(tokens: Tokens, depth: int) -> Value:
    offset, kind, text = tokens.offset, tokens.kind, tokens.text
    if kind == "STRING":
        return Scalar(offset, Kind.STRING, _string(tokens))
    if kind in Kind.__members__:
        tokens.advance()
        return Scalar(offset, Kind[kind], text)
    if kind not in ("{", "["):
        raise tokens.unexpected('a closing " on this line' if text == '"' else "a JSON value")
    tokens.document.check_depth(offset, depth + 1)
    tokens.advance()
    if kind == "{":
        return _block(tokens, offset, depth + 1)
    return Items(offset, [_value(tokens, depth + 1) for _ in _members(tokens, offset, "]")])


def _string(tokens: Tokens) -> str:
    document, value = tokens.document, tokens.text[1:-1]
    if "\\" in value:
        try:
            value = _DECODER.decode(tokens.text)
            value.encode()
        except json.JSONDecodeError as error:
            raise document.error(tokens.offset + error.pos, "unknown escape; write \\\\ for a backslash") from None
        except UnicodeEncodeError:
            raise document.error(tokens.offset, "an escape in this string is not a Unicode character") from None
        if "\\/" in _ESCAPE.findall(tokens.text):
            document.warn(tokens.offset, "the nomad command refuses the escape \\/; write a plain /")
    tokens.advance()
    return value
