"""PVCs' views from kubectl's YAML and JSON, and from pasted text, for a cluster that we cannot reach."""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import structs

from volgrow.core.errors import BadInput, NotFound
from volgrow.core.sizes import MIB
from volgrow.core.targets import Scope, Target
from volgrow.core.text import decode_text, shorten
from volgrow.core.view import VolumeView
from volgrow.kube.objects import Object
from volgrow.paste.cleaning import MAX_INPUT_BYTES, cleaned, read_file
from volgrow.paste.documents import separate
from volgrow.paste.messages import Form
from volgrow.platforms.kubernetes.causes.facts import PvcView
from volgrow.platforms.kubernetes.objects.full import ALL, DetailedPvc, parse_time
from volgrow.platforms.kubernetes.objects.minimal import PvcResources
from volgrow.platforms.kubernetes.pasted.kubectl_events import PvcMessage
from volgrow.platforms.kubernetes.pasted.partial_views import told_by, with_doubts
from volgrow.platforms.kubernetes.pasted.scan import Paste, merged_objects, scan, starts_something
from volgrow.platforms.kubernetes.view.build import pvc_key, pvc_view
from volgrow.platforms.kubernetes.view.index import Key, Surroundings

MAX_TEXT_BYTES = 8 * MIB
COMMAND = "kubectl get pvc,pv,storageclass,pod,event,csinode,volumeattachment -o yaml"

_LARGEST_MIXTURE = MIB  # a larger file that opens like a dump is taken for nothing else, and read item by item
_OPENS_LIKE_A_DUMP = re.compile(rb"""^[\s\[{-]{0,200}"?(?:apiVersion|kind|items)"?:""", re.MULTILINE)
_SHAPES: dict[str, type[Object]] = {resource.kind: resource.decoded_as for resource in ALL}
_MISSED = {"Pod": "pods, which the dump does not hold", "Event": "events, which the dump does not hold"}
# Only fields that record the past: a deletion time or an expiry would age everything.
_TIMES = re.compile(
    rb"\b(?:(?:creation|first|last|deprecatedLast)Timestamp|(?:event|renew|start|last[A-Za-z]{1,20})Time|time|startedAt)"
    rb"""["']? ?:\s*["']?(\d{4}-\d\d-\d\d[T ][0-9:.]{8,18}(?:Z|[+-]\d\d:\d\d)?)"""
)


