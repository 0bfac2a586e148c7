"""Sizes as exact integers of bytes, in the two grammars that we meet.

Volume files and the command line use Nomad's, where case does not matter and "500m" is 500 MB.
Kubernetes objects hold quantities, where "500m" is half a byte.
"""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from volgrow.core.errors import BadInput
from volgrow.core.text import quoted

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40
MAX_BYTES = 2**63 - 1  # CSI sizes are signed 64-bit
_MAX_LENGTH = 64

_BINARY = {f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTPE", 1)}
_DECIMAL = {prefix: 1000**power for power, prefix in enumerate("kMGTPE", 1)}
_SIZE_UNITS = {"": 1} | {unit.lower(): factor for unit, factor in (_BINARY | _DECIMAL).items()}
_QUANTITY_UNITS: dict[str, int | Fraction] = {
    "": 1,
    "n": Fraction(1, 10**9),
    "u": Fraction(1, 10**6),
    "m": Fraction(1, 10**3),
    **_BINARY,
    **_DECIMAL,
}

_NUMBER = r"[0-9]+\.?[0-9]*|\.[0-9]+"
_SIZE = re.compile(r"([0-9.,]+)(.*)", re.DOTALL)
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?")
_QUANTITY = re.compile(rf"([+-]?(?:{_NUMBER}))(?:[eE]([+-]?[0-9]{{1,3}})|([A-Za-z]{{0,2}}))")
_PERCENT = re.compile(rf"({_NUMBER}) ?%")


def _bad(text: str, problem: str) -> BadInput:
    return BadInput(f"{quoted(text)} {problem}")


def parse_size(text: str) -> int:
    """Read a size such as "10GiB", "1.5 gb" or "1024" as bytes, dropping any fraction of a byte."""
    if text.startswith("-"):
        raise _bad(text, "is negative; a size must be above zero")
    found = _SIZE.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if not found:
        raise _bad(text, "is not a size; write a number and a unit, such as 20GiB")
    number, unit = found[1], found[2].strip()
    if "," in number and not _THOUSANDS.fullmatch(number):
        raise _bad(text, "is ambiguous; use a point for decimals, as in 1.5GiB, and no comma")
    number = number.replace(",", "")
    if not re.fullmatch(_NUMBER, number):
        raise _bad(text, f"is not a size, because {number} is not a number")
    factor = _SIZE_UNITS.get(unit.lower().removesuffix("b"))
    if factor is None:
        raise _bad(text, f"has the unknown unit {unit!r}; use one such as MB, MiB, GB, GiB, TB or TiB")
    size = int(Fraction(number) * factor)
    if size > MAX_BYTES:
        raise _bad(text, "is too large; a size must be below 8EiB")
    return size


@lru_cache(maxsize=1024)  # a cluster repeats a few spellings thousands of times
def exact_quantity(text: str) -> Fraction:
    found = _QUANTITY.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if not found or (found[3] or "") not in _QUANTITY_UNITS:
        raise _bad(text, "is not a Kubernetes quantity, such as 20Gi or 500M")
    factor = Fraction(10) ** int(found[2]) if found[2] else _QUANTITY_UNITS[found[3]]
    return Fraction(found[1]) * factor


@lru_cache(maxsize=1024)
def parse_quantity(text: str) -> int:
    """Read a Kubernetes quantity as the API server does: rounded up to whole bytes and capped at 2^63-1."""
    if (size := exact_quantity(text)) < 0:
        raise _bad(text, "is negative; a size must be above zero")
    return min(math.ceil(size), MAX_BYTES)


def parse_percent(text: str) -> Fraction:
    """Read "25%" as one quarter."""
    found = _PERCENT.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if not found:
        raise _bad(text, "is not a percentage, such as 25%")
    return Fraction(found[1]) / 100


def _largest_divisor(size: int, units: dict[str, int]) -> tuple[int, str]:
    return min([(size, ""), *((size // factor, unit) for unit, factor in units.items() if size % factor == 0)])


def format_quantity(size: int) -> str:
    """Spell bytes for Kubernetes as external-resizer does: the largest binary suffix that divides them."""
    return "{}{}".format(*_largest_divisor(size, _BINARY))


def format_exact(size: int) -> str:
    """The shortest spelling that `parse_size` reads back as the same number, for commands and refusals."""
    return "{}{}B".format(*_largest_divisor(size, _BINARY | _DECIMAL))


def format_request(size: int) -> str:
    """The shortest quantity, for a claim's spec, which people read: 2G stays 2G."""
    return format_exact(size).removesuffix("B")


def format_size(size: int) -> str:
    """Round bytes for people: "1.5GiB"."""
    for unit, factor in reversed(_BINARY.items()):
        if size >= factor:
            return f"{size / factor:.2f}".rstrip("0").rstrip(".") + f"{unit}B"
    return f"{size}B"


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@dataclass(frozen=True, slots=True)
class SizeRequest:
    """A size to reach, or an amount to add: `share` of the present size, plus `fixed_bytes`."""

    fixed_bytes: int = 0
    share: Fraction = Fraction(0)
    is_max: bool = False  # all that there is, which only a platform that sees the disk can work out

    @property
    def is_relative(self) -> bool:
        return self.share > 0

    def resolve(self, present_bytes: int) -> int:
        scaled = math.ceil(present_bytes * self.share)
        # A percentage rarely lands on a sector boundary, and some drivers insist on one.
        size = self.fixed_bytes + (round_up(scaled, MIB) if self.share > 1 else scaled)
        if size > MAX_BYTES:
            raise BadInput("the resulting size is too large; a size must be below 8EiB")
        return size


def parse_size_request(text: str) -> SizeRequest:
    """Read "20GiB", "+5G", "+25%" or "max". A unit is required, since a bare 20 would mean twenty bytes."""
    text = text.strip()
    if text.lower() == "max":
        return SizeRequest(is_max=True)
    amount = text.removeprefix("+")
    adds = amount != text
    if amount.endswith("%") and not amount.startswith("-"):
        if not adds:
            raise _bad(text, f"is ambiguous; write +{amount} to grow by that much")
        return SizeRequest(share=1 + parse_percent(amount))
    size = parse_size(amount)
    if not amount[-1].isalpha():
        raise _bad(text, f"needs a unit, as in {text}GiB")
    return SizeRequest(fixed_bytes=size, share=Fraction(adds))
