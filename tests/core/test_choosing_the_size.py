"""Which size goes to the driver. The capacity is 10 unless a test says otherwise."""

import pytest

from volgrow.core.expansion import Backing, Claim, ResizeState, Rules, choose_target

IN_PROGRESS, INFEASIBLE = ResizeState.CONTROLLER_IN_PROGRESS, ResizeState.CONTROLLER_INFEASIBLE
NODE_PENDING, NODE_INFEASIBLE = ResizeState.NODE_PENDING, ResizeState.NODE_INFEASIBLE
FINAL = {"controller_error": "no", "error_is_final": True}
OWED = {"node_step_owed": True}
KUBERNETES, NODE_ONLY, NO_RECOVERY = Rules(), Rules(node_only=True), Rules(recovery=False)
HOST = Rules(node_finishes_first=False, record_pre_resize=False)
UNMOUNTED = Rules(node_finishes_first=False, record_pre_resize=False, controller_grows_filesystem=True)

node_turn = pytest.mark.parametrize("state", [NODE_PENDING, ResizeState.NODE_IN_PROGRESS])


def target(requested, volume, allocated=None, state=None, rules=KUBERNETES, capacity=10, **marks):
    return choose_target(Claim(requested, capacity, allocated, state, **marks), Backing(volume), rules)


@pytest.mark.parametrize("requested", [5, 10])
def test_a_request_that_is_met_sends_nothing(requested):
    assert target(requested, volume=10) is None
    assert target(requested, volume=40, allocated=10) is None


@pytest.mark.parametrize("allocated", [None, 10, 30])
def test_with_no_state_the_request_is_sent(allocated):
    assert target(20, volume=10, allocated=allocated) == 20


def test_a_request_lowered_after_an_infeasible_size_is_sent():
    assert target(20, volume=10, allocated=99, state=INFEASIBLE) == 20


@pytest.mark.parametrize("requested", [20, 40])
def test_after_a_final_error_the_present_request_is_sent(requested):
    assert target(requested, volume=10, allocated=30, state=IN_PROGRESS, **FINAL) == requested


@pytest.mark.parametrize("requested", [10, 20, 40])
@pytest.mark.parametrize("error", [None, "timed out"])
def test_while_the_outcome_is_unknown_the_size_stays_fixed(requested, error):
    assert target(requested, volume=10, allocated=30, state=IN_PROGRESS, controller_error=error) == 30


@pytest.mark.parametrize("state", [IN_PROGRESS, INFEASIBLE, NODE_PENDING, NODE_INFEASIBLE])
def test_a_state_with_no_allocated_size_falls_back_to_the_request(state):
    assert target(20, volume=10, state=state) == 20


@node_turn
def test_the_node_finishes_before_a_larger_size_starts(state):
    assert target(30, volume=20, allocated=20, state=state, **OWED) is None


@node_turn
def test_a_volume_smaller_than_the_size_handed_to_the_node_gets_that_size_again(state):
    assert target(30, volume=15, allocated=20, state=state, **OWED) == 20


def test_a_raised_request_is_not_ignored_after_the_node_refused():
    assert target(30, volume=20, allocated=20, state=NODE_INFEASIBLE, **OWED) == 30


@node_turn
@pytest.mark.parametrize("requested", [10, 15, 20])
def test_a_grown_volume_waits_for_the_node(state, requested):
    assert target(requested, volume=20, allocated=20, state=state, **OWED) is None


@pytest.mark.parametrize("requested", [10, 15, 20])
def test_a_grown_disk_keeps_its_size_after_the_node_refused(requested):
    assert target(requested, volume=20, allocated=20, state=NODE_INFEASIBLE, **OWED) == 20


def test_an_old_reading_of_the_volume_does_not_lower_a_size_that_reached_the_node():
    assert target(15, volume=10, allocated=20, state=NODE_INFEASIBLE, **OWED) == 20


def test_a_node_only_driver_gets_the_lowered_request_after_the_node_refused():
    assert target(15, volume=20, allocated=20, state=NODE_INFEASIBLE, rules=NODE_ONLY, **OWED) == 15


@pytest.mark.parametrize(("state", "marks"), [(IN_PROGRESS, {}), (IN_PROGRESS, FINAL), (INFEASIBLE, FINAL)])
@pytest.mark.parametrize("requested", [10, 15, 20])
def test_growth_that_the_volume_shows_cannot_be_lowered_away(state, marks, requested):
    assert target(requested, volume=20, allocated=20, state=state, **marks) == 20


def test_an_infeasible_size_is_dropped_even_when_the_volume_is_larger_than_the_request():
    assert target(15, volume=20, allocated=99, state=INFEASIBLE, **FINAL) == 20


def test_a_stale_allocated_size_is_never_sent_again():
    assert target(15, volume=20, allocated=10) == 15


def test_an_allocated_size_that_was_never_reached_outranks_a_lower_request():
    assert target(15, volume=20, allocated=20) == 20


def test_a_claim_handed_to_the_node_without_recovery_is_left_to_the_node():
    assert target(20, volume=20, **OWED) is None


def test_a_claim_that_the_kubelet_would_ignore_for_its_old_allocated_size_is_taken_up():
    assert target(20, volume=20, allocated=10, **OWED) == 20


def test_a_large_volume_does_not_prove_that_the_expansion_finished():
    assert target(20, volume=30) == 20


@node_turn
@pytest.mark.parametrize("volume", [10, 40])
def test_a_state_that_an_old_kubelet_left_behind_blocks_nothing(state, volume):
    assert target(20, volume=volume, allocated=10, state=state) == 20


def test_a_needless_node_error_on_a_finished_claim_starts_nothing():
    assert target(10, volume=10, allocated=10, state=NODE_INFEASIBLE, node_error="no") is None


@pytest.mark.parametrize("state", [None, *ResizeState])
def test_with_recovery_off_the_allocated_size_and_state_are_not_read(state):
    assert target(20, volume=10, allocated=30, state=state, rules=NO_RECOVERY) == 20
    assert target(20, volume=20, allocated=30, state=state, rules=NO_RECOVERY) == 20
    assert target(20, volume=20, allocated=30, state=state, rules=NO_RECOVERY, **OWED) is None


def test_on_the_host_a_larger_size_need_not_wait_for_a_mount():
    assert target(30, volume=20, allocated=20, state=NODE_PENDING, rules=HOST, **OWED) == 30


@pytest.mark.parametrize("requested", [10, 20])
def test_an_owed_node_step_goes_to_a_controller_that_can_do_it(requested):
    assert target(requested, volume=20, allocated=20, state=NODE_PENDING, rules=UNMOUNTED, **OWED) == 20
