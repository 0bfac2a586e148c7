"""Command lines as Go's `flag` package reads them, so that a manifest written for external-resizer means the same."""

import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from volgrow.core.errors import BadInput
from volgrow.core.text import shorten

_MAX_SHOWN = 80
_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "TRUE", "True"), True)
_BOOLEANS |= dict.fromkeys(("0", "f", "F", "false", "FALSE", "False"), False)
_BARE_OCTAL = re.compile(r"[+-]?0[0-7_]+")


class HelpWanted(Exception):
    """The command line holds -h or -help."""


def parse_bool(text: str) -> bool:
    if text not in _BOOLEANS:
        raise BadInput("write true or false")
    return _BOOLEANS[text]


def parse_int(text: str) -> int:
    try:
        number = int(text, 8 if _BARE_OCTAL.fullmatch(text) else 0)
    except ValueError:
        number = None
    if number is None or not _is_plain(text) or not -(2**63) <= number < 2**63:
        raise BadInput("write a whole number")
    return number


def parse_float(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = None
    if number is None or number != number or not _is_plain(text):
        raise BadInput("write a number")
    return number


def _is_plain(text: str) -> bool:
    """Python's numbers may have blanks around them and digits of any script; Go's may not."""
    return text.isascii() and text == text.strip()


@dataclass(frozen=True, slots=True)
class Flag:
    name: str
    parse: Callable[[str], Any]
    help: str = ""  # a flag without help is accepted, but left out of the usage text
    default: str = ""
    accumulates: bool = False  # its value is a mapping, and repeats add to it


@dataclass(frozen=True, slots=True)
class CommandLine:
    values: dict[str, Any]  # for every flag, given or not
    ignored: list[str]  # everything from the first word that is not a flag


def parse_flags(arguments: Sequence[str], flags: Sequence[Flag]) -> CommandLine:
    by_name = {flag.name: flag for flag in flags}
    values = {flag.name: flag.parse(flag.default) for flag in flags}
    rest = list(reversed(arguments))
    while rest and rest[-1].startswith("-") and rest[-1] != "-":
        word = rest.pop()
        if word == "--":
            break
        name, equals, text = word[1:].removeprefix("-").partition("=")
        if not name or name.startswith("-"):
            raise BadInput(f"bad flag syntax: {shorten(word, _MAX_SHOWN)}")
        if name in ("h", "help"):
            raise HelpWanted
        flag = by_name.get(name)
        if flag is None:
            raise BadInput(f"flag provided but not defined: -{shorten(name, _MAX_SHOWN)}")
        value = _value(flag, text if equals else _separate_value(flag, rest))
        values[name] = values[name] | value if flag.accumulates else value
    return CommandLine(values, rest[::-1])


def _separate_value(flag: Flag, rest: list[str]) -> str:
    if flag.parse is parse_bool:
        return "true"  # a boolean never takes the next word
    if not rest:
        raise BadInput(f"flag needs an argument: -{flag.name}")
    return rest.pop()


def _value(flag: Flag, text: str) -> Any:
    try:
        return flag.parse(text)
    except BadInput as error:
        raise BadInput(f"invalid value {shorten(text, _MAX_SHOWN)!r} for flag -{flag.name}: {error}") from error


def describe_flags(flags: Sequence[Flag]) -> str:
    entries = []
    for flag in (flag for flag in flags if flag.help):
        spelling = f"--{flag.name}" if flag.parse is parse_bool else f"--{flag.name}=VALUE"
        text = flag.help if flag.default in ("", "false") else f"{flag.help} Default: {flag.default}"
        entries.append(f"  {spelling}\n{textwrap.indent(textwrap.fill(text, 92), ' ' * 8)}")
    return "\n".join(entries)
