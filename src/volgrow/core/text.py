"""Text from outside: decoding files as people save them, and keeping it harmless on the way out."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

from volgrow.core.errors import BadInput

MASK = "[REDACTED]"

# Control characters other than newline and tab, the marks that reorder a line, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# A value shorter than this, such as "1" or "ro", also occurs inside innocent words and numbers.
_DISTINCTIVE_LENGTH = 6
_SHORTEST_PART = 4
_QUOTED_LENGTH = 64
_LINE_LENGTH = 1000


def decode_text(data: bytes, source: str) -> str:
    """Read UTF-8, UTF-16 or UTF-32, with or without a byte-order mark. Line ends become newlines."""
    encoding = json.detect_encoding(data)  # every format that we read starts with an ASCII character
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        before = _normalised(error.object[: error.start].decode(encoding, "replace"))
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        raise BadInput(
            f"{source}:{line}:{column}: not {error.encoding.upper()} text; save the file as UTF-8"
        ) from error
    return _normalised(text)


def _normalised(text: str) -> str:
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shorten(text: str, limit: int) -> str:
    """Cut the middle out of a long text, since errors put their cause at either end."""
    if len(text) <= limit:
        return text
    half = (limit - 5) // 2
    if half < 1:
        return text[:limit]
    return f"{text[:half]} ... {text[-half:]}"


def quoted(text: str) -> str:
    """A user's word as a message shows it."""
    return repr(shorten(text, _QUOTED_LENGTH))


def one_line(text: str) -> str:
    """A peer's words, fit to stand in a message of one line."""
    return printable(shorten(" ".join(text.split()), _LINE_LENGTH))


def _with_parts(values: Iterable[str]) -> Iterator[str]:
    """A driver may echo one line of a key file, or only the value of `password=...`."""
    for value in values:
        yield value
        for line in value.splitlines():
            for part in (line, *line.split(",")):
                yield from (piece for piece in (part, part.partition("=")[2]) if len(piece.strip()) >= _SHORTEST_PART)


def redact(text: str, secrets: Iterable[str]) -> str:
    """Mask each secret: as it is, quoted, base64-encoded or percent-encoded."""
    spellings: set[str] = set()
    # A secret made from a file ends in a newline, which changes the end of its base64 form.
    for secret in {form for part in _with_parts(secrets) if part.strip() for form in (part, part.strip())}:
        raw = secret.encode(errors="replace")
        spellings |= {secret.strip(), repr(secret)[1:-1], base64.b64encode(raw).decode()}
        spellings |= {quote(raw), quote(raw, safe=""), quote_plus(raw)}
        spellings |= {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
    patterns = [
        re.escape(spelling) if len(spelling) >= _DISTINCTIVE_LENGTH else rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])"
        for spelling in sorted(spellings, key=len, reverse=True)
    ]
    return re.sub("|".join(patterns), MASK, text) if patterns else text
