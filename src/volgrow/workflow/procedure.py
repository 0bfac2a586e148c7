"""A procedure as data: several writes that must survive a kill. `workflow/runner.py` carries one out.

No record says how far a run came. Each step asks the live objects, so a record cannot make a later run skip one.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from volgrow.core.errors import Refused, VolgrowError


class NotYet(Exception):
    """Raised by a step to be tried again. The message is shown as progress, and as the reason for a timeout."""


class Overtaken(Refused):
    """Another run has the record, so this one must neither go on nor undo anything."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """`act` is repeated until `is_done`. With no `act` the step is a wait; with no `is_done` it acts once a run."""

    sentence: str = ""  # for the plan, as an order: "evict pod db-0". A step without one is not shown
    is_done: Callable[[], Awaitable[bool]] | None = None
    act: Callable[[], Awaitable[object]] | None = None
    # Called whether or not the step was ever begun, so it looks before it writes.
    undo: Callable[[], Awaitable[object]] | None = None
    lasting: str = ""  # what has no undo once the step is done, as a clause: "the request for 2GiB stands"
    is_landmark: bool = False  # once it is done, a later run skips every step before it
    commits: bool = False  # once it is done, the only way out is forward
    has_deadline: bool = True  # False for work that takes as long as the data is large
    extra_seconds: float = 0  # beyond the timeout, such as a pod's grace period


class ProcedureRecord(Protocol):
    """What is stored so that another run, on any machine, can resume or abort."""

    @property
    def was_found(self) -> bool:
        """An earlier run left it."""

    async def check_free(self, note: Callable[[str], None]) -> None:
        """Raise `Overtaken` if a run is working on it, and `Refused` if it could not be stored. Changes nothing."""

    async def take(self) -> None:
        """Store it as this run's, or raise `Overtaken`."""

    async def renew(self) -> None:
        """Show that this run is alive, or raise `Overtaken`. Called often, so it writes only when that is due."""

    async def leave(self) -> None:
        """Keep it for a later run, which need not wait for this one."""

    async def remove(self) -> None: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Procedure:
    target: str
    title: str  # "offline resize"
    steps: Sequence[Step]
    record: ProcedureRecord
    ways_on: str  # how to resume and how to abort, for a run that must leave its record behind
    is_passing: Callable[[VolgrowError], bool]  # which errors are worth another try
    undo_only_releases: bool = False  # it stops no pod and replaces no object, so `abort` need not ask
    upkeep: Callable[[], Awaitable[object]] | None = None  # called every second while a run lasts


@dataclass(frozen=True, slots=True)
class Aborted:
    target: str
    title: str
    was_finished: bool  # it had passed the step that commits it
    lasting: tuple[str, ...] = ()
    is_dry_run: bool = False

    @property
    def fields(self) -> dict[str, Any]:
        """What programs see. Names here are promises."""
        done, foreseen = ("finished", "would-finish") if self.was_finished else ("undone", "would-undo")
        action = foreseen if self.is_dry_run else done
        return {"target": self.target, "procedure": self.title, "action": action, "lasting": self.lasting}

    @property
    def summary(self) -> str:
        was = "would be" if self.is_dry_run else "was"
        if self.was_finished:
            return f"{self.target}: the {self.title} was too far along to undo, so it {was} finished"
        remains = f", but {' and '.join(self.lasting)}, which cannot be undone" if self.lasting else ""
        return f"{self.target}: the {self.title} {was} undone{remains}"
