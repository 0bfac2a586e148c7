"""Putting a claim on another volume, or on its own afresh: what `rebind` and `migrate` take, and what they give."""

from dataclasses import dataclass
from enum import StrEnum

from volgrow.workflow.following import ChangeOptions


@dataclass(frozen=True, slots=True, kw_only=True)
class RebindOptions(ChangeOptions):
    volume: str | None = None
    class_name: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class MigrateOptions(ChangeOptions):
    image: str | None = None
    pod_overrides: str | None = None  # a file
    size_bytes: int | None = None
    class_name: str | None = None
    checksum: bool = True  # the verification reads every file; otherwise it compares all but the contents
    allow_small: bool = False  # see `core.shrinking.why_too_small`
    template: str | None = None
    claims_only: bool = False


class MoveAction(StrEnum):
    REBOUND = "rebound"
    MIGRATED = "migrated"
    UPDATED = "updated"  # a StatefulSet's template
    UNCHANGED = "unchanged"
    WOULD_REBIND = "would-rebind"
    WOULD_MIGRATE = "would-migrate"
    WOULD_UPDATE = "would-update"


@dataclass(frozen=True, slots=True, kw_only=True)
class Move:
    """The fields of `-o json` for `rebind` and `migrate`. A value that is not known is None."""

    target: str
    namespace: str
    action: MoveAction
    volume: str | None = None  # the PV that the claim is on
    storage_class: str | None = None
    requested_bytes: int | None = None
    volume_bytes: int | None = None
    old_volume: str | None = None  # the PV that it left, which is retained
    back_command: str | None = None
    free_command: str | None = None
    downtime_seconds: float | None = None  # from the first eviction until the pods were ready
    copy_seconds: float | None = None  # of the copy that was made while they were stopped
    verify_seconds: float | None = None
    not_copied: tuple[str, ...] = ()  # what the old volume may have, and a migration's copy does not
    waiting_for: str | None = None  # set if the pods were not ready in time
