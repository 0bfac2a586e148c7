"""What a volume's owner has chosen, whether by annotations or by flags."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile

from volgrow.core.errors import BadInput
from volgrow.core.growth.budget import Budget
from volgrow.core.sizes import MAX_BYTES, parse_percent
from volgrow.core.text import quoted


@dataclass(frozen=True, slots=True)
class Amount:
    """A number of bytes, or a percentage of some whole."""

    fixed: int = 0
    percent: float = 0.0

    def of(self, whole: int) -> int:
        # Floating point, in this order, gives pvc-autoresizer's result to the byte.
        return self.fixed + int(whole * self.percent / 100)


TEN_PERCENT = Amount(percent=10)


class Rule(Enum):
    PREDICTIVE = auto()
    PVC_AUTORESIZER = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    limit_bytes: int
    min_size_bytes: int = 0
    follows_usage: bool = True  # False if it only grows to its min-size
    rule: Rule = Rule.PREDICTIVE
    threshold: Amount = TEN_PERCENT  # grow when less than this is free; a percentage is of the filesystem
    inodes_threshold: Amount = TEN_PERCENT
    min_step: Amount = TEN_PERCENT  # a percentage is of the capacity
    max_step: Amount | None = None  # outranks min_step
    budgets: frozenset[Budget] = frozenset()


@dataclass(frozen=True, slots=True, kw_only=True)
class PolicySettings:
    """What one object, or the command line, says about a policy. None leaves the choice to one further away."""

    enabled: bool | None = None
    limit_bytes: int | None = None
    ceiling_bytes: int | None = None  # lowers a limit, but turns nothing on
    min_size_bytes: int | None = None
    threshold: Amount | None = None
    inodes_threshold: Amount | None = None
    min_step: Amount | None = None
    max_step: Amount | None = None
    budgets: frozenset[Budget] = frozenset()

    @property
    def tunes_growth(self) -> bool:
        return bool(self.threshold or self.inodes_threshold or self.min_step or self.max_step or self.budgets)


def _min_size(nearest_first: Sequence[PolicySettings]) -> int:
    """The largest that is nearer than a switch set to off. Writing one down is itself a wish to grow."""
    switch = next((settings for settings in nearest_first if settings.enabled is not None), None)
    nearer = takewhile(lambda settings: settings is not switch or settings.enabled, nearest_first)
    return max((settings.min_size_bytes or 0 for settings in nearer), default=0)


def combine(*nearest_first: PolicySettings, rule: Rule = Rule.PREDICTIVE) -> Policy | None:
    """The nearest choice wins, but the lowest limit and every budget hold. None if the volume is not to grow."""

    def nearest(choose: Callable[[PolicySettings], Amount | None]) -> Amount | None:
        return next(filter(None, map(choose, nearest_first)), None)

    limits = [settings.limit_bytes for settings in nearest_first if settings.limit_bytes is not None]
    ceilings = [settings.ceiling_bytes for settings in nearest_first if settings.ceiling_bytes is not None]
    is_enabled = next((settings.enabled for settings in nearest_first if settings.enabled is not None), True)
    follows_usage, min_size_bytes = bool(limits) and is_enabled, _min_size(nearest_first)
    if not follows_usage and not min_size_bytes:
        return None
    return Policy(
        limit_bytes=min([MAX_BYTES, *limits, *ceilings]),
        min_size_bytes=min_size_bytes,
        follows_usage=follows_usage,
        rule=rule,
        threshold=nearest(lambda settings: settings.threshold) or TEN_PERCENT,
        inodes_threshold=nearest(lambda settings: settings.inodes_threshold) or TEN_PERCENT,
        min_step=nearest(lambda settings: settings.min_step) or TEN_PERCENT,
        max_step=nearest(lambda settings: settings.max_step),
        # Neither of 1/6h and 3/24h is the stricter, so all are kept.
        budgets=frozenset().union(*(settings.budgets for settings in nearest_first)),
    )


def parse_share(text: str) -> Amount:
    """Read a percentage that must stay free. 0% turns the check off."""
    share = parse_percent(text)
    if share >= 1:
        raise BadInput(f"{quoted(text)} can never be free, so the volume would grow to its limit; use less than 100%")
    return Amount(percent=float(share * 100))


def parse_bytes(text: str, read_size: Callable[[str], int]) -> int:
    size = read_size(text)
    if size < 1024:
        raise BadInput(f"{quoted(text)} means {size} bytes; write a size with its unit, such as 10Gi")
    return size


def parse_threshold(text: str, read_size: Callable[[str], int]) -> Amount:
    return parse_share(text) if text.endswith("%") else Amount(fixed=parse_bytes(text, read_size))


def parse_step(text: str, read_size: Callable[[str], int]) -> Amount:
    if not text.endswith("%"):
        return Amount(fixed=parse_bytes(text, read_size))
    if not (share := parse_percent(text)):
        raise BadInput(f"{quoted(text)} is no growth; use a step above zero")
    return Amount(percent=float(share * 100))