class Dump:
    """Where an object occurs twice, the later copy counts, but never a description over the object itself."""

    def __init__(self) -> None:
        self._claims: dict[Key, DetailedPvc] = {}
        self._around = Surroundings(from_dump=True)
        self._kinds: set[str] = set()
        self._newest: datetime | None = None
        self._texts: list[str] = []
        self._fragments: list[str] = []

    def add(self, data: bytes, source: str) -> None:
        if len(data) > _LARGEST_MIXTURE:
            if b"\0" in data[:4]:
                data = decode_text(data, source).encode()
            if _OPENS_LIKE_A_DUMP.search(data[:2000].removeprefix(codecs.BOM_UTF8)):
                self._add_documents(data, source)
                return
        if len(data) + sum(map(len, self._texts)) > MAX_TEXT_BYTES:
            raise BadInput(f"{source} takes the text over {MAX_TEXT_BYTES // MIB}MiB; give the lines about the volume")
        blocks, fragments, rest = separate(cleaned(decode_text(data, source)), starts_something)
        self._fragments += fragments
        for lines_before, block in blocks:
            try:
                self._add_documents(block.encode(), source)
            except BadInput:
                self._add_documents(b"\n" * lines_before + block.encode(), source)  # for the file's own line numbers
                raise
        self._texts += [rest] if rest.strip("\n -") else []

    def views(self, name: str | None = None, namespace: str | None = None) -> list[VolumeView]:
        """A name and a namespace are for a text that gives none."""
        # People paste single volumes and classes, so only for pods does one suggest that the rest are there.
        self._around.complete = self._kinds & {"Pod", "VolumeAttachment"}
        self._around.unseen = {kind: phrase for kind, phrase in _MISSED.items() if kind not in self._kinds}
        now = self._newest or datetime.now(UTC)
        if self._fragments and not any(claim.status.phase for claim in self._claims.values()):
            self._add_fragment(self._fragments[-1])
        if self._texts or not self._claims:
            views = self._with_text(scan("\n\n".join(self._texts)), now)
        else:
            views = [self._view(claim, now) for _, claim in sorted(self._claims.items())]
        if not views:
            raise BadInput(
                "the input holds no PersistentVolumeClaim, and no event or error about growing a volume; give the "
                f"output of kubectl describe pvc, or of: {COMMAND}"
            )
        return [with_doubts(view, name if len(views) == 1 else None, namespace) for view in views]

    def _add_fragment(self, text: str) -> None:
        """A PVC's spec and status with its head cut off. If that is not YAML either, it has been read as text."""
        from volgrow.platforms.kubernetes.pasted.yaml_json import read_documents

        with suppress(BadInput):
            for item in read_documents(text.encode(), "the text"):
                claim = _decoded("PersistentVolumeClaim", item, "the text")
                if not isinstance(claim, DetailedPvc) or not claim.status.phase:
                    continue
                if not claim.spec.resources.requests.storage:  # the size last tried stands in for the request
                    resources = PvcResources(claim.status.allocated_resources)
                    claim = structs.replace(claim, spec=structs.replace(claim.spec, resources=resources))
                if claim.spec.resources.requests.storage:
                    self._claims[pvc_key(claim)] = claim

    def _view(self, claim: DetailedPvc, now: datetime) -> PvcView:
        try:
            view = pvc_view(claim, now, self._around)
            return view if view.name else view.renamed("")
        except BadInput as error:
            raise BadInput(f"the claim {shorten(claim.key, 320)}, or its volume: {error}") from error

    def _with_text(self, paste: Paste, now: datetime) -> list[PvcView]:
        whole = {key: claim for key, claim in self._claims.items() if claim.status.phase}
        manifests = {claim.metadata.name: claim for claim in self._claims.values() if not claim.status.phase}
        partial = []
        for item in merged_objects(paste, has_claims=bool(self._claims)):
            found = _decoded(item["kind"], item, "the text")
            if isinstance(found, DetailedPvc):
                partial.append(found)
                manifests.pop(found.metadata.name, None)
            elif found.metadata.name not in self._around.volumes:
                self._around.add(found)
        names = {name for _, name in whole}
        shown = [self._view(claim, now) for _, claim in sorted(whole.items())]
        shown += [
            self._partial_view(claim, now)
            for claim in (*partial, *manifests.values())
            if claim.metadata.name not in names
        ]
        if not whole:
            paste.messages += _as_messages(self._around, now)
        return told_by(paste, shown, now)

    def _partial_view(self, claim: DetailedPvc, now: datetime) -> PvcView:
        """A manifest's size may be the old one or the new."""
        pods = self._around.pods_using(pvc_key(claim))
        view = self._view(claim, now) if not pods else pvc_view(claim, now, replace(self._around, complete={"Pod"}))
        has_no_class = bool(claim.status.capacity.storage) and not view.cluster.class_name
        cluster = replace(
            view.cluster,
            is_partial=True,
            phase=claim.status.phase or "Bound",
            binding_problem=None,
            class_exists=False if has_no_class else view.cluster.class_exists,
            lacks_resizer_annotation=view.cluster.lacks_resizer_annotation and bool(claim.metadata.annotations),
        )
        namespace = claim.metadata.namespace or None
        return replace(view, namespace=namespace, requested_bytes=None, faults=(), unseen=(), cluster=cluster)

    def _add_documents(self, data: bytes, source: str) -> None:
        from volgrow.platforms.kubernetes.pasted.yaml_json import read_documents  # a bare error needs no YAML parser

        for document in read_documents(data, source):
            for kind, item in _items(document, source):
                self._add_object(kind, item, source)
        times = {found[1].decode() for found in _TIMES.finditer(data)}
        self._newest = max(filter(None, [self._newest, *map(parse_time, times)]), default=None)

    def _add_object(self, kind: str, item: dict[str, Any], source: str) -> None:
        if kind not in _SHAPES:
            return
        found = _decoded(kind, item, source)
        self._kinds.add(kind)
        if not isinstance(found, DetailedPvc):
            self._around.add(found)
        elif not found.metadata.name:
            raise BadInput(f"{source}: a {kind} has no metadata.name")
        elif found.status.phase or pvc_key(found) not in self._claims:  # a manifest never replaces the live object
            self._claims[pvc_key(found)] = found


def _decoded(kind: str, item: dict[str, Any], source: str) -> Object:
    try:
        return msgspec.convert(item, _SHAPES[kind], strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadInput(f"{source}: a {kind} is not as Kubernetes writes it: {shorten(str(error), 200)}") from error


def _as_messages(around: Surroundings, now: datetime) -> Iterator[PvcMessage]:
    """Events in YAML or JSON that came without their PVC."""
    for events in (*around.events_by_claim.values(), *around.events_by_volume.values()):
        for event in events:
            is_warning = "Failed" in event.reason or event.text.startswith("error")
            message = PvcMessage(
                Form.EVENT, event.text, event.reason, is_warning, namespace=event.metadata.namespace or None
            )
            message.age = now - event.last_at if event.last_at else None
            message.is_about(event.subject.kind, event.subject.name)
            yield message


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
    namespace = None if scope.all_namespaces else scope.namespace
    views = [
        view
        for view in read_dumps(paths, target.name, namespace)
        if target.name in (None, view.name) and namespace in (None, view.namespace)
    ]
    if not views:
        raise NotFound(f"the input holds no {target}" + (f" in namespace {namespace}" if namespace else ""))
    return views


def read_dumps(paths: Sequence[str], name: str | None = None, namespace: str | None = None) -> list[VolumeView]:
    """`-` is standard input. The limit of size is for all of them together."""
    dump, room = Dump(), MAX_INPUT_BYTES
    try:
        for path in paths:
            source = "standard input" if path == "-" else path
            data = read_file(path, source, room)
            room -= len(data)
            dump.add(data, source)
            del data
        return dump.views(name, namespace)
    except MemoryError:
        raise BadInput("there is not enough memory to read the input; dump one namespace at a time") from None
