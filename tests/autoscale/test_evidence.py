"""What the policy takes for proof: that a filesystem has grown, and that one is full which cannot be measured."""

from dataclasses import replace

import pytest

from tests.autoscale.test_policy import HOUR, MINUTE, NO_RECORD, NOW, ROOMY, SIX_HOURLY, decision, volume
from volgrow.autoscale.decision import Grow, Hold, Reason, Rest, decide
from volgrow.autoscale.samples import Doubt, SampleHistory, observe
from volgrow.core.growth.budget import GrowthRecord
from volgrow.core.growth.policy import Amount, PolicySettings, combine
from volgrow.core.sizes import GIB, MIB
from volgrow.core.view import Fault, Layer, Usage

STEPPED = GrowthRecord((NOW - HOUR,), 98 * GIB, 97 * GIB, capacity_bytes=100 * GIB, requested_bytes=102 * GIB)
ON_TRUST = GrowthRecord((NOW - HOUR,), capacity_bytes=90 * GIB, requested_bytes=100 * GIB, unmeasured=True)
UNMEASURED = volume(usage=None)


def after_the_step(filesystem, **changes):
    return volume(102 * GIB, filesystem=filesystem, expanded_at=NOW - HOUR, **changes)


def under_a_crash(*views, record=NO_RECORD, policy=ROOMY, at=NOW):
    history = SampleHistory()
    for view in views:
        history = observe(history, view, record)
    return decide(policy, views[-1], history, record, MINUTE, Fault(Layer.NODE, "no space", at))


@pytest.mark.parametrize("drift", [-GIB, -7, 7, 4096, 500 * MIB])
def test_a_total_that_drifts_has_not_grown(drift):
    drifted = after_the_step(98 * GIB + drift)
    assert decision(drifted, record=STEPPED) == Hold(Doubt.PRE_EXPANSION)
    assert decision(volume(filesystem=98 * GIB, now=NOW - MINUTE), drifted) == Hold(Doubt.PRE_EXPANSION)


def test_a_record_without_the_capacity_still_sees_through_drift():
    record = replace(STEPPED, capacity_bytes=None, requested_bytes=None)
    assert decision(after_the_step(98 * GIB + 4096), record=record) == Hold(Doubt.PRE_EXPANSION)
    assert isinstance(decision(after_the_step(100 * GIB), record=record), Grow)


def test_most_of_the_step_is_growth_even_if_snapshots_then_take_it_back():
    grown = after_the_step(99 * GIB + 512 * MIB, now=NOW - MINUTE)
    assert isinstance(decision(grown, record=STEPPED), Grow)
    assert isinstance(decision(grown, after_the_step(95 * GIB), record=STEPPED), Grow)


def test_a_step_that_was_withdrawn_holds_nothing_back():
    assert isinstance(decision(volume(filesystem=98 * GIB), record=STEPPED), Grow)


@pytest.mark.parametrize(("percent", "grows"), [(50, False), (95, True)])
def test_a_share_of_inodes_counts_where_there_are_no_counts(percent, grows):
    usage = Usage(100 * GIB, GIB, 99 * GIB, NOW, inodes_used_percent=percent)
    assert isinstance(decision(volume(usage=usage)), Grow) == grows


def test_a_crash_for_want_of_space_buys_one_step_within_the_limit_and_the_budget():
    assert under_a_crash(UNMEASURED) == Grow(112 * GIB, Reason.OUT_OF_SPACE, "no space")
    assert under_a_crash(UNMEASURED, policy=replace(ROOMY, limit_bytes=105 * GIB)).size_bytes == 105 * GIB
    assert under_a_crash(UNMEASURED, policy=replace(ROOMY, max_step=Amount(GIB))).size_bytes == 101 * GIB
    assert under_a_crash(UNMEASURED, policy=SIX_HOURLY, record=GrowthRecord((NOW - HOUR,))).why is Rest.BUDGET_SPENT


def test_a_sample_outranks_a_crash_and_so_does_a_later_growth():
    assert under_a_crash(volume(free=90 * GIB)) == Hold(Rest.ENOUGH_ROOM)
    assert under_a_crash(UNMEASURED, record=STEPPED, at=NOW - 2 * HOUR).why is Doubt.MISSING
    assert under_a_crash(UNMEASURED, record=STEPPED).reason is Reason.OUT_OF_SPACE


def test_a_second_step_on_trust_needs_a_sample_that_bears_the_first_out():
    nearly_empty, was_full = (volume(free=free * GIB, now=NOW - MINUTE) for free in (95, 12))
    assert under_a_crash(UNMEASURED, record=ON_TRUST).why is Doubt.MISSING
    assert under_a_crash(nearly_empty, UNMEASURED, record=ON_TRUST).why is Doubt.MISSING
    assert under_a_crash(was_full, UNMEASURED, record=ON_TRUST).reason is Reason.OUT_OF_SPACE


def test_a_min_size_needs_no_statistics_and_yields_to_the_limit_and_the_budget():
    floor = replace(ROOMY, min_size_bytes=500 * GIB)
    assert decision(UNMEASURED, policy=floor) == Grow(500 * GIB, Reason.MIN_SIZE, "its min-size is 500GiB")
    assert decision(UNMEASURED, policy=replace(floor, limit_bytes=200 * GIB)).size_bytes == 200 * GIB
    assert decision(UNMEASURED, policy=replace(floor, limit_bytes=100 * GIB)).why is Rest.LIMIT_REACHED
    assert (
        decision(UNMEASURED, policy=replace(floor, budgets=SIX_HOURLY.budgets), record=STEPPED).why is Rest.BUDGET_SPENT
    )
    assert decision(volume(), policy=replace(floor, min_size_bytes=101 * GIB)).reason is Reason.FREE_SPACE


def test_a_min_size_alone_never_follows_usage_and_only_a_switch_as_near_turns_it_off():
    floor, off = PolicySettings(min_size_bytes=50 * GIB), PolicySettings(enabled=False, limit_bytes=900 * GIB)
    for policy in (combine(floor), combine(floor, off)):
        assert decision(volume(), policy=policy) == Hold(Rest.MIN_SIZE_MET)
    assert combine(floor, off).limit_bytes == 900 * GIB
    assert combine(off, floor) is None and combine(replace(floor, enabled=False)) is None
