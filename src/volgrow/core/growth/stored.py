"""A growth record as text. Whoever may edit the volume may edit this, so every field is checked."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Annotated

import msgspec

from volgrow.core.errors import BadInput
from volgrow.core.growth.budget import GrowthRecord, latest_changes
from volgrow.core.sizes import MAX_BYTES

_Bytes = Annotated[int, msgspec.Meta(ge=0, le=MAX_BYTES)]
_Count = Annotated[int, msgspec.Meta(ge=0)]
MAX_INODES = 2**64  # statfs counts them unsigned, and Prometheus rounds the largest up
_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)
_FURTHEST_AHEAD = timedelta(days=2)  # release 0.1.0 stamped a change with its own clock, which may have been wrong


class _StoredRecord(msgspec.Struct, omit_defaults=True):
    changes: list[Annotated[datetime, msgspec.Meta(tz=True)]] = []
    filesystem_bytes: _Bytes | None = None
    used_bytes: _Bytes | None = None
    inodes: _Count | None = None
    capacity_bytes: _Bytes | None = None
    requested_bytes: _Bytes | None = None
    unmeasured: bool = False


def encode_record(record: GrowthRecord) -> str:
    fields = {name: getattr(record, name) for name in _StoredRecord.__struct_fields__}
    fields["changes"] = [change.astimezone(UTC) for change in record.changes]
    return msgspec.json.encode(_StoredRecord(**fields)).decode()


def parse_record(text: str, now: datetime) -> GrowthRecord:
    try:
        stored = msgspec.json.decode(text, type=_StoredRecord)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise _damaged(str(error)) from error
    if not all(_EARLIEST <= change <= now + _FURTHEST_AHEAD for change in stored.changes):
        raise _damaged("a time is out of range")
    if (stored.inodes or 0) > MAX_INODES:
        raise _damaged("the number of inodes is out of range")
    return replace(GrowthRecord(**msgspec.structs.asdict(stored)), changes=latest_changes(*stored.changes))


def _damaged(problem: str) -> BadInput:
    return BadInput(f"not a record that volgrow wrote ({problem}); remove it to start afresh")
