"""A StatefulSet with every field kept, so that it can be created again exactly."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import msgspec

from volgrow.core.errors import BadInput, Refused
from volgrow.core.sizes import format_request, format_size
from volgrow.kube.objects import FullMetadata
from volgrow.kube.resources import STATEFULSETS, Json
from volgrow.platforms.kubernetes.objects.statefulset import StatefulSet
from volgrow.platforms.kubernetes.view.build import accepted_size

WHOLE_SETS = STATEFULSETS.read_as(Json)
Sizes = Mapping[str, int]  # bytes, by the claim template's name

_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "ownerReferences")


@dataclass(frozen=True, slots=True)
class TemplateChange:
    size_bytes: int | None = None
    class_name: str | None = None
    may_shrink: bool = False  # only where the claims have moved to smaller volumes

    def apply(self, spec: Json) -> None:
        present = accepted_size(spec["resources"]["requests"]["storage"])
        if self.size_bytes and (self.size_bytes > present or (self.may_shrink and self.size_bytes < present)):
            spec["resources"]["requests"]["storage"] = format_request(self.size_bytes)
        if self.class_name is not None:
            spec["storageClassName"] = self.class_name

    def __str__(self) -> str:
        size = f"at {format_size(self.size_bytes)}" if self.size_bytes else ""
        return f"{size} in class {self.class_name}".strip() if self.class_name else size


TemplateChanges = Mapping[str, TemplateChange]  # by the claim template's name


@dataclass(frozen=True)
class Definition:
    fields: Json

    @cached_property
    def parsed(self) -> StatefulSet:
        return msgspec.convert(self.fields, StatefulSet)

    @property
    def metadata(self) -> FullMetadata:
        return self.parsed.metadata

    @property
    def target(self) -> str:
        return f"sts/{self.metadata.name}"

    @property
    def status(self) -> Json:
        return self.fields.get("status") or {}

    @property
    def is_observed(self) -> bool:
        """The controller has seen this version, so the status describes it."""
        return bool(self.status.get("observedGeneration", 0) >= self.metadata.generation)

    @cached_property
    def sizes(self) -> Sizes:
        return {
            template.metadata.name: accepted_size(template.spec.resources.requests.storage or "0")
            for template in self.parsed.spec.volume_claim_templates
        }

    def covers(self, changes: TemplateChanges) -> bool:
        return changes.keys() <= self.sizes.keys() and self.changed(changes).fields["spec"] == self.fields["spec"]

    def choose_template(self, wanted: str | None) -> str:
        names = list(self.sizes)
        if not names:
            raise Refused(f"{self.target} has no claim template; grow the claims that its pods name, as pvc/NAME")
        if wanted is None and len(names) > 1:
            raise BadInput(f"{self.target} has several claim templates; choose with --template: {', '.join(names)}")
        if wanted is not None and wanted not in names:
            raise BadInput(f"{self.target} has no claim template {wanted!r}; it has: {', '.join(names)}")
        return wanted or names[0]

    def changed(self, changes: TemplateChanges) -> "Definition":
        """A manifest that differs only in those templates, and in lacking what the server sets."""
        spec = copy.deepcopy(self.fields["spec"])
        for template in spec.get("volumeClaimTemplates", ()):
            if change := changes.get(template["metadata"].get("name", "")):
                change.apply(template["spec"])
        metadata = {key: value for key, value in self.fields["metadata"].items() if key in _KEPT_METADATA}
        identity = {"apiVersion": STATEFULSETS.api_version, "kind": STATEFULSETS.kind}
        return Definition(identity | {"metadata": metadata, "spec": spec})
