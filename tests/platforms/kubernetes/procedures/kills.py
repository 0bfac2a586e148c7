"""Killing a command at each of its writes, which is the one test that every procedure must pass.

    for kill in kills(workload, start, lambda: ["resize", "pvc/data", next_size(), "--offline", "--yes"]):
        run_volgrow(*(kill.arguments if kill.recovery == "rerun" else ["abort", "pvc/data", "--yes"]), ...)
        assert all_is_well(), kill

The suite kills after each write, and recovers by a rerun and by `abort` in turn. With EVERY_KILL=1 in the environment
it kills before and after each, and recovers from every one in both ways. KILL_WRITES=10-19 then keeps to those writes,
so that a long run can be split.
"""

import itertools
import os
import signal
from dataclasses import dataclass

from tests.support import api_proxy as faults
from tests.support.api_proxy import ApiProxy
from tests.support.programs import VOLGROW

EVERY_KILL = bool(os.environ.get("EVERY_KILL"))
_FIRST, _LAST = map(int, os.environ.get("KILL_WRITES", "1-1000").split("-"))
MOMENTS = ("before", "after")
_COMMAND_SECONDS = 600


@dataclass(frozen=True)
class Kill:
    arguments: list
    write: tuple  # verb, resource and name
    moment: str
    recovery: str


class _NthWrite:
    """Counts neither renewals of the record nor a write that is repeated, since their number depends on timing."""

    def __init__(self, number):
        self.number, self.writes, self.details = number, [], None

    def __call__(self, seen):
        if not seen.is_write or seen.resource.startswith("selfsubject"):
            return False
        write = (seen.verb, seen.resource, seen.name or seen.body["metadata"].get("name"))
        details = seen.body.get("data", {}).get("details.json") if isinstance(seen.body, dict) else None
        is_repeat = details == self.details if details else self.writes[-1:] == [write]
        self.details = details or self.details
        if not is_repeat:
            self.writes.append(write)
        return not is_repeat and len(self.writes) == self.number


def _run_until_killed(namespace, start, arguments, token, number, moment):
    """The write at which it was killed, or None if it finished with fewer."""

    def kill():
        program.process.send_signal(signal.SIGKILL)
        program.process.wait()

    with ApiProxy(namespace.server) as proxy:
        nth = _NthWrite(number)
        fault = proxy.inject(faults.before(kill, faults.reset) if moment == "before" else faults.after(kill), when=nth)
        program = start(VOLGROW, *arguments, "--kubeconfig", proxy.kubeconfig(token, namespace.name))
        if program.process.wait(_COMMAND_SECONDS) == 0:
            proxy.withdraw(fault)
            return None
        assert program.process.returncode == -signal.SIGKILL, program.log()
        fault.wait()
        return nth.writes[-1]


def kills(namespace, start, arguments, *, token=None, recoveries=("rerun", "abort"), only=None, moments=MOMENTS):
    """Yields after each kill, and ends with a run that was not killed. `arguments()` is called before each run.

    `only` names the writes, counted from 1, that the suite has time for. EVERY_KILL ignores it.
    """
    turns = itertools.cycle(recoveries)
    killed = 0
    for number in range(_FIRST, _LAST + 1) if EVERY_KILL or only is None else only:
        cases = itertools.product(moments, recoveries) if EVERY_KILL else [("after", next(turns))]
        for moment, recovery in cases:
            words = list(arguments())
            write = _run_until_killed(namespace, start, words, token, number, moment)
            if write is None:
                assert killed, "the command wrote nothing"
                return
            killed += 1
            yield Kill(words, write, moment, recovery)
