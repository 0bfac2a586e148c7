"""Durations as Go and kubectl spell them: "500ms", "1m30s", "1.5h"."""

import re
from datetime import timedelta
from fractions import Fraction

from volgrow.core.errors import BadInput
from volgrow.core.text import quoted

_MAX_LENGTH = 64
_SECOND = 10**9
_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": _SECOND,
    "m": 60 * _SECOND,
    "h": 3600 * _SECOND,
}
_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_NANOSECONDS)})")
_DURATION = re.compile(rf"[+-]?(?:0|(?:{_PART.pattern})+)")


def parse_duration(text: str) -> float:
    """Read a duration as seconds. It may be zero or negative, so callers check the range that they need."""
    if len(text) > _MAX_LENGTH or not _DURATION.fullmatch(text):
        raise BadInput(
            f"{quoted(text)} is not a duration; write numbers with units from ms, s, m and h, as in 90s or 1h30m"
        )
    nanoseconds = sum(int(Fraction(number) * _NANOSECONDS[unit]) for number, unit in _PART.findall(text))
    if nanoseconds >= 2**63:
        raise BadInput(f"{text!r} is too long a duration; the most is 292 years")
    return (-nanoseconds if text.startswith("-") else nanoseconds) / _SECOND


def format_age(age: timedelta) -> str:
    seconds = int(age.total_seconds())
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"
