"""Claims' views from the output of kubectl, for diagnosing a cluster that we cannot reach."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from volgrow.core.errors import BadInput, NotFound
from volgrow.core.sizes import MIB
from volgrow.core.targets import Scope, Target
from volgrow.core.text import decode_text, shorten
from volgrow.core.view import VolumeView
from volgrow.diagnosis.situation import Stage
from volgrow.kube.objects import Object
from volgrow.platforms.kubernetes.dumps.syntax import read_documents
from volgrow.platforms.kubernetes.pvc import objects
from volgrow.platforms.kubernetes.pvc.objects import DetailedPvc, parse_time
from volgrow.platforms.kubernetes.pvc.surroundings import Key, Surroundings
from volgrow.platforms.kubernetes.pvc.views import pvc_key, pvc_view
from volgrow.platforms.kubernetes.situation import PvcSituation

MAX_DUMP_BYTES = 256 * MIB
COMMAND = "kubectl get pvc,pv,storageclass,pod,event,csinode -o yaml"

_SHAPES: dict[str, type[Object]] = {resource.kind: resource.decoded_as for resource in objects.ALL}
_MISSED = {"Pod": "pods, which the dump does not hold", "Event": "events, which the dump does not hold"}
_UNKNOWN_WAIT = (
    "when the dump was made. No resizer has marked the request; if it was minutes old by then, the cause is no-resizer"
)
# Only fields that record the past: a deletion time or an expiry would age everything.
_TIMES = re.compile(
    r"\b(?:(?:creation|first|last|deprecatedLast)Timestamp|(?:event|renew|start|last[A-Za-z]{1,20})Time|time|startedAt)"
    r"""["']? ?:\s*["']?(\d{4}-\d\d-\d\d[T ][0-9:.]{8,18}(?:Z|[+-]\d\d:\d\d)?)"""
)


def read_dumps(paths: Sequence[str]) -> list[VolumeView]:
    """`-` is standard input. The limit of size is for all of them together."""
    dump, room = Dump(), MAX_DUMP_BYTES
    for path in paths:
        source = "standard input" if path == "-" else path
        data = _read(path, source, room)
        room -= len(data)
        dump.add(data, source)
    return dump.views()


def _read(path: str, source: str, room: int) -> bytes:
    try:
        if path == "-":
            if sys.stdin is None:
                raise BadInput("standard input is closed")
            return _read_at_most(sys.stdin.buffer, source, room)
        with Path(path).open("rb") as file:
            return _read_at_most(file, source, room)
    except OSError as error:
        raise BadInput(f"cannot read {source}: {error.strerror}") from error


def _read_at_most(file: BinaryIO, source: str, room: int) -> bytes:
    if os.fstat(file.fileno()).st_size <= room and len(data := file.read(room + 1)) <= room:
        return data
    raise BadInput(f"{source} takes the input over {MAX_DUMP_BYTES // MIB}MiB; dump one namespace at a time")


class Dump:
    """The objects of one or more files. Where an object occurs twice, the later copy counts."""

    def __init__(self) -> None:
        self._claims: dict[Key, DetailedPvc] = {}
        self._around = Surroundings(from_dump=True)
        self._kinds: set[str] = set()
        self._newest: datetime | None = None

    def add(self, data: bytes, source: str) -> None:
        text = decode_text(data, source)
        for document in read_documents(text, source):
            for kind, item in _items(document, source):
                self._add_object(kind, item, source)
        times = [self._newest, *map(parse_time, set(_TIMES.findall(text)))]
        self._newest = max(filter(None, times), default=None)

    def views(self) -> list[VolumeView]:
        if not self._claims:
            raise BadInput(f"the input holds no PersistentVolumeClaim; make it with: {COMMAND}")
        # People paste single volumes and classes, so only for pods does one suggest that the rest are there.
        self._around.complete = self._kinds & {"Pod"}
        self._around.unseen = {kind: phrase for kind, phrase in _MISSED.items() if kind not in self._kinds}
        return [self._view(claim) for _, claim in sorted(self._claims.items())]

    def _view(self, claim: DetailedPvc) -> VolumeView:
        try:
            view = pvc_view(claim, self._newest or datetime.now(UTC), self._around)
        except BadInput as error:
            raise BadInput(f"the claim {shorten(claim.key, 320)}, or its volume: {error}") from error
        # Where nobody acts, the request stays the newest thing in the dump for ever.
        situation = PvcSituation(view)
        is_untouched = situation.stage is Stage.REQUESTED and situation.request_is_new
        return replace(view, unseen=(*view.unseen, _UNKNOWN_WAIT)) if is_untouched else view

    def _add_object(self, kind: str, item: dict[str, Any], source: str) -> None:
        if kind not in _SHAPES:
            return
        try:
            found = msgspec.convert(item, _SHAPES[kind], strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise BadInput(f"{source}: a {kind} is not as Kubernetes writes it: {shorten(str(error), 200)}") from error
        self._kinds.add(kind)
        if not isinstance(found, DetailedPvc):
            self._around.add(found)
        elif not found.metadata.name:
            raise BadInput(f"{source}: a {kind} has no metadata.name")
        else:
            self._claims[pvc_key(found)] = found


def _items(document: Any, source: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object and its kind. The items of a list straight from the API have theirs in the list's."""
    waiting = [(document, "")]
    while waiting:
        value, implied_kind = waiting.pop()
        if isinstance(value, list):
            waiting += [(item, implied_kind) for item in reversed(value)]
        elif isinstance(value, dict):
            kind = value.get("kind", implied_kind)
            kind = kind if isinstance(kind, str) else ""
            if isinstance(value.get("items"), list):
                waiting.append((value["items"], kind.removesuffix("List")))
            elif kind:
                yield kind, value
            elif "metadata" in value:
                raise BadInput(
                    f"{source}: an object has no kind, so the text may be cut short; make it with: {COMMAND}"
                )
        elif value is not None:
            raise BadInput(f"{source} holds text that is not a Kubernetes object; make it with: {COMMAND}")


def views_in_scope(paths: Sequence[str], target: Target, scope: Scope) -> list[VolumeView]:
    """The PVCs in those files, or in that namespace of them, or the one that the target names."""
    if scope.selector is not None or scope.kubeconfig or scope.context:
        raise BadInput("-l, --kubeconfig and --context are for a live cluster, and -f reads none")
    namespace = None if scope.all_namespaces else scope.namespace
    views = [
        view for view in read_dumps(paths) if target.name in (None, view.name) and namespace in (None, view.namespace)
    ]
    if not views:
        raise NotFound(f"the input holds no {target}" + (f" in namespace {namespace}" if namespace else ""))
    return views
