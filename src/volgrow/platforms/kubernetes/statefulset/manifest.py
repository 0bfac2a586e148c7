"""A StatefulSet with every field kept, and the saved copy from which a later run can create it again.

The copy is a ConfigMap in the set's namespace, and changes only by writes that carry the version read.
"""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import msgspec

from volgrow.core.errors import BadInput, Refused
from volgrow.core.sizes import format_request, format_size, parse_quantity
from volgrow.core.text import one_line
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import FullMetadata, Part
from volgrow.kube.resources import STATEFULSETS, Json
from volgrow.platforms.kubernetes.objects.full import accepted_size
from volgrow.platforms.kubernetes.objects.statefulset import StatefulSet
from volgrow.platforms.kubernetes.pvc.records import (
    RECORD_LABEL,
    RECORDS,
    RecordConfigMap,
    record_labels,
)

WHOLE_SETS = STATEFULSETS.read_as(Json)
Sizes = Mapping[str, int]  # bytes, by the claim template's name

_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "ownerReferences")

SAVED_COPY = "saved-statefulset"
_SAVED_PREFIX = "volgrow-saved-"
MANIFEST_KEY = "statefulset.json"
_BEFORE_KEY = "before.json"


@dataclass(frozen=True, slots=True)
class TemplateChange:
    size_bytes: int | None = None
    class_name: str | None = None
    may_shrink: bool = False  # only where the claims have moved to smaller volumes

    def apply(self, spec: Json) -> None:
        present = accepted_size(spec["resources"]["requests"]["storage"])
        if self.size_bytes and (self.size_bytes > present or (self.may_shrink and self.size_bytes < present)):
            spec["resources"]["requests"]["storage"] = format_request(self.size_bytes)
        if self.class_name is not None:
            spec["storageClassName"] = self.class_name

    def __str__(self) -> str:
        size = f"at {format_size(self.size_bytes)}" if self.size_bytes else ""
        return f"{size} in class {self.class_name}".strip() if self.class_name else size


TemplateChanges = Mapping[str, TemplateChange]  # by the claim template's name


@dataclass(frozen=True)
class SetManifest:
    fields: Json

    @cached_property
    def parsed(self) -> StatefulSet:
        return msgspec.convert(self.fields, StatefulSet)

    @property
    def metadata(self) -> FullMetadata:
        return self.parsed.metadata

    @property
    def target(self) -> str:
        return f"sts/{self.metadata.name}"

    @property
    def status(self) -> Json:
        return self.fields.get("status") or {}

    @property
    def is_observed(self) -> bool:
        """The controller has seen this version, so the status describes it."""
        return bool(self.status.get("observedGeneration", 0) >= self.metadata.generation)

    @cached_property
    def sizes(self) -> Sizes:
        return {
            template.metadata.name: accepted_size(template.spec.resources.requests.storage or "0")
            for template in self.parsed.spec.volume_claim_templates
        }

    def covers(self, changes: TemplateChanges) -> bool:
        return changes.keys() <= self.sizes.keys() and self.changed(changes).fields["spec"] == self.fields["spec"]

    def choose_template(self, wanted: str | None) -> str:
        names = list(self.sizes)
        if not names:
            raise Refused(f"{self.target} has no claim template; grow the claims that its pods name, as pvc/NAME")
        if wanted is None and len(names) > 1:
            raise BadInput(f"{self.target} has several claim templates; choose with --template: {', '.join(names)}")
        if wanted is not None and wanted not in names:
            raise BadInput(f"{self.target} has no claim template {wanted!r}; it has: {', '.join(names)}")
        return wanted or names[0]

    def changed(self, changes: TemplateChanges) -> "SetManifest":
        """A manifest that differs only in those templates, and in lacking what the server sets."""
        spec = copy.deepcopy(self.fields["spec"])
        for template in spec.get("volumeClaimTemplates", ()):
            if change := changes.get(template["metadata"].get("name", "")):
                change.apply(template["spec"])
        metadata = {key: value for key, value in self.fields["metadata"].items() if key in _KEPT_METADATA}
        identity = {"apiVersion": STATEFULSETS.api_version, "kind": STATEFULSETS.kind}
        return SetManifest(identity | {"metadata": metadata, "spec": spec})


def saved_copy_name(set_name: str) -> str:
    return f"{_SAVED_PREFIX}{set_name}"


def saved_set_name(record: RecordConfigMap) -> str | None:
    """None for a ConfigMap that no run would read, such as a user's backup of a saved copy."""
    name = record.metadata.name
    return name.removeprefix(_SAVED_PREFIX) if name.startswith(_SAVED_PREFIX) else None


def config_map_body(name: str, kind: str, data: dict[str, str], replaces: RecordConfigMap | None) -> Json:
    version = {"resourceVersion": replaces.metadata.resource_version} if replaces else {}
    return {"metadata": {"name": name, "labels": record_labels(kind)} | version, "data": data}


