"""The real `run_attempt`, stopped at each request that it makes, so that a search can try every reply.

A coroutine cannot be copied. So a `Point` keeps the replies that led to it, and each new reply is tried on a
fresh coroutine that has been given those first. Nothing here knows what a step is or what follows it.
"""

import types
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple
from unittest import mock

from volgrow.core import attempt as attempt_module
from volgrow.core.attempt import Conflict, Result, run_attempt
from volgrow.core.expansion import Attempt, Backing, Claim, Expand, Outcome, Rules


class Records(NamedTuple):
    """What a pass starts from. As the reply to a write: there was a conflict, and this was read afterwards."""

    claim: Claim
    backing: Backing


@dataclass(eq=False, slots=True)
class Point:
    request: Claim | Backing | Expand | Result  # a record to write, a call to make, or the end
    attempt: Attempt | None
    has_called: bool
    rules: Rules
    start: Records
    replies: tuple
    successors: dict = field(default_factory=dict)


@types.coroutine
def _ask(request):
    return (yield request)


class _Volume:
    def __init__(self, records):
        self.claim, self.backing = records
        self.has_called = False

    async def _write(self, record):
        reply = await _ask(record)
        if isinstance(reply, Records):
            self.claim, self.backing = reply
            raise Conflict
        setattr(self, "claim" if isinstance(reply, Claim) else "backing", reply)

    write_claim = write_backing = _write

    async def expand(self, size_bytes):
        answer = await _ask(Expand(size_bytes))
        self.has_called = True
        return answer


class Process:
    def __init__(self, decide):
        self._decide = decide
        self._attempt = None
        self._starts = {}
        self._points = {}

    def next_step(self, claim, backing, attempt, rules):
        self._attempt = attempt
        return self._decide(claim, backing, attempt, rules)

    def start(self, records, rules):
        key = records, rules
        return self._starts.get(key) or self._starts.setdefault(key, self._replay(records, rules, ()))

    def resume(self, point, reply):
        known = point.successors.get(reply)
        if known is None:
            known = point.successors[reply] = self._replay(point.start, point.rules, (*point.replies, reply))
        return known

    def _replay(self, start, rules, replies):
        volume = _Volume(start)
        coroutine = run_attempt(volume, rules)
        try:
            request = coroutine.send(None)
            for reply in replies:
                request = coroutine.send(reply)
        except StopIteration as end:
            request = end.value
        except Conflict:
            request = Result(Outcome.NOTHING_TO_DO)  # the caller will start another pass
        coroutine.close()
        # These are all that a pass remembers, apart from its count of steps, so the first history stands for the rest.
        memory = request, self._attempt, volume.has_called, rules
        return self._points.setdefault((*memory, volume.claim, volume.backing), Point(*memory, start, replies))


@contextmanager
def process_deciding_with(decide):
    process = Process(decide)
    with mock.patch.object(attempt_module, "next_step", process.next_step):
        yield process
