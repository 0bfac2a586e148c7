"""The documents in pasted YAML or JSON, as plain values. Every scalar but a JSON boolean stays text.

YAML is built straight from the parser's events. That is several times faster than the library's loader, needs no
recursion, and lets us stop at a limit before the work has been done.
"""

import codecs
import io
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
_WRAPPING = re.compile(rf"^(?:```.*|{_COMMAND}|{_LOGIN_PROMPT})$".encode(), re.MULTILINE)
_BETWEEN_JSON = re.compile(r"(?:\s|---|#.*|//.*)*+")
_JSON_START = re.compile(_BETWEEN_JSON.pattern.encode() + rb'[{\[]\s*["{\]}]')
_SPACE = re.compile(r"\s*+")
_NO_KEY = object()
_CHARACTERS_PER_VALUE = 100  # a long text that is aliased costs as much work as many short ones


def read_documents(data: bytes, source: str) -> Iterator[Any]:
    """`data` is UTF-8. The items of a list come one by one, before the list itself, so that none outlives its use."""
    data = data.removeprefix(codecs.BOM_UTF8).replace("\xa0".encode(), b" ")  # a web page indents with no-break spaces
    data = _WRAPPING.sub(b"---", data)
    return _JsonWalk(data, source).documents() if _JSON_START.match(data) else _yaml_documents(data, source)


def _can_stand_alone(item: Any, holder: dict[str, Any]) -> bool:
    """The items of a list straight from the API have their kind in the list's, which comes first."""
    if isinstance(item, dict) and isinstance(kind := holder.get("kind"), str) and kind != "List":
        item.setdefault("kind", kind.removesuffix("List"))
    return isinstance(item, dict) and "kind" in item


def _too_deep(source: str) -> BadInput:
    return BadInput(f"{source} is nested more than {MAX_DEPTH} levels deep, which no Kubernetes object is")


def _without_nulls(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in pairs if value is not None}


class _JsonWalk:
    """Steps through the outer list by hand, and leaves each item to the library."""

    def __init__(self, data: bytes, source: str) -> None:
        self._text = data.decode("latin-1")  # one byte to a character, whatever the widest is
        self._source = source
        self._position = 0
        self._decoder = json.JSONDecoder(
            object_pairs_hook=_without_nulls, parse_int=str, parse_float=str, parse_constant=str
        )

    def documents(self) -> Iterator[Any]:
        try:
            while (gap := _BETWEEN_JSON.match(self._text, self._position)) and gap.end() < len(self._text):
                self._position = gap.end()
                yield from self._document()
        except json.JSONDecodeError as error:
            raise BadInput(f"{self._source}:{error.lineno}:{error.colno}: not valid JSON: {error.msg}") from None
        except RecursionError:
            raise _too_deep(self._source) from None

    def _document(self) -> Iterator[Any]:
        if self._takes("["):
            yield from (self._value() for _ in self._until("]"))
            return
        self._expect("{")
        document: dict[str, Any] = {}
        for _ in self._until("}"):
            key = str(self._value())
            self._expect(":")
            if key == "items" and self._takes("["):
                document[key] = []
                for item in (self._value() for _ in self._until("]")):
                    if _can_stand_alone(item, document):
                        yield item
                    else:
                        document[key].append(item)
            elif (value := self._value()) is not None:
                document[key] = value
        yield document

    def _until(self, closing: str) -> Iterator[None]:
        if not self._takes(closing):
            yield
            while not self._takes(closing):
                self._expect(",")
                yield

    def _takes(self, mark: str) -> bool:
        if space := _SPACE.match(self._text, self._position):
            self._position = space.end()
        is_there = self._text.startswith(mark, self._position)
        self._position += len(mark) if is_there else 0
        return is_there

    def _expect(self, mark: str) -> None:
        if not self._takes(mark):
            raise json.JSONDecodeError(f"Expecting {mark!r}", self._text, self._position)

    def _value(self) -> Any:
        self._takes("")
        start = self._position
        value, self._position = self._decoder.raw_decode(self._text, start)
        spelt = self._text[start : self._position]
        return value if spelt.isascii() else self._decoder.decode(spelt.encode("latin-1").decode(errors="replace"))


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
            holder = self._open[0]
            is_an_item = parent is holder or (len(self._open) == 2 and holder.key == "items")
            is_done = (
                is_an_item and not parent.anchor and _can_stand_alone(value, {} if parent is holder else holder.value)
            )
            (self.documents if is_done else parent.value).append(value)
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


def _yaml_documents(data: bytes, source: str) -> Iterator[Any]:
    builder = _Builder(source)
    try:
        for event in yaml.parse(io.BytesIO(data), FAST_LOADER):
            builder.take(event)
            while builder.documents:
                yield builder.documents.pop(0)
    except yaml.MarkedYAMLError as error:
        raise BadInput(f"{describe_syntax_error(error, source)}; use the output of kubectl get -o yaml") from None
    except (yaml.YAMLError, UnicodeError):
        raise BadInput(f"{source}: not valid YAML: it holds a control character, or is not UTF-8") from None
