"""The ConfigMap that records a procedure on one PVC, read as untrusted input: anyone in the namespace may write it."""

import hashlib
import os
import re
import shlex
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from volgrow.core.errors import Refused
from volgrow.core.text import one_line
from volgrow.kube.cache import Lister
from volgrow.kube.client import ApiClient
from volgrow.kube.objects import FullObject
from volgrow.kube.resources import CONFIG_MAPS, Json
from volgrow.platforms.kubernetes.causes.facts import InterruptedProcedure
from volgrow.platforms.kubernetes.objects.full import DetailedMetadata, parse_time
from volgrow.workflow.procedure_kinds import PROCEDURES

Details = TypeVar("Details")

RECORD_LABEL = "volgrow.io/record"
PROCEDURE = "procedure"
LEASE_SECONDS = 15  # a run that has not renewed its record for this long has ended

_PREFIX = "volgrow-procedure-"
_HEADER_KEY, _DETAILS_KEY, _HOLDER_KEY = "procedure.json", "details.json", "holder.json"
_MAX_NAME_LENGTH = 253
_NAME = r"[a-z0-9][-a-z0-9.]{0,252}"
_PLAIN_WORD = re.compile(r"[\w+][\w.:/@%+-]{0,511}", re.ASCII)


class RecordConfigMap(FullObject, frozen=True):
    metadata: DetailedMetadata = msgspec.field(default_factory=DetailedMetadata)
    data: dict[str, str] = msgspec.field(default_factory=dict)


RECORDS = CONFIG_MAPS.read_as(RecordConfigMap)


class RecordHeader(msgspec.Struct, frozen=True):
    kind: Annotated[str, msgspec.Meta(pattern=r"\A[a-z_]{1,30}\Z")]  # a name in the table of procedures
    claim: str
    command: Annotated[tuple[str, ...], msgspec.Meta(min_length=2, max_length=20)]  # ("resize", "sts/db", "2GiB", ...)


