"""Explore the scenarios and print their counts, and the shortest trace to each promise that breaks.

python -m tests.model.explore [--deep] [--limits] [NAME...]
"""

import argparse
import sys
import time
from dataclasses import replace

from tests.model.scenarios import SCENARIOS
from tests.model.search import explore
from tests.model.world import UNBOUNDED


def main():
    by_name = {scenario.name: scenario for scenario in SCENARIOS}
    parser = argparse.ArgumentParser(description="Explore every interleaving of the expansion state machine.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="scenarios to explore (default: all)")
    parser.add_argument("--deep", action="store_true", help="use the deeper bounds, which take minutes")
    parser.add_argument("--limits", action="store_true", help="also print the traces of the known limits")
    options = parser.parse_args()
    if not by_name.keys() >= set(options.names):
        parser.error(f"choose among these scenarios: {'; '.join(by_name)}")
    failed = False
    for name in options.names or by_name:
        scenario = by_name[name]
        if options.deep:
            scenario = replace(scenario, max_events=scenario.deep_max_events)
        started = time.process_time()
        found = explore(scenario)
        bound = "any number of" if scenario.max_events == UNBOUNDED else scenario.max_events
        counts = f"{found.states:,} states, {found.transitions:,} transitions"
        print(f"{name}: {bound} events, {counts}, {time.process_time() - started:.1f} s of CPU", flush=True)
        for promise, trace in found.violations.items():
            is_known = promise in scenario.limits | scenario.deep_limits
            failed |= not is_known
            if options.limits or not is_known:
                print(f"{'known limit' if is_known else 'BROKEN'}: {promise.value}\n{trace}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
