"""The objects whose annotations bear on a claim: its StatefulSet, its namespace and its StorageClass."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from volgrow.core.growth.policy import Policy, PolicySettings
from volgrow.kube.objects import FullObject
from volgrow.platforms.kubernetes.autoscaling import autoresizer
from volgrow.platforms.kubernetes.autoscaling.annotations import AnnotatedObject, pvc_policy
from volgrow.platforms.kubernetes.ownership import operator_of
from volgrow.platforms.kubernetes.pvc.objects import DetailedPvc
from volgrow.platforms.kubernetes.pvc.views import accepted_size, class_name_of
from volgrow.platforms.kubernetes.statefulsets import StatefulSet


def annotated(kind: str, item: FullObject | DetailedPvc, *, is_shared: bool = False) -> AnnotatedObject:
    return AnnotatedObject(f"{kind}/{item.metadata.name}", item.metadata.annotations, is_shared)


def can_grow(claim: DetailedPvc) -> bool:
    return claim.status.phase == "Bound" and claim.metadata.deletion_timestamp is None


class PolicySources:
    def __init__(
        self, sets: Iterable[StatefulSet], namespaces: Iterable[FullObject], classes: Iterable[FullObject]
    ) -> None:
        self.namespaces = {each.metadata.name: annotated("namespace", each, is_shared=True) for each in namespaces}
        self._classes = {each.metadata.name: annotated("storageclass", each, is_shared=True) for each in classes}
        self._sets_by_prefix = defaultdict(list)
        for owner in sets:
            for template in owner.spec.volume_claim_templates:
                prefix = owner.claim_prefix(template.metadata.name)
                self._sets_by_prefix[owner.metadata.namespace, prefix].append(owner)

    def _sets_of(self, claim: DetailedPvc) -> list[tuple[StatefulSet, str]]:
        """Each with the claim's template. Where two sets give that name, the one whose replica uses it."""
        metadata = claim.metadata
        owners = self._sets_by_prefix.get((metadata.namespace, metadata.name.rpartition("-")[0]), ())
        places = [(owner, *place) for owner in owners if (place := owner.place_of(metadata.name, metadata.labels))]
        users = [(owner, template) for owner, template, ordinal in places if ordinal in owner.ordinals]
        return users or [(owner, template) for owner, template, _ in places]

    def harm_of_growing(self, claim: DetailedPvc) -> str | None:
        operator = operator_of(claim.metadata, *(owner.metadata for owner, _ in self._sets_of(claim)))
        return operator.harm if operator else None

    def policy_of(self, claim: DetailedPvc, flags: PolicySettings, *, every_class: bool = False) -> Policy | None:
        """Raises `BadInput` for an annotation that cannot be read. A block device has only a min-size to grow by."""
        own, above = annotated("pvc", claim), []
        for owner, template in self._sets_of(claim):
            templates = tuple(each.metadata.name for each in owner.spec.volume_claim_templates)
            own = replace(own, template=template, templates=templates)  # charts copy a set's annotations to its claims
            above.append(replace(annotated("sts", owner), template=template, templates=templates))
        storage_class = self._classes.get(class_name_of(claim) or "")
        above += filter(None, (self.namespaces.get(claim.metadata.namespace), storage_class))
        is_enabled = storage_class is not None and storage_class.annotations.get(autoresizer.ENABLED) == "true"
        policy = pvc_policy(
            own,
            above,
            flags,
            autoresizer_class=every_class or is_enabled,
            capacity_bytes=accepted_size(claim.status.capacity.storage or "0"),
        )
        return None if policy and claim.spec.volume_mode == "Block" and not policy.min_size_bytes else policy
