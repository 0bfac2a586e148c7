from dataclasses import replace

import pytest

from tests.model.scenarios import SCENARIOS
from tests.model.search import explore
from tests.model.world import Event


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_every_promise_holds_in_every_interleaving_except_the_stated_limits(scenario):
    found = explore(scenario)

    # Equality: a limit that no longer shows must leave the list, where it could hide a new fault.
    assert found.violations.keys() == scenario.limits, f"\n{found}"


@pytest.mark.slow
def test_every_kind_of_fault_really_happens():
    bounds = {"two leaders": 2, "host, late refusals": 3}
    shallow = [replace(scenario, max_events=bounds[scenario.name]) for scenario in SCENARIOS if scenario.name in bounds]
    assert set().union(*(explore(scenario).events for scenario in shallow)) == set(Event)
