"""One pass of the state machine. The caller supplies all I/O, as the place where a volume's records are kept."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from volgrow.core.expansion import (
    Attempt,
    Backing,
    Claim,
    Expand,
    Grown,
    Outcome,
    RecordBacking,
    RecordOutcome,
    RecordTarget,
    Rules,
    next_step,
)
from volgrow.core.failures import Failure

_MAX_STEPS = 16  # an attempt takes four, and one more for each conflict


class Conflict(Exception):
    """The record had changed, so nothing was written."""


class Expandable(Protocol):
    """One volume. A write is durable when it returns, and leaves `claim` or `backing` as it is now stored.

    A write that finds its record changed reads the backing again, then the claim, and raises `Conflict`. In the other
    order, an old claim could justify a write to a backing that another leader had moved on meanwhile.
    """

    @property
    def claim(self) -> Claim: ...

    @property
    def backing(self) -> Backing: ...

    async def write_claim(self, claim: Claim) -> None: ...

    async def write_backing(self, backing: Backing) -> None: ...

    async def expand(self, size_bytes: int) -> Grown | Failure:
        """Call ControllerExpandVolume. Never used for a node-only driver."""


@dataclass(frozen=True, slots=True)
class Result:
    outcome: Outcome
    failure: Failure | None = None


async def run_attempt(volume: Expandable, rules: Rules) -> Result:
    """Take steps until one attempt has ended, calling the driver once at most.

    Raises `Conflict` if another writer has overtaken the attempt, or if the records keep changing or do not keep
    what is written. The caller's retry policy then decides when to start again.
    """
    attempt: Attempt | None = None
    for _ in range(_MAX_STEPS):
        step = next_step(volume.claim, volume.backing, attempt, rules)
        if step is None:
            return Result(Outcome.NOTHING_TO_DO)
        if isinstance(step, RecordTarget) and attempt is not None:
            break  # starting over at once would let two leaders drive each other round without a pause
        with suppress(Conflict):
            match step:
                case RecordTarget():
                    await volume.write_claim(step.claim)
                    attempt = step.attempt
                case Expand(size_bytes):
                    assert attempt is not None
                    answer = Grown(size_bytes, node_step=True) if rules.node_only else await volume.expand(size_bytes)
                    attempt = replace(attempt, answer=answer)
                case RecordBacking():
                    await volume.write_backing(step.backing)
                case RecordOutcome():
                    if step.claim != volume.claim:
                        await volume.write_claim(step.claim)
                    return Result(step.outcome, step.failure)
    raise Conflict