async def store_config_map(client: ApiClient, namespace: str, body: Json, *, dry_run: bool = False) -> RecordConfigMap:
    if "resourceVersion" in body["metadata"]:
        return await client.update(RECORDS, body["metadata"]["name"], namespace, body, dry_run=dry_run)
    return await client.create(RECORDS, body, namespace, dry_run=dry_run)


async def remove_config_map(client: ApiClient, record: RecordConfigMap) -> None:
    """Unless another run has removed it, or is using it for something newer."""
    metadata = record.metadata
    try:
        await client.delete(
            RECORDS, metadata.name, metadata.namespace, uid=metadata.uid, version=metadata.resource_version
        )
    except ApiError as error:
        if not error.is_race:
            raise


class Before(Part, frozen=True):
    """What the set that is replaced was like, to check its successor against."""

    uid: str
    revision: str
    pods: dict[str, str]  # UIDs by name, as are the claims
    claims: dict[str, str]
    managed_fields: list[Json]


@dataclass(frozen=True, slots=True)
class SavedCopy:
    """The set as it will be created again. Nothing owns this record, since it must outlive the set."""

    record: RecordConfigMap
    manifest: SetManifest
    before: Before


def saved_copy_body(manifest: SetManifest, before: Before, replaces: RecordConfigMap | None) -> Json:
    data = {MANIFEST_KEY: msgspec.json.encode(manifest.fields), _BEFORE_KEY: msgspec.json.encode(before)}
    name, texts = saved_copy_name(manifest.metadata.name), {key: value.decode() for key, value in data.items()}
    return config_map_body(name, SAVED_COPY, texts, replaces)


class DamagedCopy(Refused):
    def __init__(self, record: RecordConfigMap, problem: str) -> None:
        super().__init__(
            f"the ConfigMap {record.key} should hold a saved StatefulSet, but is damaged: {one_line(problem)}",
            cause="saved-copy-damaged",
        )


@contextmanager
def _reading(record: RecordConfigMap, key: str) -> Iterator[str]:
    if key not in record.data:
        raise DamagedCopy(record, f"it has no key {key}")
    try:
        yield record.data[key]
    except (msgspec.DecodeError, RecursionError, BadInput) as error:
        raise DamagedCopy(record, f"{key}: {error}") from error


def read_saved_copy(record: RecordConfigMap) -> SavedCopy:
    with _reading(record, MANIFEST_KEY) as text:
        manifest = SetManifest(msgspec.json.decode(text, type=Json))
        templates = manifest.parsed.spec.volume_claim_templates
        sizes = [parse_quantity(template.spec.resources.requests.storage or "") for template in templates]
    if not sizes or not all(template.metadata.name for template in templates):
        raise DamagedCopy(record, f"{MANIFEST_KEY} lacks a claim template")
    if (manifest.metadata.namespace, manifest.metadata.name) != (record.metadata.namespace, saved_set_name(record)):
        raise DamagedCopy(record, f"{MANIFEST_KEY} describes {manifest.parsed.key or 'no set'}")
    with _reading(record, _BEFORE_KEY) as text:
        # Only the fields that volgrow saves: a finalizer or a status here is someone else's.
        return SavedCopy(record, manifest.changed({}), msgspec.json.decode(text, type=Before))


async def find_saved_copy(client: ApiClient, set_name: str, namespace: str) -> SavedCopy | None:
    """Someone else's ConfigMap of that name is in the way only of a recreation."""
    record = await client.find(RECORDS, saved_copy_name(set_name), namespace)
    return read_saved_copy(record) if record and record.metadata.labels.get(RECORD_LABEL) == SAVED_COPY else None


@dataclass(frozen=True, slots=True)
class Found:
    """A set and its saved copy at one moment. At least one exists."""

    live: SetManifest | None
    saved: SavedCopy | None

    @property
    def is_between_sets(self) -> bool:
        """The old set is gone or going by our doing, and the new one does not exist yet."""
        if self.live is None or self.saved is None:
            return self.live is None
        metadata = self.live.metadata
        is_going = metadata.deletion_timestamp is not None and "foregroundDeletion" not in metadata.finalizers
        return is_going and metadata.uid == self.saved.before.uid

    @property
    def manifest(self) -> SetManifest:
        if self.saved and self.is_between_sets:
            return self.saved.manifest
        assert self.live is not None
        return self.live


async def find_set(client: ApiClient, name: str, namespace: str) -> Found | None:
    """The copy is read before and after the set, so that another run's steps cannot fall between the two."""
    saved = await find_saved_copy(client, name, namespace)
    while True:
        fields = await client.find(WHOLE_SETS, name, namespace)
        earlier, saved = saved, await find_saved_copy(client, name, namespace)
        if saved == earlier:
            return Found(SetManifest(fields) if fields else None, saved) if fields or saved else None
