from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from volgrow.autoscale.decision import Grow, Hold, Reason, Rest, decide
from volgrow.autoscale.samples import Doubt, SampleHistory, had_no_effect, observe
from volgrow.core.expansion import ResizeState
from volgrow.core.growth.budget import GrowthRecord, Ledger, next_change, parse_budgets, step_lifetime
from volgrow.core.growth.policy import Amount, Policy, PolicySettings, Rule
from volgrow.core.sizes import GIB, MIB, TIB, parse_quantity
from volgrow.core.view import Usage
from volgrow.platforms.kubernetes.autoscale.policy import AnnotatedObject, pvc_policy
from volgrow.platforms.kubernetes.causes.facts import ClusterFacts, PvcView
from volgrow.platforms.kubernetes.causes.rulebook import RULEBOOK

NOW = datetime(2030, 1, 2, tzinfo=UTC)
MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)
ROOMY = Policy(limit_bytes=100 * TIB)
SIX_HOURLY = replace(ROOMY, budgets=parse_budgets("1/6h"))
NO_RECORD = GrowthRecord()


def volume(size=100 * GIB, free=GIB, *, filesystem=None, now=NOW, age=timedelta(), inodes=(None, None), **changes):
    filesystem = size if filesystem is None else filesystem
    usage = Usage(filesystem, filesystem - free, free, now - age, *inodes)
    sizes = {"requested_bytes": size, "volume_bytes": size, "capacity_bytes": size, "usage": usage}
    return PvcView(rulebook=RULEBOOK, cluster=ClusterFacts(), name="data", namespace="shop", now=now, **sizes | changes)


def decision(*views, policy=ROOMY, record=NO_RECORD):
    history = SampleHistory()
    for view in views:
        history = observe(history, view, record)
    return decide(policy, views[-1], history, record, MINUTE)


def filling(gib_per_hour, free, minutes):
    """A sample each minute, ending now with that much free."""
    per_minute = gib_per_hour * GIB // 60
    return [volume(1000 * GIB, free + ago * per_minute, now=NOW - ago * MINUTE) for ago in range(minutes, -1, -1)]


def theirs(limit="1Ei", **values):
    annotations = {f"resize.topolvm.io/{name}": value for name, value in {"storage_limit": limit, **values}.items()}
    return pvc_policy(AnnotatedObject("pvc/data", annotations), [], PolicySettings(), autoresizer_class=True)


@pytest.mark.parametrize(
    ("capacity", "increase", "limit", "expected"),
    [
        ("30Gi", "", "1Ti", "33Gi"),
        ("15Gi", "", "1Ti", "17Gi"),
        ("100G", "", "1Ti", "103Gi"),
        ("95Gi", "", "100Gi", "100Gi"),
        ("95Gi", "", "103G", "103G"),
        ("50Mi", "20Mi", "350Mi", "350Mi"),
        ("10Gi", "12.5%", "1Ti", "12Gi"),
        ("10Gi", "100%", "1Ti", "20Gi"),
        ("10Gi", "+2e1%%", "1Ti", "12Gi"),
        ("10Gi", "1", "1Ti", "11Gi"),
        ("1500Mi", "0%", "1Ti", "2Gi"),
    ],
)
def test_pvc_autoresizers_annotations_give_its_sizes(capacity, increase, limit, expected):
    found = decision(volume(parse_quantity(capacity), MIB), policy=theirs(limit, increase=increase))
    assert found.size_bytes == parse_quantity(expected)


def test_pvc_autoresizers_threshold_is_strict_and_of_the_filesystem():
    at_threshold, below = (volume(GIB, free, filesystem=1000 * MIB) for free in (100 * MIB, 100 * MIB - 1))
    assert decision(at_threshold, policy=theirs()) == Hold(Rest.ENOUGH_ROOM)
    assert decision(below, policy=theirs()).size_bytes == 2 * GIB


def test_growth_starts_early_only_for_a_fast_writer_and_never_under_pvc_autoresizers_rule():
    assert decision(*filling(10, 150 * GIB, 30)) == Hold(Rest.ENOUGH_ROOM)
    assert decision(*filling(900, 150 * GIB, 30)).reason is Reason.FILL_RATE
    assert decision(*filling(900, 150 * GIB, 30), policy=theirs()) == Hold(Rest.ENOUGH_ROOM)


@pytest.mark.parametrize(("budget", "spent_hours_ago", "hours"), [("1/6h", (), 6), ("4/24h", (3, 2, 1), 21)])
def test_a_step_lasts_until_the_next_change_is_allowed_without_being_lavish(budget, spent_hours_ago, hours):
    record = GrowthRecord(tuple(NOW - ago * HOUR for ago in spent_hours_ago))
    policy = replace(ROOMY, budgets=parse_budgets(budget))
    found = decision(*filling(100, 90 * GIB, 120), policy=policy, record=record)
    hours_of_room = (found.size_bytes - 910 * GIB) / (100 * GIB)
    assert hours < hours_of_room < 2 * hours


