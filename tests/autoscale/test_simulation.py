import pytest

from benchmarks import autoscale_simulation as simulation

SIX_HOURLY = simulation.BUDGETS["1/6h"]


def test_the_simulated_provider_holds_a_request_until_its_budget_allows():
    full_from_the_start = simulation.Workload(2**30, 2**30, [(2**30, True)] * 1000)
    outcome = simulation.replay(full_from_the_start, SIX_HOURLY, simulation.fixed_rule(10, 10))
    assert (outcome.resizes, outcome.minutes_full) == (4, 997)  # granted at minutes 0, 360 and 720, and one waits


@pytest.mark.slow
def test_under_a_budget_we_are_out_of_space_a_tenth_as_long_as_pvc_autoresizers_defaults():
    workloads = [simulation.make_workload(pattern, f"test {n}", 3) for pattern in simulation.PATTERNS for n in range(4)]
    ours, defaults, generous = (
        simulation.total([simulation.replay(workload, SIX_HOURLY, scaler()) for workload in workloads])
        for scaler in (
            lambda: simulation.volgrow(SIX_HOURLY),
            lambda: simulation.fixed_rule(*simulation.DEFAULTS),
            lambda: simulation.fixed_rule(*simulation.GENEROUS),
        )
    )
    assert ours.minutes_full * 10 < defaults.minutes_full
    assert ours.unused_percent < generous.unused_percent


def test_a_seed_replays_the_same_writes():
    first, again, other = (simulation.make_workload(simulation.bursty, seed, 1) for seed in ("1", "1", "2"))
    assert first == again != other


@pytest.mark.slow
def test_with_nothing_set_but_a_limit_no_volume_runs_out_under_ebss_budget():
    ebs = simulation.BUDGETS["4/24h"]
    workloads = [simulation.make_workload(pattern, f"200 {n}", 4) for pattern in simulation.PATTERNS for n in range(3)]
    assert not any(simulation.replay(each, ebs, simulation.volgrow(ebs)).minutes_full for each in workloads)
    assert any(simulation.replay(each, ebs, simulation.volgrow(frozenset())).minutes_full for each in workloads)
