"""A mounted filesystem as a tree of layers, with disks at its leaves.

A layer is a value, read once. What it can reach and the steps that take it there are pure functions of that value;
only a step's `is_done` looks at the machine again.
"""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from volgrow.core.errors import Refused


@dataclass(frozen=True, slots=True)
class Obstacle:
    cause: str
    detail: str  # the particulars, as a clause

    def refusal(self) -> Refused:
        return Refused(self.detail, cause=self.cause)


@dataclass(frozen=True, slots=True, kw_only=True)
class LayerStep:
    summary: str
    command: tuple[str, ...]
    stdin: str = ""
    # Asked before the command, since most of these tools would shrink, and after it, since exit 0 proves nothing.
    is_done: Callable[[], bool] | None = field(default=None, compare=False)
    warning: str | None = None
    table_of: str | None = None  # the disk whose partition table it writes
    key_of: str | None = None  # the LUKS device whose key it reads from its input
    reminder: Path | None = None  # exists from the plan's first write until this step is done, for a repeat to find
    settle_seconds: float = 0  # for the kernel to finish what the command only began

    @property
    def command_line(self) -> str:
        return (f"echo {shlex.quote(self.stdin)} | " if self.stdin else "") + shlex.join(self.command)


@dataclass(frozen=True, slots=True)
class LayerPlan:
    size_bytes: int  # afterwards, which rounding may put above the size asked for
    steps: tuple[LayerStep, ...] = ()  # from the bottom up


@dataclass(frozen=True, slots=True, kw_only=True)
class BlockLayer:
    """On its own this is a layer that cannot grow."""

    kind: str
    name: str
    size_bytes: int
    below: tuple["BlockLayer", ...] = ()
    detail: str = ""
    fault: Obstacle | None = None  # forbids any plan that involves this layer
    interruption: str | None = None  # what a step that was cut short has left, which the next plan repairs
    is_suspended: bool = False  # reading through it would hang

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    def walk(self) -> Iterator["BlockLayer"]:
        """Every layer, each after those under it."""
        for layer in self.below:
            yield from layer.walk()
        yield self

    def first_fault(self) -> Obstacle | None:
        return next((layer.fault for layer in self.walk() if layer.fault), None)

    def size_on(self, below_bytes: Sequence[int]) -> int:
        """The largest that it could be if the layers right under it had these sizes."""
        return self.size_bytes

    @property
    def unclaimed_bytes(self) -> int:
        """What it could gain with no change to any other layer."""
        return max(self.size_on([layer.size_bytes for layer in self.below]) - self.size_bytes, 0)

    @property
    def reach_bytes(self) -> int:
        """Its size once it and everything under it have grown as far as they can."""
        return max(self.size_on([layer.reach_bytes for layer in self.below]), self.size_bytes)

    def obstacle(self, missing_bytes: int) -> Obstacle | None:
        """What keeps it from space that exists, or would keep it from `missing_bytes` more on a larger disk."""
        passed_on = missing_bytes if len(self.below) == 1 else 0  # of several, any one might supply it
        return next(filter(None, (layer.obstacle(passed_on) for layer in self.below)), None)

    def preparation(self) -> tuple[LayerStep, ...]:
        """What brings the kernel's view of this layer up to date. It writes nothing to a disk."""
        return ()

    def plan(self, size_bytes: int) -> LayerPlan:
        """Reach at least that size, which is at most `reach_bytes`. With no more than its own, only make repairs."""
        if self.fault:
            raise self.fault.refusal()
        return self._plan(size_bytes)

    def _plan(self, size_bytes: int) -> LayerPlan:
        return LayerPlan(self.reach_bytes)


def round_down(size: int, multiple: int) -> int:
    return size // multiple * multiple
