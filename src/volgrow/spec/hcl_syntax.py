"""HCL1, the language of Nomad's volume files. It has no variables, expressions or null."""

import re

from volgrow.spec.tokens import Tokens
from volgrow.spec.tree import Block, Document, Items, Kind, Scalar, TreeEntry, Value

# Possessive repeats keep every match linear. "quote" starts a string that has escapes or ${...}.
_TOKEN = re.compile(
    r"""(?:[ \t\n]++ | (?:\#|//)[^\n]*+ | /\*.*?\*/)*+
    (?: (?P<word>[^\W\d][\w.-]*+)
      | (?P<mark>[={}\[\],])
      | (?P<string>"[^"\\\n$\x00]*+")
      | (?P<quote>")
      | (?P<number>-?0[xX][0-9a-fA-F]++ | (?:-?[0-9]++\.?[0-9]*+ | \.[0-9]++)(?:[eE][+-]?[0-9]++)?)
      | (?P<heredoc><<)
      | (?P<end>\Z)
      | (?P<other>.))""",
    re.VERBOSE | re.DOTALL,
)
_INTEGER = re.compile(r"-?(?:0[xX][0-9a-fA-F]+|[0-9]+)")
_STRING_STOP = re.compile(r'["\\\n\x00]|\$\{')
_ESCAPE = re.compile(r'\\(?:[abfnrtv\\"]|[0-3][0-7]{2}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})')
_LETTER_ESCAPES = dict(zip('abfnrtv\\"', b'\a\b\f\n\r\t\v\\"', strict=True))
_BRACE = re.compile(r"[{}]")
_HEREDOC_START = re.compile(r"<<(-?)(\w++)\n")


def parse_hcl(document: Document) -> Block:
    tokens = Tokens(document, _TOKEN)
    if tokens.kind == "{":
        raise document.error(0, "JSON has no comments; remove what comes before the {")
    entries = []
    while tokens.kind != "end":
        entries.append(_entry(tokens, 0))
        tokens.accept(",")
    return Block(0, entries)


def _entry(tokens: Tokens, depth: int) -> TreeEntry:
    offset = tokens.offset
    key = _key(tokens)
    if tokens.accept("="):
        return TreeEntry(offset, key, _value(tokens, depth))
    return _block_entry(tokens, offset, key, depth)


def _block_entry(tokens: Tokens, offset: int, key: str, depth: int) -> TreeEntry:
    if tokens.kind == "{":
        return TreeEntry(offset, key, _value(tokens, depth))
    if tokens.text == ":":
        raise tokens.document.error(tokens.offset, "write = here, not a colon; a volume file is HCL or JSON, not YAML")
    if tokens.kind == "other":
        raise tokens.unexpected("= or {")
    if tokens.kind not in ("word", "string", "quote"):
        raise tokens.document.error(offset, "expected `key = value` or `key { ... }` here")
    tokens.document.check_depth(offset, depth + 1)
    label_offset = tokens.offset
    label = _key(tokens)
    if tokens.kind != "{" and "\n" in tokens.document.text[offset : tokens.offset]:
        raise tokens.document.error(offset, "expected `key = value` or `key { ... }` here")
    inner = _block_entry(tokens, label_offset, label, depth + 1)
    return TreeEntry(offset, key, Block(label_offset, [inner]), labelled=True)


def _key(tokens: Tokens) -> str:
    if tokens.kind in ("string", "quote"):
        return _string(tokens)
    key = tokens.text
    if not tokens.accept("word"):
        raise tokens.unexpected("a key")
    return key


def _value(tokens: Tokens, depth: int) -> Value:
    offset, kind, text = tokens.offset, tokens.kind, tokens.text
    if kind in ("string", "quote"):
        return Scalar(offset, Kind.STRING, _string(tokens))
    if kind in ("{", "["):
        tokens.document.check_depth(offset, depth + 1)
        tokens.advance()
        return _block(tokens, offset, depth + 1) if kind == "{" else _items(tokens, offset, depth + 1)
    if kind == "heredoc":
        return Scalar(offset, Kind.STRING, _heredoc(tokens))
    if kind == "number":
        return _number(tokens)
    if text in ("true", "false"):
        tokens.advance()
        return Scalar(offset, Kind.BOOLEAN, text)
    if kind == "word":
        raise tokens.document.error(offset, "text needs double quotes; volume files have no variables or null")
    raise tokens.unexpected("a value")


