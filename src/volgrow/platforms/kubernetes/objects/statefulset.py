"""StatefulSets, and which claims belong to one. Nothing records that: it follows from their names and labels."""

import re
from collections.abc import Mapping

from msgspec import field

from volgrow.kube.objects import FullObject, Object, Part
from volgrow.platforms.kubernetes.objects.minimal import PvcSpec

_ORDINAL = re.compile("0|[1-9][0-9]{0,9}")


class _LabelRequirement(Part, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        is_in, exists = labels.get(self.key) in self.values, self.key in labels
        return {"In": is_in, "NotIn": not is_in, "Exists": exists, "DoesNotExist": not exists}.get(self.operator, False)


class Selector(Part, frozen=True):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[_LabelRequirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(e.matches(labels) for e in self.match_expressions)


class ClaimTemplate(Object, frozen=True):
    spec: PvcSpec = PvcSpec()


class Ordinals(Part, frozen=True):
    start: int = 0


class StatefulSetSpec(Part, frozen=True):
    selector: Selector = field(default_factory=Selector)
    volume_claim_templates: tuple[ClaimTemplate, ...] = ()
    replicas: int = 1
    ordinals: Ordinals = Ordinals()


class StatefulSet(FullObject, frozen=True):
    spec: StatefulSetSpec = field(default_factory=StatefulSetSpec)

    @property
    def ordinals(self) -> range:
        return range(self.spec.ordinals.start, self.spec.ordinals.start + self.spec.replicas)

    def claim_prefix(self, template: str) -> str:
        """The name of that template's claims, up to the dash before the ordinal."""
        return f"{template}-{self.metadata.name}"

    def place_of(self, claim_name: str, claim_labels: Mapping[str, str]) -> tuple[str, int] | None:
        """The template and the ordinal of a claim in this namespace, or None if it is not a member.

        A replica uses whichever claim has its name, such as one restored by hand. Beyond the replicas the name is
        ambiguous: template `data` of set `db-main` and template `data-db` of set `main` both give `data-db-main-7`.
        There the selector decides. The controller copies only its `matchLabels` to a claim, so without any, nothing
        shows whose a claim is.
        """
        place = self._place_by_name(claim_name)
        is_labelled = bool(self.spec.selector.match_labels) and self.spec.selector.matches(claim_labels)
        return place if place and (is_labelled or place[1] in self.ordinals) else None

    def _place_by_name(self, claim_name: str) -> tuple[str, int] | None:
        prefix, _, ordinal = claim_name.rpartition("-")
        for template in self.spec.volume_claim_templates:
            if prefix == self.claim_prefix(template.metadata.name) and _ORDINAL.fullmatch(ordinal):
                return template.metadata.name, int(ordinal)
        return None
