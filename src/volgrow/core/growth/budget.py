"""How often a provider lets a volume change, and the record of the changes that were spent."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from volgrow.core.durations import parse_duration
from volgrow.core.errors import BadInput
from volgrow.core.text import quoted

MAX_CHANGES = 24  # the record keeps this many, so no budget can count further
_MAX_WINDOW = timedelta(days=366)
_BUDGET = re.compile(r"([0-9]{1,6}) */ *(\S{1,32})")


@dataclass(frozen=True, slots=True)
class Budget:
    """At most `count` changes in any rolling `window`."""

    count: int
    window: timedelta


def parse_budgets(text: str) -> frozenset[Budget]:
    """Read "1/6h", or several that must all hold: "4/24h, 1/1h"."""
    budgets = set()
    for part in text.split(","):
        found = _BUDGET.fullmatch(part.strip())
        if not found:
            raise BadInput(f"{quoted(text)} is not a budget; write changes per period, such as 1/6h or 4/24h")
        count, seconds = int(found[1]), parse_duration(found[2])
        if not (1 <= count <= MAX_CHANGES and 0 < seconds <= _MAX_WINDOW.total_seconds()):
            raise BadInput(f"{found[0]!r} is out of range; allow 1 to {MAX_CHANGES} changes in at most a year")
        budgets.add(Budget(count, timedelta(seconds=seconds)))
    return frozenset(budgets)


def next_change(budgets: Iterable[Budget], changes: Sequence[datetime], now: datetime) -> datetime:
    """The first moment, from `now` on, at which every budget allows a change. `changes` is in order of time."""
    return max([now, *(changes[-budget.count] + budget.window for budget in budgets if len(changes) >= budget.count)])


def step_lifetime(budgets: frozenset[Budget], changes: Sequence[datetime], now: datetime) -> timedelta:
    """How long a step taken now must last: until the next is allowed, and for its fair share of each window."""
    wait = next_change(budgets, [*changes, now], now) - now
    return max([wait, *(budget.window / budget.count for budget in budgets)])


@dataclass(frozen=True, slots=True)
class GrowthRecord:
    """What must survive a restart. The figures are those of the sample that led to the last growth."""

    changes: tuple[datetime, ...] = ()
    filesystem_bytes: int | None = None
    used_bytes: int | None = None
    inodes: int | None = None
    capacity_bytes: int | None = None  # before that growth
    requested_bytes: int | None = None
    unmeasured: bool = False  # it was made on a workload's word, with no sample to confirm it
    keeps_sample: bool = True  # False where the platform stores only the times


def latest_changes(*changes: datetime) -> tuple[datetime, ...]:
    return tuple(sorted(set(changes))[-MAX_CHANGES:])


@dataclass(frozen=True, slots=True)
class Ledger:
    """A process's own count of a claim's changes, since whoever can edit the claim can edit its record."""

    changes: tuple[datetime, ...] = ()
    requested_bytes: int = 0  # the largest seen

    def after(self, record: GrowthRecord, requested_bytes: int, now: datetime) -> "Ledger":
        """Take in the stored record, and count a resize by someone else: the provider does."""
        # Times to come are left out, or a list of them could push out the real ones and then be erased.
        news = [change for change in record.changes if change <= now and change not in self.changes]
        if 0 < self.requested_bytes < requested_bytes and set(record.changes) <= set(self.changes):
            # Never at the time of another, with which it would merge.
            news = [max([now.replace(microsecond=0), *(last + timedelta(seconds=1) for last in self.changes[-1:])])]
        return Ledger(latest_changes(*self.changes, *news), max(self.requested_bytes, requested_bytes))


def unrecorded(budgets: frozenset[Budget], known: GrowthRecord, stored: GrowthRecord, now: datetime) -> bool:
    """Whether the stored record lacks a change that still counts."""
    longest = max(budget.window for budget in budgets)
    return any(now - change < longest for change in set(known.changes) - set(stored.changes))
