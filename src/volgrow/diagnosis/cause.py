"""One row of the table of causes, and the rule that recognises a cause by a driver's words."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from volgrow.core.durations import format_age
from volgrow.core.failures import Code, code_in
from volgrow.core.view import Fault
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import Situation, Stage

Evidence = tuple[str, ...]
Rule = Callable[[Any], Evidence]  # takes its platform's `Situation`, and gives nothing when the cause does not apply


@dataclass(frozen=True, slots=True, kw_only=True)
class Cause:
    """Remedies are templates over `Wording`. A cause with no rule is only ever given as a refusal."""

    id: str
    summary: str
    state: State = State.FAILED
    clears_itself: bool | None = False
    passing: bool = False  # worth waiting for, when following a resize
    is_fault: bool = True
    is_outage: bool = False  # the workload suffers now, so `explain` exits 1 whatever the state
    rule: Rule | None = None
    remedy: str
    # Where a platform's own cause joins the shared ones. With a rule and no stage it is a remark, made at any stage.
    stages: tuple[Stage, ...] = ()
    before: str | None = None  # the id of a shared cause; otherwise it is tried before them all


@dataclass(frozen=True, slots=True)
class Says:
    """A rule that holds when the present error has one of these phrases or codes. " ... " stands for any text."""

    phrases: tuple[str, ...] = ()
    codes: tuple[Code, ...] = ()
    unless: Callable[[Situation], bool] | None = None

    def __call__(self, situation: Situation) -> Evidence:
        if self.unless and self.unless(situation):
            return ()
        return errors(situation) if situation.faults and self.matches(situation.faults[0]) else ()

    def matches(self, fault: Fault) -> bool:
        text = fault.message.lower()
        return code_in(fault.message) in self.codes or any(_contains(text, phrase) for phrase in self.phrases)


def says(*phrases: str, codes: tuple[Code, ...] = ()) -> Says:
    return Says(phrases, codes)


def _contains(text: str, phrase: str) -> bool:
    position = 0
    for part in phrase.lower().split(" ... "):
        position = text.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return True


def errors(situation: Situation) -> Evidence:
    """Each present error in full, since its wording may hold more than we recognise."""
    return tuple(describe_fault(situation, fault) for fault in situation.faults)


def describe_fault(situation: Situation, fault: Fault) -> str:
    age = situation.age(fault.at)
    return f"{fault.layer} error{'' if age is None else f', {format_age(age)} ago'}: {fault.message}"
