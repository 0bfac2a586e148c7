"""Replay simulated fill patterns against volgrow's growth policy and against pvc-autoresizer's rule.

    python benchmarks/autoscale_simulation.py [--seed N] [--volumes N] [--days N] [--budget B] [--margin PERCENT]

Every policy meets the same writes, the same late samples and the same provider. Time moves in minutes:

- Volumes start at 20 to 500 GiB, 50 to 85% full. The filesystem is as large as the volume, and no limit is in reach.
- A write that does not fit is lost, and that minute counts as out of space.
- The kubelet takes a sample every one or two minutes. Each policy looks at the latest one every minute.
- The provider holds a request until its budget allows a change. The space is usable two minutes after that.
"""

import argparse
import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from volgrow.autoscale.decision import Grow, decide
from volgrow.autoscale.samples import SampleHistory, observe
from volgrow.core.growth.budget import Budget, GrowthRecord, latest_changes, next_change, parse_budgets
from volgrow.core.growth.policy import TEN_PERCENT, Amount, Policy
from volgrow.core.sizes import GIB, MAX_BYTES, round_up
from volgrow.core.view import Usage
from volgrow.platforms.kubernetes.causes.facts import ClusterFacts, PvcView
from volgrow.platforms.kubernetes.causes.rulebook import RULEBOOK

MINUTE = timedelta(minutes=1)
START = datetime(2030, 1, 1, tzinfo=UTC)
DAY_MINUTES = 1440
RESIZE_MINUTES = 2
BUDGETS = {"none": frozenset(), "1/6h": parse_budgets("1/6h"), "4/24h": parse_budgets("4/24h")}
# pvc-autoresizer's threshold and increase, in percent.
DEFAULTS, GENEROUS = (10, 10), (30, 50)
FIXED_SETTINGS = list(itertools.product((2, 5, 10, 15, 20, 30, 40, 50, 60, 70), (5, 10, 20, 30, 50, 75, 100)))


def log_uniform(chance: random.Random, low: float, high: float) -> float:
    return math.exp(chance.uniform(math.log(low), math.log(high)))


# A pattern yields each minute's change in use, as a share of the volume's first size.
def steady(chance: random.Random) -> Iterator[float]:
    """5% to 200% a day."""
    rate = log_uniform(chance, 0.05, 2) / DAY_MINUTES
    while True:
        yield rate * chance.uniform(0.5, 1.5)


def bursty(chance: random.Random) -> Iterator[float]:
    """2% a day, and about four bursts a day that last 10 to 60 minutes. A volume's usual burst is 2% to 30%."""
    usual = log_uniform(chance, 0.02, 0.3)
    while True:
        yield from itertools.repeat(0.02 / DAY_MINUTES, int(chance.expovariate(4 / DAY_MINUTES)))
        minutes = chance.randint(10, 60)
        yield from itertools.repeat(usual * chance.uniform(0.5, 1.5) / minutes, minutes)


def accelerating(chance: random.Random) -> Iterator[float]:
    """2% to 20% a day at first, doubling every 12 to 36 hours."""
    rate, doubling_minutes = log_uniform(chance, 0.02, 0.2) / DAY_MINUTES, chance.uniform(12, 36) * 60
    for minute in itertools.count():
        yield rate * 2 ** (minute / doubling_minutes) * chance.uniform(0.5, 1.5)


def sawtooth(chance: random.Random) -> Iterator[float]:
    """10% to 80% is written over 2 to 24 hours, and then 70% to 100% of that is deleted."""
    tooth, minutes = log_uniform(chance, 0.1, 0.8), round(log_uniform(chance, 2, 24) * 60)
    while True:
        height = tooth * chance.uniform(0.8, 1.2)
        yield from itertools.repeat(height / minutes, minutes)
        yield -height * chance.uniform(0.7, 1)


PATTERNS = (steady, bursty, accelerating, sawtooth)


@dataclass(frozen=True)
class Workload:
    size_bytes: int
    used_bytes: int
    minutes: list[tuple[int, bool]]  # the bytes written, and whether the kubelet takes a sample


def make_workload(pattern: Callable[[random.Random], Iterator[float]], seed: str, days: int) -> Workload:
    chance = random.Random(f"{pattern.__name__} {seed}")
    size_bytes = round(log_uniform(chance, 20, 500)) * GIB
    used_bytes = int(size_bytes * chance.uniform(0.5, 0.85))
    minutes, sampled = [], False
    for share in itertools.islice(pattern(chance), days * DAY_MINUTES):
        sampled = not sampled or chance.random() < 0.5
        minutes.append((int(share * size_bytes), sampled))
    return Workload(size_bytes, used_bytes, minutes)


Sample = tuple[int, int, int]  # its minute, the filesystem's size and the bytes used
# Given the minute, the request, the capacity and the latest sample, a scaler may return a new request.
Scaler = Callable[[int, int, int, Sample], int | None]


def fixed_rule(threshold_percent: int, increase_percent: int) -> Scaler:
    increase, filesystem_before = Amount(percent=increase_percent), None

    def scale(_minute: int, _requested: int, capacity: int, sample: Sample) -> int | None:
        nonlocal filesystem_before
        _, filesystem, used = sample
        if filesystem == filesystem_before or (filesystem - used) * 100 >= filesystem * threshold_percent:
            return None
        filesystem_before = filesystem
        return round_up(capacity + increase.of(capacity), GIB)

    return scale