class RecordHolder(msgspec.Struct, frozen=True):
    """The run that is working on a procedure."""

    run: str
    host: Annotated[str, msgspec.Meta(max_length=255)]
    process_table: str
    pid: Annotated[int, msgspec.Meta(gt=0, lt=2**31)]
    renewals: int = 0

    @property
    def has_died_here(self) -> bool:
        """Spares a rerun on the same machine from waiting for the lease to run out."""
        if not self.process_table or self.process_table != process_table():
            return False
        try:
            os.kill(self.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False

    def __str__(self) -> str:
        return f"process {self.pid} on {one_line(self.host)}"


@cache
def process_table() -> str:
    """The same for two processes only if a pid means the same to both. Empty where that cannot be told."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        place = f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
        return hashlib.sha256(place.encode()).hexdigest()[:16]
    return ""


class DamagedRecord(Refused):
    def __init__(self, config_map: RecordConfigMap, problem: str) -> None:
        message = f"the ConfigMap {config_map.key} should record a procedure, but is damaged: {one_line(problem)}"
        super().__init__(message, cause="procedure-interrupted")
        self.config_map = config_map


def record_name(claim: str) -> str:
    name = f"{_PREFIX}{claim}"
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    return f"{name[:200].rstrip('.-')}-{hashlib.sha256(claim.encode()).hexdigest()[:16]}"


def claim_named_by(config_map: RecordConfigMap) -> str | None:
    """None for a ConfigMap that no run would read, such as a user's backup of a record."""
    with suppress(DamagedRecord):
        return read_record(config_map).header.claim
    name = config_map.metadata.name
    return name.removeprefix(_PREFIX) if name.startswith(_PREFIX) else None


def record_labels(kind: str) -> dict[str, str]:
    return {"app.kubernetes.io/managed-by": "volgrow", RECORD_LABEL: kind}


def record_body(header: RecordHeader, details: object, holder: RecordHolder | None) -> Json:
    parts = {_HEADER_KEY: header, _DETAILS_KEY: details} | ({_HOLDER_KEY: holder} if holder else {})
    metadata = {"name": record_name(header.claim), "labels": record_labels(PROCEDURE)}
    return {"metadata": metadata, "data": {key: msgspec.json.encode(part).decode() for key, part in parts.items()}}


def _decode(config_map: RecordConfigMap, key: str, as_type: type[Details]) -> Details:
    if key not in config_map.data:
        raise DamagedRecord(config_map, f"it has no key {key}")
    try:
        return msgspec.json.decode(config_map.data[key], type=as_type)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DamagedRecord(config_map, f"{key}: {error}") from error


def holder_of(config_map: RecordConfigMap) -> RecordHolder | None:
    with suppress(DamagedRecord):  # a run that is alive mends it within moments
        return _decode(config_map, _HOLDER_KEY, RecordHolder)
    return None


def is_worked_on(config_map: RecordConfigMap, now: datetime) -> bool:
    """By the server's clock, which stamps each write."""
    holder = holder_of(config_map)
    written = [time for each in config_map.metadata.managed_fields if (time := parse_time(each.time))]
    is_fresh = bool(written) and abs((now - max(written)).total_seconds()) <= LEASE_SECONDS
    return holder is not None and is_fresh and not holder.has_died_here


def volgrow_command(words: Sequence[str], namespace: str, command_flags: Sequence[str]) -> str:
    return shlex.join(["volgrow", *words, "-n", namespace, *command_flags])


@dataclass(frozen=True, slots=True)
class StoredRecord:
    config_map: RecordConfigMap
    header: RecordHeader

    @property
    def namespace(self) -> str:
        return self.config_map.metadata.namespace

    def ways_on(self, command_flags: Sequence[str]) -> str:
        return ways_on(self.header, self.namespace, command_flags)

    def details(self, kind: str, as_type: type[Details], command_flags: Sequence[str] = ()) -> Details:
        """Well-formed, and no more: the caller compares them with the live objects, and shows them in its plan."""
        if kind != self.header.kind:
            message = f"pvc/{self.header.claim} has another procedure, which is unfinished."
            raise Refused(f"{message} {self.ways_on(command_flags)}", cause="procedure-interrupted")
        return _decode(self.config_map, _DETAILS_KEY, as_type)


def ways_on(header: RecordHeader, namespace: str, command_flags: Sequence[str]) -> str:
    resume = volgrow_command(header.command, namespace, command_flags)
    abort = volgrow_command(("abort", f"pvc/{header.claim}"), namespace, command_flags)
    return f"To carry on:\n  {resume}\nTo undo what can be undone, and release the pods:\n  {abort}"


def read_record(config_map: RecordConfigMap) -> StoredRecord:
    header = _decode(config_map, _HEADER_KEY, RecordHeader)
    verb, target, *arguments = header.command
    if not re.fullmatch(_NAME, header.claim) or record_name(header.claim) != config_map.metadata.name:
        raise DamagedRecord(config_map, f"{_HEADER_KEY} describes another claim")
    set_name = target.removeprefix("sts/") if target.startswith("sts/") else None
    is_its_set = set_name and re.fullmatch(_NAME, set_name) and header.claim.rpartition("-")[0].endswith(f"-{set_name}")
    if (kind := PROCEDURES.get(header.kind)) is None or kind.module is None:
        raise DamagedRecord(config_map, f"this version of volgrow has no procedure called {header.kind}")
    is_plain = all(word in kind.flags or _PLAIN_WORD.fullmatch(word) for word in arguments)
    if verb != kind.command or not (is_its_set or target == f"pvc/{header.claim}") or not is_plain:
        raise DamagedRecord(config_map, f"{_HEADER_KEY} has a command that volgrow does not write")
    return StoredRecord(config_map, header)


async def find_labelled(client: ApiClient, name: str, namespace: str, kind: str) -> RecordConfigMap | None:
    config_map = await client.find(RECORDS, name, namespace)
    if config_map and config_map.metadata.labels.get(RECORD_LABEL) != kind:
        raise Refused(f"the ConfigMap {config_map.key} is not volgrow's, which needs that name; rename it")
    return config_map


async def find_record(client: ApiClient, namespace: str, claim: str) -> StoredRecord | None:
    """By name, so it is found while the PVC is absent."""
    config_map = await find_labelled(client, record_name(claim), namespace, PROCEDURE)
    return read_record(config_map) if config_map else None


async def require_record(client: ApiClient, namespace: str, claim: str) -> StoredRecord:
    if (found := await find_record(client, namespace, claim)) is None:
        raise Refused(f"pvc/{claim}: another run has removed its record meanwhile; run the command again")
    return found


async def read_records(
    lister: Lister, namespace: str | None, claim: str | None = None
) -> dict[tuple[str, str], RecordConfigMap]:
    """By the PVC's namespace and name, in one request: that of one PVC, or all."""
    found: list[RecordConfigMap] = []
    if claim is None or namespace is None or lister.is_service:
        await lister.visit(RECORDS, namespace, found.append, labels=f"{RECORD_LABEL}={PROCEDURE}")
    else:
        found = await lister.read(RECORDS, namespace, record_name(claim))
    ours = ((each, claim_named_by(each)) for each in found if each.metadata.labels.get(RECORD_LABEL) == PROCEDURE)
    return {(each.metadata.namespace, name): each for each, name in ours if name and claim in (None, name)}


def interruption(config_map: RecordConfigMap, now: datetime) -> InterruptedProcedure | None:
    if is_worked_on(config_map, now):
        return None
    try:
        command = read_record(config_map).header.command
    except DamagedRecord as error:
        return InterruptedProcedure((str(error),), ())
    where = f"the ConfigMap {config_map.metadata.name}"
    return InterruptedProcedure((f"{where} records `volgrow {' '.join(command)}`, and no run is renewing it",), command)
