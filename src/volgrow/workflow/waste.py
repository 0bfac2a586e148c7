"""What `waste` is asked, and what it finds."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from volgrow.core.errors import BadInput
from volgrow.workflow.platform import PlatformOptions

HISTORY_DAYS = 14
_MOST_DAYS = 400
_HIGHEST_PRICE = 1e9  # in any currency


class WasteKind(StrEnum):
    OVERSIZED = "oversized"
    UNUSED = "unused"
    LEFT_OVER = "left-over"


@dataclass(frozen=True, slots=True, kw_only=True)
class WasteOptions:
    price: float | None = None  # of a GiB for a month
    image: str | None = None  # for the `migrate` commands
    history_days: int = HISTORY_DAYS
    platform: PlatformOptions = field(default_factory=PlatformOptions)

    def __post_init__(self) -> None:
        if self.price is not None and (math.isnan(self.price) or not 0 <= self.price <= _HIGHEST_PRICE):
            raise BadInput(f"--price is {self.price}; give what a GiB costs for a month, such as 0.08")
        if not 1 <= self.history_days <= _MOST_DAYS:
            raise BadInput(f"--history-days is {self.history_days}, but must be from 1 to {_MOST_DAYS}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Waste:
    """The fields of `waste -o json`. A value that is not known is None."""

    target: str
    namespace: str
    kind: WasteKind
    capacity_bytes: int  # for a StatefulSet, of its largest claim
    suggested_bytes: int | None = None
    reclaimable_bytes: int | None  # of all its claims. None for a share whose size limits nothing
    basis: str
    command: str | None = None  # the one that gets it back
    back_command: str | None = None  # puts the claim on a left-over PV again
    claims: tuple[str, ...]  # the names of the PVCs that it is about, or of the one that left the PV
    age_seconds: int | None = None  # since it was left, or last used
    notes: tuple[str, ...] = ()
    monthly_cost: float | None = None


@dataclass(frozen=True, slots=True)
class WasteSurvey:
    rows: list[Waste]
    unseen: tuple[str, ...] = ()  # what could not be read, each as a phrase for the user
