"""A StatefulSet with every field kept, so that it can be created again exactly."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import msgspec

from volgrow.core.errors import BadInput, Refused
from volgrow.core.sizes import format_request
from volgrow.kube.objects import FullMetadata
from volgrow.kube.resources import STATEFULSETS, Json
from volgrow.platforms.kubernetes.pvc.views import accepted_size
from volgrow.platforms.kubernetes.statefulsets import StatefulSet

WHOLE_SETS = STATEFULSETS.read_as(Json)
Sizes = Mapping[str, int]  # bytes, by the claim template's name

_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "ownerReferences")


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

    def covers(self, sizes: Sizes) -> bool:
        return all(self.sizes.get(template, 0) >= size for template, size in sizes.items())

    def choose_template(self, wanted: str | None) -> str:
        names = list(self.sizes)
        if not names:
            raise Refused(f"{self.target} has no claim template; grow the claims that its pods name, as pvc/NAME")
        if wanted is None and len(names) > 1:
            raise BadInput(f"{self.target} has several claim templates; choose with --template: {', '.join(names)}")
        if wanted is not None and wanted not in names:
            raise BadInput(f"{self.target} has no claim template {wanted!r}; it has: {', '.join(names)}")
        return wanted or names[0]

    def with_sizes(self, sizes: Sizes) -> "Definition":
        """A manifest that differs only in larger templates, and in lacking what the server sets."""
        spec = copy.deepcopy(self.fields["spec"])
        for template in spec["volumeClaimTemplates"]:
            name = template["metadata"]["name"]
            if sizes.get(name, 0) > self.sizes[name]:
                template["spec"]["resources"]["requests"]["storage"] = format_request(sizes[name])
        metadata = {key: value for key, value in self.fields["metadata"].items() if key in _KEPT_METADATA}
        identity = {"apiVersion": STATEFULSETS.api_version, "kind": STATEFULSETS.kind}
        return Definition(identity | {"metadata": metadata, "spec": spec})
