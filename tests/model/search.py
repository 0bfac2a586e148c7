"""Breadth-first search of every interleaving, which makes the first trace to each violation a shortest one."""

import gc
from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tests.model.backend import backend_moves
from tests.model.controller import controller_moves
from tests.model.node import node_moves
from tests.model.process import process_deciding_with
from tests.model.promises import Promise, broken_by, broken_in, is_right_end
from tests.model.surroundings import cache_moves, other_writers_moves, unseen_by_cache, user_moves
from tests.model.world import Event, World, describe
from volgrow.core.expansion import next_step


class Trace(NamedTuple):
    """A run, from its last step backwards."""

    label: str
    world: World
    earlier: "Trace | None"

    def steps(self):
        return [*(self.earlier.steps() if self.earlier else []), self]

    def labels(self):
        return [step.label for step in self.steps()[1:]]

    def __str__(self):
        lines = (f"{number:3} {step.label:58} {describe(step.world)}" for number, step in enumerate(self.steps()))
        return "\n".join(lines)


@dataclass
class Exploration:
    states: int = 0
    transitions: int = 0
    events: set[Event] = field(default_factory=set)
    state_changes: set[tuple] = field(default_factory=set)  # from, to, and by whom
    violations: dict[Promise, Trace] = field(default_factory=dict)

    def __str__(self):
        return "\n".join(f"broken: {promise.value}\n{trace}" for promise, trace in self.violations.items())


def moves(scenario, process, world):
    found = [
        *user_moves(scenario, world),
        *controller_moves(scenario, process, world),
        *node_moves(scenario, world),
        *backend_moves(scenario, world),
        *cache_moves(world),
    ]
    if Event.WRITE_CONFLICT in scenario.events:
        found += other_writers_moves(world)
    if Event.STALE_CACHE in scenario.events:
        found += [variant for move in found for variant in unseen_by_cache(world, move)]
    return [move for move in found if not move.events or scenario.events.issuperset(move.events)]


class _Search:
    def __init__(self, scenario, process):
        self.scenario, self.process = scenario, process
        self.quiet_scenario = replace(scenario, events=frozenset())
        self.result = Exploration()
        self.numbers = {}
        self.traces = []  # by number: a shortest way there
        self.events_left = []  # by number: the most that any way there has left
        self.quiet_successors = {}  # by number: where it can go with no event
        self.queue = deque()

    def run(self, stop_at):
        for start in self.scenario.starts:
            self._reach("start", start, None, self.scenario.max_events)
        while self.queue and stop_at not in self.result.violations:
            self._expand(*self.queue.popleft())
        self.result.states = len(self.traces)
        if not self.queue and (cycle := self._cycle()):
            self.result.violations[Promise.NO_CYCLE] = cycle
        return self.result

    def _reach(self, label, world, earlier, events_left):
        number = self.numbers.setdefault(world, len(self.traces))
        if number == len(self.traces):
            trace = Trace(label, world, earlier)
            self.traces.append(trace)
            self.events_left.append(events_left)
            self.queue.append((number, trace, events_left))
            for promise in broken_in(self.scenario, self.process, world):
                self.result.violations.setdefault(promise, trace)
        elif events_left > self.events_left[number]:
            # A longer way with fewer events can go further within the bound.
            self.events_left[number] = events_left
            self.queue.append((number, Trace(label, world, earlier), events_left))
        return number

    def _expand(self, number, trace, events_left):
        world, quiet = trace.world, []
        for move in moves(self.scenario if events_left else self.quiet_scenario, self.process, world):
            if len(move.events) > events_left:
                continue
            self.result.transitions += 1
            successor = self._reach(move.label, move.world, trace, events_left - len(move.events))
            if move.events:
                self.result.events.update(move.events)
            else:
                quiet.append(successor)
            if move.world.claim.state is not world.claim.state:
                self.result.state_changes.add((world.claim.state, move.world.claim.state, move.label.split()[0]))
            for promise in broken_by(self.scenario, world, move):
                self.result.violations.setdefault(promise, Trace(move.label, move.world, trace))
        self.quiet_successors[number] = quiet
        if not quiet and not is_right_end(world):
            self.result.violations.setdefault(Promise.RIGHT_END, trace)

    def _cycle(self):
        """A shortest way to some state that can recur with no event, and then a shortest way round."""
        endless = self._on_or_before_a_cycle()
        if not endless:
            return None
        start, passed = min(endless), set()
        while start not in passed:
            passed.add(start)
            start = min(endless.intersection(self.quiet_successors[start]))
        trace = self.traces[start]
        ways, seen = deque([trace._replace(label=f"{trace.label} (the cycle starts here)")]), set()
        while True:
            trace = ways.popleft()
            for move in moves(self.quiet_scenario, self.process, trace.world):
                successor = self.numbers[move.world]
                if successor == start:
                    return Trace(move.label, move.world, trace)
                if successor not in seen:
                    seen.add(successor)
                    ways.append(Trace(move.label, move.world, trace))

    def _on_or_before_a_cycle(self):
        """What remains after removing, again and again, each state whose successors have all been removed."""
        remaining = {number: len(successors) for number, successors in self.quiet_successors.items()}
        predecessors = [[] for _ in self.traces]
        for number, successors in self.quiet_successors.items():
            for successor in successors:
                predecessors[successor].append(number)
        ended = [number for number, count in remaining.items() if count == 0]
        for number in ended:
            for predecessor in predecessors[number]:
                remaining[predecessor] -= 1
                if remaining[predecessor] == 0:
                    ended.append(predecessor)
        return remaining.keys() - ended


def explore(scenario, decide=next_step, stop_at=None):
    """Check every promise. The search goes on past a violation, unless it is of the promise `stop_at`."""
    gc.disable()  # it would scan every state again and again, and free none
    try:
        with process_deciding_with(decide) as process:
            return _Search(scenario, process).run(stop_at)
    finally:
        gc.enable()
