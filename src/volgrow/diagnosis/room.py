"""The size to offer for a volume that is out of room: enough to last, and no more than would be granted."""

from collections.abc import Callable
from datetime import timedelta

from volgrow.core.growth.budget import Budget
from volgrow.core.growth.policy import Policy
from volgrow.core.sizes import GIB, MAX_BYTES, MIB, format_size, round_up
from volgrow.core.view import Ceiling, VolumeView
from volgrow.diagnosis.drivers import ChangeBudget, DriverFacts, driver_facts


def _facts(view: VolumeView) -> DriverFacts | None:
    return driver_facts(view.driver) or driver_facts(view.csi_name)


def provider_budget(view: VolumeView) -> ChangeBudget | None:
    facts = _facts(view)
    return facts.budget_by_type.get(view.disk_type or "", facts.budget) if facts else None


def budgets_of(policy: Policy, view: VolumeView) -> frozenset[Budget]:
    """The provider's own, unless another is given."""
    known = None if policy.budgets else provider_budget(view)
    return frozenset([Budget(known.changes, timedelta(hours=known.hours))]) if known else policy.budgets


def lowest_ceiling(view: VolumeView) -> Ceiling:
    """In whole MiB."""
    ceilings = [Ceiling(view.limit_bytes or MAX_BYTES, "its limit"), *view.ceilings]
    if (facts := _facts(view)) and facts.max_bytes:
        ceilings.append(Ceiling(facts.max_bytes, facts.title))
    lowest = min(ceilings, key=lambda each: each.size_bytes)
    return Ceiling(lowest.size_bytes // MIB * MIB, lowest.source)


def within_ceilings(view: VolumeView, wanted_bytes: int) -> int:
    """As much of a step as would be granted. If none would, it is left for the platform to refuse in its own words."""
    most_bytes = lowest_ceiling(view).size_bytes
    return min(wanted_bytes, most_bytes) if most_bytes > (view.capacity_bytes or 0) else wanted_bytes


def describe_more_room(view: VolumeView, resize: Callable[[int], str], watch: str) -> str:
    if not view.is_settled:
        return f"The resize that was asked for gives it room once that has finished:\n  {watch}"
    # A filesystem that is larger than its volume is a share, whose size is no guide.
    present = max(view.capacity_bytes or 0, view.volume_bytes or 0) or (
        view.usage.filesystem_bytes if view.usage else 0
    )
    budget = provider_budget(view)
    wanted = round_up(present * 2 if budget else present * 3 // 2, GIB if present >= 2 * GIB else 64 * MIB)
    if view.usage and view.usage.inodes_free == 0:  # ext4 gains inodes only with a new block group, of 128 MiB
        wanted = max(wanted, round_up(present, 128 * MIB) + 64 * MIB)
    ceiling = lowest_ceiling(view)
    most = ceiling.size_bytes
    if wanted <= most:
        why = f" by enough to last, given {budget}" if budget else ""
        return f"Grow it{why}, which cannot be undone:\n  {resize(wanted)}"
    if most <= present:
        return f"It cannot grow, since {ceiling.source} allows {format_size(most)}. Raise that, or free some space."
    return f"Grow it as far as {ceiling.source} allows, which cannot be undone:\n  {resize(most)}"
