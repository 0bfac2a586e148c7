"""Whether a volume grows now, and to what size."""

import math
from dataclasses import dataclass, replace
from datetime import UTC, timedelta
from enum import StrEnum

from volgrow.autoscale.samples import Doubt, SampleHistory, doubt, inode_counts, may_take_its_word
from volgrow.autoscale.trend import Trend
from volgrow.core.growth.budget import GrowthRecord, next_change, step_lifetime
from volgrow.core.growth.policy import Amount, Policy, Rule
from volgrow.core.sizes import GIB, MIB, format_exact, format_size, round_up
from volgrow.core.view import Fault, Usage, VolumeView
from volgrow.diagnosis.causes.full import is_tight
from volgrow.diagnosis.room import budgets_of, within_ceilings

GROW, NO_POLICY = "grow", "no-policy"  # the verdicts that are no `Hold`
_REACTION = timedelta(minutes=10)  # for a sample to arrive and an expansion to finish, with time to spare
_SHORTEST_LIFETIME = timedelta(minutes=30)
_SAFETY_FACTOR = 1.5
# Providers bill whole GiB. Below this size, that would be a coarser step than the default.
_WHOLE_GIB_FROM = 10 * GIB


class Reason(StrEnum):
    FREE_SPACE = "free-space"
    INODES = "inodes"
    FILL_RATE = "fill-rate"
    OUT_OF_SPACE = "out-of-space"
    MIN_SIZE = "min-size"


class Rest(StrEnum):
    ENOUGH_ROOM = "enough-room"
    MIN_SIZE_MET = "min-size-met"
    UNFINISHED = "unfinished"
    HARMS_OPERATOR = "harms-operator"
    LIMIT_REACHED = "limit-reached"
    BUDGET_SPENT = "budget-spent"


@dataclass(frozen=True, slots=True)
class Grow:
    size_bytes: int
    reason: Reason
    evidence: str


@dataclass(frozen=True, slots=True)
class Hold:
    why: Rest | Doubt
    evidence: str = ""


@dataclass(frozen=True, slots=True)
class _Supply:
    """Bytes or inodes. A filesystem gains both in proportion to its size."""

    total: int
    free: int
    threshold: Amount
    trend: Trend | None

    @property
    def is_low(self) -> bool:
        return self.free < self.threshold.of(self.total)

    def could_run_out(self, within: timedelta) -> bool:
        return self.trend is not None and self.free < self.trend.repeated_rise(within.total_seconds()) * _SAFETY_FACTOR

    def missing_share(self, horizon: timedelta) -> float:
        """By what share the total must rise to stay above the threshold for the horizon."""
        seconds = horizon.total_seconds()
        rise = max(self.trend.repeated_rise(seconds), self.trend.steady_rise(seconds)) if self.trend else 0
        missing = rise * _SAFETY_FACTOR + self.threshold.of(self.total) - self.free
        # A threshold in percent takes its share of what is added.
        return missing / (1 - min(self.threshold.percent, 90) / 100) / self.total


def _supplies(
    policy: Policy, usage: Usage, history: SampleHistory, record: GrowthRecord
) -> tuple[_Supply, _Supply | None]:
    space = _Supply(usage.filesystem_bytes, usage.available_bytes, policy.threshold, history.space)
    counts = inode_counts(usage, record)
    return space, _Supply(*counts, policy.inodes_threshold, history.inodes) if counts else None


def _need(space: _Supply, inodes: _Supply | None, lead: timedelta | None) -> tuple[Reason, str] | None:
    if space.is_low:
        return Reason.FREE_SPACE, f"only {format_size(space.free)} of {format_size(space.total)} is free"
    if inodes and inodes.is_low:
        return Reason.INODES, f"only {inodes.free} of {inodes.total} inodes are free"
    if lead is None:
        return None
    soon = f"at the recent rate within {math.ceil(lead.total_seconds() / 60)} min"
    if space.could_run_out(lead):
        return Reason.FILL_RATE, f"the {format_size(space.free)} that is free could fill {soon}"
    if inodes and inodes.threshold.percent and inodes.could_run_out(lead):
        return Reason.INODES, f"the {inodes.free} free inodes could run out {soon}"
    return None


def _few_inodes(policy: Policy, usage: Usage) -> tuple[Reason, str] | None:
    """For a platform that gives the share of inodes in use, and no counts."""
    used_percent = usage.inodes_used_percent
    if used_percent is None or 100 - min(used_percent, 100) >= policy.inodes_threshold.percent:
        return None
    return Reason.INODES, f"{used_percent:.0f}% of its inodes are in use"


