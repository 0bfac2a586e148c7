"""One platform's table of causes: the shared rows in its words, and its own."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from volgrow.core.view import VolumeView
from volgrow.diagnosis import causes as shared
from volgrow.diagnosis.cause import Cause, Rule
from volgrow.diagnosis.situation import Situation
from volgrow.diagnosis.wording import Wording


class Rulebook:
    def __init__(
        self,
        situation: Callable[[VolumeView], Situation],
        wording: Callable[[Any], Wording],
        *,
        causes: Sequence[Cause] = (),
        remedies: Mapping[str, str] | None = None,
        rules: Mapping[str, Rule | None] | None = None,
    ) -> None:
        """`remedies` and `rules` take the place of the shared ones, by the cause's id."""
        self.situation, self.wording, self.own_causes = situation, wording, causes
        self.by_id = shared.BY_ID | {cause.id: cause for cause in causes}
        for cause_id, remedy in (remedies or {}).items():
            self.by_id[cause_id] = replace(self.by_id[cause_id], remedy=remedy)
        for cause_id, rule in (rules or {}).items():
            self.by_id[cause_id] = replace(self.by_id[cause_id], rule=rule)
        self.by_stage = {
            stage: self._merged(rows, (cause for cause in causes if stage in cause.stages))
            for stage, rows in shared.BY_STAGE.items()
        }
        remarks = self._merged(shared.REMARKS, (cause for cause in causes if cause.as_remark or not cause.stages))
        self.remarks = [replace(cause, state=cause.as_remark or cause.state) for cause in remarks]

    def _merged(self, rows: Sequence[Cause], own: Iterable[Cause]) -> list[Cause]:
        places = {cause.id: place for place, cause in enumerate(rows)}
        placed = [(places.get(cause.before or "", 0), cause) for cause in own] + list(enumerate(rows))
        return [self.by_id[cause.id] for _, cause in sorted(placed, key=lambda each: each[0])]


def rulebook_of(view: VolumeView) -> Rulebook:
    assert isinstance(view.rulebook, Rulebook)
    return view.rulebook


def situation_of(view: VolumeView) -> Situation:
    return rulebook_of(view).situation(view)


def wording_of(view: VolumeView) -> Wording:
    return rulebook_of(view).wording(situation_of(view))
