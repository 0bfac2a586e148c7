"""What a run stores in the cluster, so that another can finish it from any machine.

Both records are ConfigMaps in the set's namespace. They change only by writes that carry the version read.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec

from volgrow.core.errors import BadInput, Refused
from volgrow.core.sizes import SizeRequest, parse_quantity
from volgrow.core.text import one_line
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import FullObject, Part
from volgrow.kube.resources import CONFIG_MAPS, Json
from volgrow.platforms.kubernetes.statefulset.definition import WHOLE_SETS, Definition, Sizes

RECORD_LABEL = "volgrow.io/record"
SAVED_COPY = "saved-statefulset"
_SAVED_PREFIX = "volgrow-saved-"
_PINNED_SIZE = "pinned-size"
MANIFEST_KEY = "statefulset.json"
_BEFORE_KEY = "before.json"


class RecordConfigMap(FullObject, frozen=True):
    data: dict[str, str] = msgspec.field(default_factory=dict)


RECORDS = CONFIG_MAPS.read_as(RecordConfigMap)


def saved_copy_name(set_name: str) -> str:
    return f"{_SAVED_PREFIX}{set_name}"


def saved_set_name(record: RecordConfigMap) -> str | None:
    """None for a ConfigMap that no run would read, such as a user's backup of a saved copy."""
    name = record.metadata.name
    return name.removeprefix(_SAVED_PREFIX) if name.startswith(_SAVED_PREFIX) else None


def _body(name: str, kind: str, data: dict[str, str], replaces: RecordConfigMap | None) -> Json:
    labels = {"app.kubernetes.io/managed-by": "volgrow", RECORD_LABEL: kind}
    version = {"resourceVersion": replaces.metadata.resource_version} if replaces else {}
    return {"metadata": {"name": name, "labels": labels} | version, "data": data}


async def _find(client: ApiClient, name: str, namespace: str, kind: str) -> RecordConfigMap | None:
    record = await client.find(RECORDS, name, namespace)
    if record and record.metadata.labels.get(RECORD_LABEL) != kind:
        raise Refused(f"the ConfigMap {record.key} is not volgrow's, which needs that name; rename it")
    return record


async def store(client: ApiClient, namespace: str, body: Json, *, dry_run: bool = False) -> None:
    if "resourceVersion" in body["metadata"]:
        await client.update(RECORDS, body["metadata"]["name"], namespace, body, dry_run=dry_run)
    else:
        await client.create(RECORDS, body, namespace, dry_run=dry_run)


async def remove(client: ApiClient, record: RecordConfigMap) -> None:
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
    manifest: Definition
    before: Before


def saved_copy_body(manifest: Definition, before: Before, replaces: SavedCopy | None) -> Json:
    data = {MANIFEST_KEY: msgspec.json.encode(manifest.fields), _BEFORE_KEY: msgspec.json.encode(before)}
    name, texts = saved_copy_name(manifest.metadata.name), {key: value.decode() for key, value in data.items()}
    return _body(name, SAVED_COPY, texts, replaces.record if replaces else None)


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
        manifest = Definition(msgspec.json.decode(text, type=Json))
        templates = manifest.parsed.spec.volume_claim_templates
        sizes = [parse_quantity(template.spec.resources.requests.storage or "") for template in templates]
    if not sizes:
        raise DamagedCopy(record, f"{MANIFEST_KEY} has no claim template")
    if (manifest.metadata.namespace, manifest.metadata.name) != (record.metadata.namespace, saved_set_name(record)):
        raise DamagedCopy(record, f"{MANIFEST_KEY} describes {manifest.parsed.key or 'no set'}")
    with _reading(record, _BEFORE_KEY) as text:
        return SavedCopy(record, manifest, msgspec.json.decode(text, type=Before))


async def find_saved_copy(client: ApiClient, set_name: str, namespace: str) -> SavedCopy | None:
    record = await _find(client, saved_copy_name(set_name), namespace, SAVED_COPY)
    return read_saved_copy(record) if record else None


@dataclass(frozen=True, slots=True)
class Found:
    """A set and its saved copy at one moment. At least one exists."""

    live: Definition | None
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
    def definition(self) -> Definition:
        if self.saved and self.is_between_sets:
            return self.saved.manifest
        assert self.live is not None
        return self.live

    def wanted(self, sizes: Sizes) -> Sizes:
        """Those sizes, and any that another run was about to give this same set."""
        is_pending = self.saved and self.live and self.saved.before.uid == self.live.metadata.uid
        pending = self.saved.manifest.sizes if self.saved and is_pending else {}
        return {name: max(sizes.get(name, 0), pending.get(name, 0)) for name in {*sizes, *pending}}


async def find_set(client: ApiClient, name: str, namespace: str) -> Found | None:
    """The copy is read before and after the set, so that another run's steps cannot fall between the two."""
    saved = await find_saved_copy(client, name, namespace)
    while True:
        fields = await client.find(WHOLE_SETS, name, namespace)
        earlier, saved = saved, await find_saved_copy(client, name, namespace)
        if saved == earlier:
            return Found(Definition(fields) if fields else None, saved) if fields or saved else None


@dataclass(frozen=True, slots=True)
class Pin:
    """What a relative size came to when it was first asked. Without it, `+25%` would compound on a rerun."""

    client: ApiClient
    definition: Definition
    template: str
    request: SizeRequest

    @property
    def _name(self) -> str:
        return f"volgrow-size-{self.template}.{self.definition.metadata.name}"

    @property
    def _asked(self) -> str:
        return f"{self.request.share} x size + {self.request.fixed_bytes}"

    async def _find(self) -> RecordConfigMap | None:
        return await _find(self.client, self._name, self.definition.metadata.namespace, _PINNED_SIZE)

    async def read(self) -> int | None:
        record = await self._find()
        data = record.data if record else {}
        return int(data["bytes"]) if data.get("asked") == self._asked and data.get("bytes", "").isdecimal() else None

    async def write(self, size_bytes: int) -> None:
        data, owner = {"asked": self._asked, "bytes": str(size_bytes)}, self.definition.metadata
        record = await self._find()
        if record and record.data == data:
            return
        body = _body(self._name, _PINNED_SIZE, data, record)
        try:
            await store(self.client, owner.namespace, body)
        except ApiError as error:
            if not error.is_race:
                raise
            if await self.read() != size_bytes:
                raise Refused(f"{self.definition.target}: another run is asking for a different size") from error

    async def clear(self) -> None:
        try:
            record = await self._find()
        except ApiError as error:
            if error.missing_permission:  # --claims-only with a fixed size needs no access to ConfigMaps
                return
            raise
        if record:
            await remove(self.client, record)