def volgrow(budgets: frozenset[Budget], margin: Amount = TEN_PERCENT) -> Scaler:
    """EBS's budget it must know by the driver's name. Any other it is told."""
    driver, told = ("ebs.csi.aws.com", frozenset()) if budgets == BUDGETS["4/24h"] else (None, budgets)
    policy = Policy(limit_bytes=MAX_BYTES, budgets=told, threshold=margin, min_step=margin)
    history, record = SampleHistory(), GrowthRecord()

    def scale(minute: int, requested: int, capacity: int, sample: Sample) -> int | None:
        nonlocal history, record
        sampled_minute, filesystem, used = sample
        view = PvcView(
            rulebook=RULEBOOK,
            cluster=ClusterFacts(),
            name="simulated",
            namespace=None,
            driver=driver,
            now=START + minute * MINUTE,
            requested_bytes=requested,
            volume_bytes=capacity,
            capacity_bytes=capacity,
            usage=Usage(filesystem, used, filesystem - used, START + sampled_minute * MINUTE),
        )
        history = observe(history, view, record)
        decision = decide(policy, view, history, record, MINUTE)
        if not isinstance(decision, Grow):
            return None
        record = GrowthRecord(latest_changes(*record.changes, view.now), filesystem, used)
        return decision.size_bytes

    return scale


@dataclass(frozen=True)
class Outcome:
    minutes_full: int
    resizes: int
    unused_percent: float  # the mean over time, relative to the volume's first size so that each volume counts alike


def replay(workload: Workload, budgets: frozenset[Budget], scale: Scaler) -> Outcome:
    requested = capacity = workload.size_bytes
    used = workload.used_bytes
    changes: list[datetime] = []
    sample, usable_minute = (0, capacity, used), -1
    minutes_full = unused = 0
    for minute, (written, sampled) in enumerate(workload.minutes):
        if minute == usable_minute:
            capacity = requested
        used += written
        if used > capacity:
            used, minutes_full = capacity, minutes_full + 1
        elif used < 0:
            used = 0
        unused += capacity - used
        if sampled:
            sample = (minute, capacity, used)
        if size := scale(minute, requested, capacity, sample):
            requested = size
            changes.append(next_change(budgets, changes, START + minute * MINUTE))
            usable_minute = (changes[-1] - START) // MINUTE + RESIZE_MINUTES
    return Outcome(minutes_full, len(changes), 100 * unused / len(workload.minutes) / workload.size_bytes)


def total(outcomes: list[Outcome]) -> Outcome:
    return Outcome(
        sum(outcome.minutes_full for outcome in outcomes),
        sum(outcome.resizes for outcome in outcomes),
        sum(outcome.unused_percent for outcome in outcomes) / len(outcomes),
    )


@dataclass(frozen=True)
class Comparison:
    ours: Outcome
    fixed: dict[tuple[int, int], Outcome]

    @property
    def rival(self) -> tuple[int, int] | None:
        """With hindsight, the fixed setting that leaves least unused while being out of space no longer than we are."""
        as_safe = [setting for setting, outcome in self.fixed.items() if outcome.minutes_full <= self.ours.minutes_full]
        return min(as_safe, key=lambda setting: self.fixed[setting].unused_percent, default=None)


def compare(workloads: list[Workload], budgets: frozenset[Budget], margin: Amount) -> Comparison:
    return Comparison(
        total([replay(workload, budgets, volgrow(budgets, margin)) for workload in workloads]),
        {
            setting: total([replay(workload, budgets, fixed_rule(*setting)) for workload in workloads])
            for setting in FIXED_SETTINGS
        },
    )


def pooled(parts: list[Comparison]) -> Comparison:
    fixed = {setting: total([part.fixed[setting] for part in parts]) for setting in FIXED_SETTINGS}
    return Comparison(total([part.ours for part in parts]), fixed)


def row(budget: str, pattern: str, comparison: Comparison) -> str:
    def cell(outcome: Outcome) -> str:
        return f"{outcome.minutes_full} / {outcome.resizes} / {outcome.unused_percent:.0f}%"

    rival = comparison.rival
    cells = [
        budget,
        pattern,
        *map(cell, (comparison.ours, comparison.fixed[DEFAULTS], comparison.fixed[GENEROUS])),
        f"{cell(comparison.fixed[rival])} at {rival[0]}%, {rival[1]}%" if rival else "none",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--seed", type=int, default=200, help="1, 2 and 100 flatter the policy, which is fitted to them"
    )
    parser.add_argument("--volumes", type=int, default=25, help="for each pattern")
    parser.add_argument("--days", type=int, default=4)
    parser.add_argument("--budget", choices=BUDGETS, help="only this one")
    parser.add_argument("--margin", type=float, default=10, help="volgrow's threshold and minimum step, in percent")
    options = parser.parse_args()
    if min(options.volumes, options.days) < 1:
        parser.error("--volumes and --days must be at least 1")
    print(f"Simulated: {options.volumes} volumes per pattern for {options.days} days, seed {options.seed}.")
    print("Each cell is minutes out of space / resizes / mean unused space as a share of the first size.\n")
    print("| Budget | Pattern | volgrow | Defaults | Generous | Leanest fixed setting as safe |")
    print("|---|---|---|---|---|---|")
    for name in [options.budget] if options.budget else BUDGETS:
        parts = []
        for pattern in PATTERNS:
            seeds = (f"{options.seed} {volume}" for volume in range(options.volumes))
            workloads = [make_workload(pattern, seed, options.days) for seed in seeds]
            parts.append(compare(workloads, BUDGETS[name], Amount(percent=options.margin)))
            print(row(name, pattern.__name__, parts[-1]), flush=True)
        print(row(name, "**all**", pooled(parts)), flush=True)


if __name__ == "__main__":
    main()
