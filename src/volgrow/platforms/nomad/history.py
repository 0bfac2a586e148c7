"""What Nomad forgets of a volume, kept in a Nomad variable: our last request, and the autoscaler's record.

Whoever may write the variable can write anything there, so it is checked, and never raises a size that is sent.
"""

import hashlib
import re
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import msgspec

from volgrow.core.errors import BadInput, CannotLook, Refused
from volgrow.core.growth.budget import GrowthRecord
from volgrow.core.growth.stored import encode_record, parse_record
from volgrow.core.sizes import MAX_BYTES
from volgrow.core.text import one_line
from volgrow.platforms.nomad.client import NomadClient
from volgrow.platforms.nomad.facts import LastRequest
from volgrow.platforms.nomad.records import NomadVolume, Variable

_FOLDER = "volgrow/volumes/"
_LONGEST_PATH = 128
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_REQUEST, _GROWTH = "last_request", "growth_record"
_CLOCK_SLACK = timedelta(minutes=1)


def variable_path(volume_id: str) -> str:
    """A path allows few characters, so db[0] becomes db~5b0~5d."""
    path = _FOLDER + _UNSAFE.sub(lambda found: "~" + found[0].encode(errors="replace").hex("~"), volume_id)
    if len(path) <= _LONGEST_PATH:
        return path
    return f"{path[:100]}~~{hashlib.sha256(path.encode()).hexdigest()[:24]}"


@dataclass(frozen=True, slots=True)
class VolumeHistory:
    index: int = 0  # of the variable, or 0 if there is none
    request: LastRequest | None = None
    growth: GrowthRecord = field(default_factory=GrowthRecord)
    damage: str | None = None
    hidden: str | None = None  # why the variable could not be read


def _parse_request(text: str, now: datetime) -> LastRequest:
    try:
        request = msgspec.json.decode(text, type=LastRequest)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadInput(f"not a record that volgrow wrote ({error})") from error
    sizes = (request.requested_bytes, request.capacity_bytes, request.volume_bytes, request.filesystem_bytes or 0)
    if not all(0 <= size <= MAX_BYTES for size in sizes) or request.requested_bytes <= request.capacity_bytes:
        raise BadInput("not a record that volgrow wrote (a size is out of range)")
    if request.at.tzinfo is None or request.at.year < 2000 or request.at - now > _CLOCK_SLACK:
        raise BadInput("not a record that volgrow wrote (its time is out of range)")
    return replace(request, error=one_line(request.error))


def parse_history(variable: Variable, volume: NomadVolume, now: datetime) -> VolumeHistory:
    items = variable.items or {}
    try:
        request = _parse_request(items.get(_REQUEST, ""), now)
        growth = parse_record(items.get(_GROWTH, ""), now)
    except BadInput as error:
        return VolumeHistory(variable.modify_index, damage=one_line(f"variable {variable.path} is {error}"))
    if request.create_index != volume.create_index:  # left by an earlier volume with this id
        return VolumeHistory(variable.modify_index)
    return VolumeHistory(variable.modify_index, request, growth)


class Histories:
    def __init__(self, client: NomadClient) -> None:
        self._client = client
        self._variables: dict[tuple[str, str], Variable] = {}

    async def indexes(self, namespace: str) -> dict[tuple[str, str], int] | CannotLook:
        """Those of the variables that exist, which spares a request for each volume."""
        try:
            stubs = await self._client.variable_stubs(namespace, _FOLDER)
        except CannotLook as error:
            return error
        indexes = {(stub.namespace, stub.path): stub.modify_index for stub in stubs}
        self._variables = {key: each for key, each in self._variables.items() if indexes.get(key) == each.modify_index}
        return indexes

    async def read(
        self, volume: NomadVolume, indexes: dict[tuple[str, str], int] | CannotLook | None = None
    ) -> VolumeHistory:
        key = volume.namespace, variable_path(volume.id)
        if isinstance(indexes, CannotLook):
            return VolumeHistory(hidden=str(indexes))
        if indexes is not None and key not in indexes:
            return VolumeHistory()
        try:
            variable = (self._variables.get(key) if indexes else None) or await self._client.variable(*key)
        except CannotLook as error:
            return VolumeHistory(hidden=str(error))
        if variable is None:
            return VolumeHistory()
        self._variables[key] = variable
        return parse_history(variable, volume, self._client.now())

    async def swap(self, volume: NomadVolume, index: int, request: LastRequest, growth: GrowthRecord) -> int | None:
        """The variable's new index, or None if someone has written it since it had `index`."""
        items = {_REQUEST: msgspec.json.encode(request).decode(), _GROWTH: encode_record(growth)}
        variable = Variable(namespace=volume.namespace, path=variable_path(volume.id), modify_index=index, items=items)
        stored = await self._client.swap_variable(variable)
        if stored:
            return stored.modify_index
        present = await self._client.variable(variable.namespace, variable.path)
        if present and present.modify_index == index:  # or the autoscaler would wait in silence for another copy
            raise Refused(f"nomad/{volume.id}: someone holds a lock on variable {variable.path}; have it released")
        return None