def _block(tokens: Tokens, offset: int, depth: int) -> Block:
    entries = []
    while not tokens.closes("}", offset):
        entries.append(_entry(tokens, depth))
        tokens.accept(",")
    return Block(offset, entries)


def _items(tokens: Tokens, offset: int, depth: int) -> Items:
    values = []
    while not tokens.closes("]", offset):
        if tokens.accept(","):
            continue
        values.append(_value(tokens, depth))
        if tokens.kind not in (",", "]", "end"):
            raise tokens.unexpected("a comma or ]")
    return Items(offset, values)


def _number(tokens: Tokens) -> Scalar:
    number = Scalar(tokens.offset, Kind.INTEGER if _INTEGER.fullmatch(tokens.text) else Kind.FLOAT, tokens.text)
    end = tokens.end
    tokens.advance()
    if tokens.offset == end and tokens.kind in ("word", "number"):
        raise tokens.document.error(number.offset, "this is not a plain number, so it needs double quotes")
    return number


def _string(tokens: Tokens) -> str:
    if tokens.kind == "string":
        value = tokens.text[1:-1]
        tokens.advance()
        return value
    document, position = tokens.document, tokens.end
    raw = bytearray()  # \x and octal escapes are bytes, and several may spell one character
    while (stop := _STRING_STOP.search(document.text, position)) and stop[0] not in "\n\x00":
        raw += document.text[position : stop.start()].encode()
        if stop[0] == '"':
            try:
                value = raw.decode()
            except UnicodeDecodeError:
                raise document.error(tokens.offset, "the escapes in this string do not spell UTF-8 text") from None
            tokens.skip_to(stop.end())
            return value
        piece, position = (_escape if stop[0] == "\\" else _interpolation)(document, stop.start())
        raw += piece
    raise document.error(tokens.offset, 'this string has no closing " on its line; for several lines use <<EOF')


def _escape(document: Document, offset: int) -> tuple[bytes, int]:
    found = _ESCAPE.match(document.text, offset)
    if not found:
        raise document.error(offset, "unknown escape; write \\\\ for a backslash")
    letter, digits = found[0][1], found[0][2:]
    if letter in _LETTER_ESCAPES:
        return bytes([_LETTER_ESCAPES[letter]]), found.end()
    if letter not in "uU":
        return bytes([int(digits, 16) if letter == "x" else int(letter + digits, 8)]), found.end()
    try:
        return chr(int(digits, 16)).encode(), found.end()
    except (ValueError, OverflowError):
        raise document.error(offset, "this escape is not a Unicode character") from None


def _interpolation(document: Document, offset: int) -> tuple[bytes, int]:
    """Nothing fills in ${...}: it stays as written, with any quotes and backslashes inside it."""
    unclosed = 0
    for brace in _BRACE.finditer(document.text, offset):
        unclosed += 1 if brace[0] == "{" else -1
        if not unclosed:
            return document.text[offset : brace.end()].encode(), brace.end()
    raise document.error(offset, "this ${ is never closed; write \\x24{ for those two characters alone")


def _heredoc(tokens: Tokens) -> str:
    document = tokens.document
    start = _HEREDOC_START.match(document.text, tokens.offset)
    if not start:
        raise document.error(tokens.offset, "a heredoc starts with <<WORD or <<-WORD, and not even a space after it")
    lines: list[str] = []
    position = start.end()
    while position < len(document.text):
        end = document.text.find("\n", position)
        end = len(document.text) if end < 0 else end
        line = document.text[position:end]
        if line.lstrip(" \t\v\f") == start[2]:
            tokens.skip_to(end)
            return _heredoc_text(lines, line.removesuffix(start[2]), start[1])
        lines.append(line)
        position = end + 1
    raise document.error(tokens.offset, "this heredoc never ends; its word must stand alone on a later line")


def _heredoc_text(lines: list[str], closing_indent: str, dash: str) -> str:
    """<<- strips the closing word's indent, but only if every line has it, blank lines too."""
    if not dash:
        return "".join(f"{line}\n" for line in lines) + closing_indent
    indent = closing_indent if all(line.startswith(closing_indent) for line in lines) else ""
    return "".join(f"{line.removeprefix(indent)}\n" for line in lines)