def test_one_large_write_is_not_taken_for_a_rate():
    quiet = [volume(free=29 * GIB, now=NOW - ago * MINUTE) for ago in range(600, 0, -1)]
    assert decision(*quiet, volume(free=9 * GIB), policy=SIX_HOURLY).size_bytes < 400 * GIB  # at that rate, 7 TiB


def test_a_first_write_starts_no_growth_while_there_is_room_for_it_to_recur():
    assert decision(volume(free=30 * GIB, now=NOW - MINUTE), volume(free=25 * GIB)) == Hold(Rest.ENOUGH_ROOM)


def test_an_estimate_at_most_doubles_a_volume_or_under_a_budget_makes_it_ten_times_as_large():
    sudden = volume(free=99 * GIB, now=NOW - MINUTE), volume()
    assert decision(*sudden).size_bytes == 200 * GIB
    assert decision(*sudden, policy=SIX_HOURLY).size_bytes == 1000 * GIB


def test_time_spent_full_does_not_lower_the_estimate():
    until_full = filling(100, 0, 120)
    still_full = [volume(1000 * GIB, 0, now=NOW + later * MINUTE) for later in range(1, 300)]
    assert decision(*until_full, *still_full, policy=SIX_HOURLY) == decision(*until_full, policy=SIX_HOURLY)


def test_after_a_restart_the_record_gives_a_first_rate():
    record = GrowthRecord((NOW - 7 * HOUR,), filesystem_bytes=30 * GIB, used_bytes=29 * GIB)
    assert decision(volume(), policy=SIX_HOURLY, record=record).size_bytes > 160 * GIB


