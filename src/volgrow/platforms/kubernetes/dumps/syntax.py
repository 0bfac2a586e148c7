"""The documents in pasted YAML or JSON, as plain values. Every scalar but a JSON boolean stays text.

YAML is built straight from the parser's events. That is several times faster than the library's loader, needs no
recursion, and lets us stop at a limit before the work has been done.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from volgrow.core.errors import BadInput
from volgrow.kube.plain_yaml import FAST_LOADER, describe_syntax_error

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
# What surrounds a paste: Markdown's fences, and the command itself after a prompt.
_COMMAND = r"(?:\S{0,80}[$%>] |PS .{0,200}> )(?:kubectl|oc|k) .*"
_LOGIN_PROMPT = r"\[?[\w.-]{1,40}@[^\n$#]{1,200}[$#](?: .*)?"  # with any command, or none
_WRAPPING = re.compile(rf"^(?:```.*|{_COMMAND}|{_LOGIN_PROMPT})$", re.MULTILINE)
_BETWEEN_JSON = re.compile(r"(?:\s|---|#.*|//.*)*+")
_JSON_START = re.compile(_BETWEEN_JSON.pattern + r'[{\[]\s*["{\]}]')
_NO_KEY = object()
_CHARACTERS_PER_VALUE = 100  # a long text that is aliased costs as much work as many short ones


def read_documents(text: str, source: str) -> Iterator[Any]:
    text = _WRAPPING.sub("---", text.replace("\xa0", " "))  # a web page indents with no-break spaces
    return _json_documents(text, source) if _JSON_START.match(text) else _yaml_documents(text, source)


def _too_deep(source: str) -> BadInput:
    return BadInput(f"{source} is nested more than {MAX_DEPTH} levels deep, which no Kubernetes object is")


def _without_nulls(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in pairs if value is not None}


def _json_documents(text: str, source: str) -> Iterator[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_without_nulls, parse_int=str, parse_float=str, parse_constant=str)
    position = 0
    while (gap := _BETWEEN_JSON.match(text, position)) and gap.end() < len(text):
        try:
            document, position = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            raise BadInput(f"{source}:{error.lineno}:{error.colno}: not valid JSON: {error.msg}") from None
        except RecursionError:
            raise _too_deep(source) from None
        yield document


@dataclass(slots=True)
class _Open:
    """A mapping or a sequence whose end has not been read."""

    value: Any
    anchor: str | None
    values_before: int
    key: Any = _NO_KEY


class _Builder:
    def __init__(self, source: str) -> None:
        self.documents: list[Any] = []
        self._source = source
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Any, int]] = {}  # each value, and how many values it expands to
        self._values = self._aliased_values = 0

    def take(self, event: Any) -> None:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            value = None if event.implicit[0] and event.value in _NULLS else event.value
            extra = len(event.value) // _CHARACTERS_PER_VALUE
            self._values += extra
            if event.anchor:
                self._anchors[event.anchor] = value, 1 + extra
            self._place(value)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(self._open) == MAX_DEPTH:
                raise _too_deep(self._source)
            self._open.append(_Open({} if kind is yaml.MappingStartEvent else [], event.anchor, self._values))
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            ended = self._open.pop()
            if ended.anchor:
                self._anchors[ended.anchor] = ended.value, self._values - ended.values_before + 1
            self._place(ended.value)
        elif kind is yaml.AliasEvent:
            self._place(self._aliased(event))

    def _aliased(self, event: Any) -> Any:
        place = f"{self._source}:{event.start_mark.line + 1}"
        if event.anchor not in self._anchors:
            raise BadInput(f"{place}: the alias *{event.anchor[:40]} refers to nothing that is complete before it")
        value, count = self._anchors[event.anchor]
        self._values += count
        self._aliased_values += count
        if self._aliased_values > MAX_ALIASED_VALUES:
            raise BadInput(f"{place}: its aliases expand to over {MAX_ALIASED_VALUES:,} values; kubectl writes none")
        return value

    def _place(self, value: Any) -> None:
        self._values += 1
        if not self._open:
            self.documents.append(value)
            return
        parent = self._open[-1]
        if type(parent.value) is list:
            parent.value.append(value)
        elif parent.key is _NO_KEY:
            parent.key = value if type(value) is str else ""
            if len(self._open) == 1 and parent.key in ("apiVersion", "kind") and parent.key in parent.value:
                # The output of two commands, run together with no "---". Keeping the last would lose the first.
                self.documents.append(parent.value)
                parent.value = {}
        else:
            key, parent.key = parent.key, _NO_KEY
            if key == "<<":
                _merge(parent.value, value)
            elif value is not None:
                parent.value[key] = value


def _merge(mapping: dict[str, Any], defaults: Any) -> None:
    for each in defaults if isinstance(defaults, list) else [defaults]:
        for key, value in each.items() if isinstance(each, dict) else ():
            mapping.setdefault(key, value)


def _yaml_documents(text: str, source: str) -> Iterator[Any]:
    builder = _Builder(source)
    try:
        for event in yaml.parse(text, FAST_LOADER):
            builder.take(event)
            while builder.documents:
                yield builder.documents.pop(0)
    except yaml.MarkedYAMLError as error:
        raise BadInput(f"{describe_syntax_error(error, source)}; use the output of kubectl get -o yaml") from None
    except (yaml.YAMLError, UnicodeError):
        raise BadInput(f"{source}: not valid YAML: it holds a control character, such as a colour code") from None
