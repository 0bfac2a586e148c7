"""When a resize is worth following further, and which stored errors and samples still count."""

from dataclasses import replace

import pytest

from tests.diagnosis.examples import (
    AT_NODE,
    CALLING,
    DIAGNOSED,
    NOW,
    READY,
    REQUESTED,
    STALE,
    TOO_LARGE,
    ago,
    measured,
    on_host,
    on_nomad,
    with_facts,
)
from volgrow.core.sizes import GIB, MIB, TIB
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import filesystem_falls_short
from volgrow.workflow.changes import Action, Plan
from volgrow.workflow.following import ChangeOptions, carry_out
from volgrow.workflow.platform import Dialogue


def verdict(view):
    report = diagnose(view)
    return report.state, report.cause, report.settled


def just_asked(view, gibibytes):
    return with_facts(replace(view, requested_bytes=gibibytes * GIB), requested_at=NOW)


GROWING = (State.GROWING, None, False)


def test_only_growth_and_passing_faults_are_worth_waiting_for():
    unsettled = {cause for cause, view in DIAGNOSED.items() if not diagnose(view).settled}
    assert unsettled == {
        "backend-busy",
        "pod-cannot-start",
        "backend-timeout",
        "kubelet-not-woken",
        "lowered-request-ignored",
        "node-expansion-running",
        "node-step-pending",
        "provider-throttled",
        "retry-backoff",
    }


@pytest.mark.parametrize("cause", ["size-over-limit", "controller-error", "node-infeasible", "resizer-down"])
def test_a_new_request_is_not_judged_by_what_happened_to_the_last(cause):
    assert verdict(just_asked(DIAGNOSED[cause], 20)) == GROWING


def test_a_lowered_request_that_nobody_takes_up_is_blamed_on_the_resizer():
    assert diagnose(with_facts(just_asked(TOO_LARGE, 20), requested_at=ago(seconds=50))).cause is None
    later = replace(just_asked(TOO_LARGE, 20), now=NOW + (NOW - ago(minutes=3)))
    assert diagnose(later).cause == "no-resizer"


def test_an_error_that_came_after_the_lowered_request_counts():
    assert diagnose(replace(TOO_LARGE, requested_bytes=20 * GIB)).cause == "size-over-limit"


def test_a_controller_error_is_over_once_the_node_has_its_turn():
    assert diagnose(replace(AT_NODE, faults=TOO_LARGE.faults)).cause == "node-expansion-running"


def test_a_stale_state_is_reported_only_once_it_has_blocked_a_request():
    assert verdict(just_asked(STALE, 20)) == GROWING
    assert diagnose(replace(STALE, requested_bytes=20 * GIB)).cause == "stale-resize-status"
    assert diagnose(with_facts(READY, retired_state="NodeResizeFailed")).cause == "stale-resize-status"


def test_a_call_is_growth_until_it_has_been_silent_for_long():
    assert verdict(with_facts(CALLING, attempted_at=ago(minutes=5))) == GROWING
    assert diagnose(with_facts(CALLING, attempted_at=ago(hours=1))).cause == "backend-timeout"


def test_a_request_of_unknown_age_says_so():
    assert "age is unknown" in diagnose(with_facts(REQUESTED, requested_at=None)).findings[0].evidence[0]


@pytest.mark.parametrize("platform", [on_host, on_nomad])
def test_without_a_daemon_a_fault_passes_only_while_a_command_retries(platform):
    idle = diagnose(platform(DIAGNOSED["backend-timeout"]))
    assert (idle.settled, idle.findings[0].clears_itself) == (True, False)
    assert not diagnose(platform(DIAGNOSED["backend-timeout"], being_worked_on=True)).settled


def test_the_hosts_old_refusal_does_not_end_a_second_attempt():
    retrying = on_host(CALLING, faults=TOO_LARGE.faults, being_worked_on=True)
    assert verdict(retrying) == GROWING
    assert verdict(on_host(TOO_LARGE, requested_bytes=20 * GIB, being_worked_on=True)) == GROWING
    assert verdict(on_host(TOO_LARGE, being_worked_on=True)) == (State.FAILED, "size-over-limit", True)


@pytest.mark.parametrize("platform", [on_host, on_nomad])
def test_a_volume_of_unknown_size_is_ready(platform):
    unknown = platform(READY, requested_bytes=None, volume_bytes=None, capacity_bytes=None)
    assert verdict(unknown) == (State.READY, None, True)


def test_only_a_sample_newer_than_the_expansion_can_show_a_small_filesystem():
    expanded = replace(READY, expanded_at=ago(seconds=30))
    assert diagnose(measured(expanded, 5, at=ago(seconds=10))).cause == "filesystem-not-grown"
    assert diagnose(measured(expanded, 5, at=ago(seconds=30))).cause is None
    assert diagnose(measured(replace(READY, expanded_at=None), 5)).cause is None
    assert diagnose(measured(replace(READY, is_block=True), 5)).cause is None


def test_a_share_that_is_smaller_than_its_nominal_size_has_not_failed():
    assert verdict(measured(replace(READY, driver=None), 5)) == (State.READY, None, True)


def test_a_node_error_is_not_called_spurious_when_the_filesystem_is_small():
    report = diagnose(measured(DIAGNOSED["spurious-node-error"], 5))
    assert [finding.cause for finding in report.findings] == ["filesystem-not-grown"]


@pytest.mark.parametrize(
    ("filesystem", "device", "falls_short"),
    [
        (55 * MIB, 64 * MIB, False),
        (236 * MIB, 300 * MIB, False),
        (960 * MIB, GIB, False),
        (TIB * 97 // 100, TIB, False),
        (55 * MIB, 128 * MIB, True),
        (960 * MIB, 1536 * MIB, True),
        (TIB * 90 // 100, TIB, True),
    ],
)
def test_metadata_is_not_mistaken_for_missing_growth(filesystem, device, falls_short):
    assert filesystem_falls_short(filesystem, device) is falls_short


@pytest.mark.parametrize(("gained", "is_admitted"), [(0, True), (GIB // 4, False)])
async def test_a_step_that_df_does_not_show_is_called_unmeasured(gained, is_admitted):
    before, size = on_host(measured(READY, 9.8)), 10 * GIB + GIB // 4

    async def request():
        after = measured(before, 9.8 + gained / GIB)
        return replace(after, requested_bytes=size, volume_bytes=size, capacity_bytes=size)

    change = await carry_out(None, Plan(before, Action.GROWN, size), request, ChangeOptions(), Dialogue(print, print))
    assert any("unmeasured" in each for each in change.report.view.unseen) is is_admitted
