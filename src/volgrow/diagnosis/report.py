"""The verdict on one volume."""

from dataclasses import dataclass
from enum import StrEnum

from volgrow.core.view import VolumeView


class State(StrEnum):
    READY = "ready"
    GROWING = "growing"
    WAITING = "waiting"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Finding:
    cause: str
    summary: str
    evidence: tuple[str, ...]
    clears_itself: bool | None
    remedy: str  # prose, with each command on a line of its own, indented


@dataclass(frozen=True, slots=True)
class Report:
    view: VolumeView
    state: State
    cause: str | None
    findings: tuple[Finding, ...]  # most important first
    passing: bool = False  # the wait may end at any moment, with nobody's help
    is_outage: bool = False

    @property
    def settled(self) -> bool:
        """Following the resize any longer is pointless."""
        return self.state is not State.GROWING and not self.passing

    @property
    def needs_attention(self) -> bool:
        return self.state is not State.READY or self.cause is not None