@pytest.mark.parametrize(
    ("size", "choices", "expected"),
    [
        (100 * GIB, {}, 110 * GIB),
        (300 * MIB, {"min_step": Amount(50 * MIB)}, 350 * MIB),
        (100 * GIB, {"min_step": Amount(percent=200)}, 300 * GIB),
        (100 * GIB, {"threshold": Amount(percent=50)}, 198 * GIB),
        (100 * GIB, {"max_step": Amount(1536 * MIB)}, 100 * GIB + 1536 * MIB),
        (100 * GIB, {"limit_bytes": 100 * GIB + 7}, 100 * GIB + 7),
    ],
)
def test_a_step_restores_the_threshold_within_its_bounds(size, choices, expected):
    found = decision(volume(size, size // 80), policy=replace(ROOMY, **choices))
    assert found.size_bytes == expected


def test_few_inodes_cause_growth_in_proportion():
    found = decision(
        volume(free=90 * GIB, inodes=(1000, 0)), policy=replace(ROOMY, inodes_threshold=Amount(percent=50))
    )
    assert (found.size_bytes, found.reason) == (200 * GIB, Reason.INODES)


@pytest.mark.parametrize("inodes", [(0, 0), (None, None), (1000, None), (1000, 0, 0), (1000, -1, 1001)])
def test_a_filesystem_that_counts_no_inodes_is_not_short_of_them(inodes):
    assert decision(volume(free=90 * GIB, inodes=inodes)) == Hold(Rest.ENOUGH_ROOM)


def test_inodes_that_a_growth_did_not_add_to_cause_no_second_growth():
    record = GrowthRecord((NOW - HOUR,), filesystem_bytes=100 * GIB, used_bytes=10 * GIB, inodes=1000)
    counts_only_files, ran_out_again = (volume(110 * GIB, 90 * GIB, inodes=(n, 0, n)) for n in (1020, 1100))
    assert decision(counts_only_files, record=record) == Hold(Rest.ENOUGH_ROOM)
    assert decision(ran_out_again, record=record).reason is Reason.INODES
    assert decision(volume(110 * GIB, inodes=(1020, 0, 1020)), record=record).reason is Reason.FREE_SPACE


def test_a_growth_within_one_block_group_says_nothing_about_inodes():
    record = GrowthRecord((NOW - HOUR,), filesystem_bytes=520 * MIB, used_bytes=10 * MIB, inodes=1000)
    assert decision(volume(578 * MIB, 500 * MIB, inodes=(1000, 0, 1000)), record=record).reason is Reason.INODES


def test_the_limit_is_reported_only_when_room_is_needed():
    policy = Policy(limit_bytes=100 * GIB)
    assert decision(volume(), policy=policy).why is Rest.LIMIT_REACHED
    assert decision(volume(free=50 * GIB), policy=policy).why is Rest.ENOUGH_ROOM


@pytest.mark.parametrize(
    "changes",
    [{"requested_bytes": 500 * GIB}, {"node_step_owed": True}, *({"state": state} for state in ResizeState)],
    ids=str,
)
def test_an_unfinished_or_failed_resize_is_never_added_to(changes):
    assert decision(volume(**changes)) == Hold(Rest.UNFINISHED)


@pytest.mark.parametrize(
    ("view", "why"),
    [
        (volume(usage=None), Doubt.MISSING),
        (volume(age=6 * MINUTE), Doubt.STALE),
        (volume(age=-6 * MINUTE), Doubt.STALE),
        (volume(free=0, filesystem=0), Doubt.IMPOSSIBLE),
        (volume(usage=Usage(100 * GIB, GIB, 0, NOW)), Doubt.IMPOSSIBLE),
        (volume(free=-1), Doubt.IMPOSSIBLE),
        (volume(age=MINUTE, expanded_at=NOW), Doubt.PRE_EXPANSION),
        (volume(filesystem=50 * GIB, expanded_at=NOW - MINUTE), Doubt.PRE_EXPANSION),
    ],
)
def test_a_doubtful_sample_causes_no_growth(view, why):
    assert decision(view) == Hold(why)


def test_the_old_size_under_a_fresh_time_causes_no_second_growth():
    before, after = volume(now=NOW - MINUTE), volume(101 * GIB, filesystem=100 * GIB)
    assert isinstance(decision(after), Grow)  # too small a step to be seen without a memory of the old size
    assert decision(before, after) == Hold(Doubt.PRE_EXPANSION)
    assert decision(after, record=GrowthRecord(filesystem_bytes=100 * GIB)) == Hold(Doubt.PRE_EXPANSION)
    assert isinstance(decision(before, after, volume(101 * GIB)), Grow)


def test_an_old_size_that_lasts_means_that_the_resize_had_no_effect():
    assert not had_no_effect(volume(expanded_at=NOW - 2 * MINUTE), NOW)
    assert had_no_effect(volume(expanded_at=NOW - 6 * MINUTE), NOW)
    assert had_no_effect(volume(), NOW - 6 * MINUTE)


def test_a_budget_is_a_rolling_window():
    budgets, changes = parse_budgets("4/24h"), [NOW - hours * HOUR for hours in (30, 20, 3, 2)]
    assert next_change(budgets, changes, NOW) == NOW
    assert next_change(budgets, [*changes, NOW], NOW) == NOW + 4 * HOUR
    assert step_lifetime(budgets, changes, NOW) == 6 * HOUR
    held = decision(volume(), policy=SIX_HOURLY, record=GrowthRecord((NOW - HOUR,)))
    assert held.why is Rest.BUDGET_SPENT and "2030-01-02 05:00:00 UTC" in held.evidence


def test_editing_the_record_takes_nothing_from_the_ledger():
    ledger = Ledger().after(GrowthRecord((NOW - HOUR,)), GIB, NOW)
    flood = GrowthRecord(tuple(NOW + days * 24 * HOUR for days in range(1, 25)))
    assert ledger.after(flood, GIB, NOW).after(NO_RECORD, GIB, NOW).changes == (NOW - HOUR,)


def test_a_resize_by_someone_else_counts_once_and_so_does_a_recorded_one():
    ledger = Ledger().after(NO_RECORD, GIB, NOW)
    assert ledger.after(NO_RECORD, 2 * GIB, NOW).after(NO_RECORD, 2 * GIB, NOW + HOUR).changes == (NOW,)
    assert ledger.after(GrowthRecord((NOW - MINUTE,)), 2 * GIB, NOW).changes == (NOW - MINUTE,)


def test_two_changes_within_one_second_count_as_two():
    assert len(Ledger((NOW,), GIB).after(GrowthRecord((NOW,)), 2 * GIB, NOW).changes) == 2


sizes = st.integers(MIB, 2**62)


@settings(deadline=None, max_examples=60)
@given(sizes, sizes, st.none() | sizes, st.sampled_from(Rule), st.lists(st.floats(0, 1), min_size=1, max_size=5))
def test_no_samples_lead_past_the_limit_or_the_largest_step(size, limit, max_step, rule, free_shares):
    policy = replace(SIX_HOURLY, limit_bytes=limit, max_step=max_step and Amount(max_step), rule=rule)
    views = [volume(size, min(int(size * share), size), now=NOW + n * MINUTE) for n, share in enumerate(free_shares)]
    if isinstance(found := decision(*views, policy=policy), Grow):
        assert size < found.size_bytes <= limit
        assert rule is Rule.PVC_AUTORESIZER or found.size_bytes - size <= (max_step or limit)
