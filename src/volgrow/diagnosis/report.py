"""The verdict on one volume."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from volgrow.core.view import VolumeView
from volgrow.diagnosis.drivers import Confidence


class State(StrEnum):
    READY = "ready"
    GROWING = "growing"
    WAITING = "waiting"
    FAILED = "failed"
    UNKNOWN = "unknown"  # pasted text does not show it


@dataclass(frozen=True, slots=True)
class Finding:
    cause: str
    summary: str
    evidence: tuple[str, ...]
    clears_itself: bool | None
    remedy: str  # prose, with each command on a line of its own, indented
    confidence: Confidence = "certain"


class Unseen(str):
    """A phrase of a view's `unseen` that ends in the command that would show the thing."""

    __slots__ = ("command", "thing")
    command: str
    thing: str

    @classmethod
    def until(cls, thing: str, command: str) -> Self:
        phrase = cls(f"{thing}: {command}")
        phrase.thing, phrase.command = thing, command
        return phrase


@dataclass(frozen=True, slots=True)
class AutoscaleVerdict:
    """What the autoscaler would decide now, with its default flags."""

    verdict: str
    detail: str
    limit_bytes: int | None


@dataclass(frozen=True, slots=True)
class Report:
    view: VolumeView
    state: State
    cause: str | None
    findings: tuple[Finding, ...]  # most important first
    passing: bool = False  # the wait may end at any moment, with nobody's help
    is_outage: bool = False
    autoscaling: AutoscaleVerdict | None = None  # only `explain` looks for it

    @property
    def settled(self) -> bool:
        """Following the resize any longer is pointless."""
        return self.state is not State.GROWING and not self.passing

    @property
    def needs_attention(self) -> bool:
        return self.state is not State.READY or self.cause is not None