def _predicted_size(policy: Policy, capacity_bytes: int, missing_bytes: float) -> int:
    # An estimate can be wild, and growth cannot be undone. Without a budget, another step can soon follow.
    boldest_bytes = capacity_bytes * (9 if policy.budgets else 1)
    step_bytes = max(min(math.ceil(missing_bytes), boldest_bytes), policy.min_step.of(capacity_bytes), 1)
    size_bytes = round_up(capacity_bytes + step_bytes, GIB if capacity_bytes >= _WHOLE_GIB_FROM else MIB)
    if policy.max_step is None:
        return size_bytes
    largest_bytes = capacity_bytes + policy.max_step.of(capacity_bytes)
    whole_mib_bytes = largest_bytes // MIB * MIB
    return min(size_bytes, whole_mib_bytes if whole_mib_bytes > capacity_bytes else largest_bytes)


def _step_size(
    policy: Policy, view: VolumeView, record: GrowthRecord, lead: timedelta, space: _Supply, inodes: _Supply | None
) -> int:
    capacity_bytes = view.capacity_bytes or 0
    if policy.rule is Rule.PVC_AUTORESIZER:
        return round_up(capacity_bytes + policy.min_step.of(capacity_bytes), GIB)
    horizon = max(step_lifetime(policy.budgets, record.changes, view.now), _SHORTEST_LIFETIME) + lead
    # A shared filesystem can be far larger than the claim on it.
    missing_bytes = space.missing_share(horizon) * max(capacity_bytes, space.total)
    if inodes and inodes.threshold.percent:
        missing_bytes = max(missing_bytes, inodes.missing_share(horizon) * capacity_bytes)
    return _predicted_size(policy, capacity_bytes, missing_bytes)


def _by_usage(
    policy: Policy,
    view: VolumeView,
    history: SampleHistory,
    record: GrowthRecord,
    lead: timedelta,
    out_of_space: Fault | None,
) -> Grow | Hold:
    """What the volume wants, before its limit and its budget have their say."""
    found = doubt(view, history, record)
    if found is None and view.usage:
        space, inodes = _supplies(policy, view.usage, history, record)
        need = _need(space, inodes, lead if policy.rule is Rule.PREDICTIVE else None) or _few_inodes(policy, view.usage)
        if need is None and out_of_space and is_tight(view.usage):
            need = Reason.OUT_OF_SPACE, out_of_space.message
        return Grow(_step_size(policy, view, record, lead, space, inodes), *need) if need else Hold(Rest.ENOUGH_ROOM)
    if out_of_space is None or found not in (Doubt.MISSING, Doubt.STALE):
        return Hold(found or Doubt.MISSING)
    if not may_take_its_word(view, history, record, out_of_space.at):
        return Hold(found, f"{out_of_space.message}, but it has grown for that, and nothing was measured since")
    full = _Supply(view.capacity_bytes or 0, 0, policy.threshold, None)
    return Grow(_step_size(policy, view, record, lead, full, None), Reason.OUT_OF_SPACE, out_of_space.message)


def _with_min_size(policy: Policy, capacity_bytes: int, wish: Grow | Hold) -> Grow | Hold:
    if capacity_bytes >= policy.min_size_bytes or (isinstance(wish, Grow) and wish.size_bytes > policy.min_size_bytes):
        return wish
    return Grow(policy.min_size_bytes, Reason.MIN_SIZE, f"its min-size is {format_exact(policy.min_size_bytes)}")


def decide(
    policy: Policy,
    view: VolumeView,
    history: SampleHistory,
    record: GrowthRecord,
    interval: timedelta,
    out_of_space: Fault | None = None,
    harm: str | None = None,
) -> Grow | Hold:
    """`history` has already observed this view. `interval` is the time until the next decision."""
    capacity_bytes = view.capacity_bytes
    if not capacity_bytes or not view.is_settled:
        return Hold(Rest.UNFINISHED)
    if (budgets := budgets_of(policy, view)) != policy.budgets:
        policy = replace(policy, budgets=budgets)
    wish: Grow | Hold = Hold(Rest.MIN_SIZE_MET)
    if policy.follows_usage and not view.is_block:
        wish = _by_usage(policy, view, history, record, _REACTION + interval, out_of_space)
    wish = _with_min_size(policy, capacity_bytes, wish)
    if isinstance(wish, Hold):
        return wish
    if harm:
        return Hold(Rest.HARMS_OPERATOR, f"{wish.evidence}, but it {harm.rstrip('.')}")
    if capacity_bytes >= policy.limit_bytes:
        return Hold(Rest.LIMIT_REACHED, f"{wish.evidence}, and the limit is {format_size(policy.limit_bytes)}")
    if (allowed_at := next_change(policy.budgets, record.changes, view.now)) > view.now:
        until = f"{allowed_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
        return Hold(Rest.BUDGET_SPENT, f"{wish.evidence}, and the budget allows no change until {until}")
    if wish.size_bytes <= capacity_bytes:  # pvc-autoresizer accepts an increase of 0%
        return Hold(Rest.LIMIT_REACHED, f"{wish.evidence}, and the step is zero")
    return replace(wish, size_bytes=within_ceilings(view, min(wish.size_bytes, policy.limit_bytes)))
