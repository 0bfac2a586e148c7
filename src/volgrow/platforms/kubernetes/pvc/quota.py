"""What ResourceQuotas and LimitRanges leave room for. The server checks one PVC at a time, and would refuse midway."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import field

from volgrow.core.errors import Refused
from volgrow.core.sizes import MAX_BYTES, format_exact
from volgrow.core.view import Ceiling, VolumeView
from volgrow.diagnosis.refusals import refusal
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import Object, Part
from volgrow.kube.resources import QUOTAS, Json, Resource
from volgrow.platforms.kubernetes.causes.facts import PvcView, as_pvc
from volgrow.platforms.kubernetes.objects.full import DetailedPvc, accepted_size
from volgrow.platforms.kubernetes.objects.minimal import Storage
from volgrow.workflow.changes import Plan

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Charge:
    """What a PVC, or its growth, counts for."""

    namespace: str | None
    class_name: str | None
    attributes_classes: Sequence[str]
    size_bytes: int
    claims: int = 1

    @classmethod
    def of(cls, pvc: DetailedPvc) -> "Charge":
        size_bytes = max(pvc.requested_bytes, accepted_size(pvc.status.allocated_resources.storage))
        return cls(pvc.metadata.namespace, pvc.class_name, pvc.attributes_classes, size_bytes)

    @classmethod
    def of_new(cls, namespace: str, manifest: Json) -> "Charge":
        return replace(cls.of(msgspec.convert(manifest, DetailedPvc)), namespace=namespace)

    @classmethod
    def of_growth(cls, view: VolumeView, size_bytes: int) -> "Charge":
        facts, added_bytes = as_pvc(view).cluster, max(size_bytes - _charged(view), 0)
        return cls(view.namespace, facts.class_name, facts.attributes_classes, added_bytes, claims=0)


class _Scope(Part, frozen=True):
    scope_name: str
    operator: str = "Exists"
    values: frozenset[str] = frozenset()

    def covers(self, charge: Charge) -> bool:
        if self.scope_name != "VolumeAttributesClass":  # the others are about pods, and match no claim even if negated
            return False
        names = set(charge.attributes_classes)
        match self.operator:
            case "In":
                return bool(names & self.values)
            case "NotIn":
                return not names or bool(names - self.values)
            case "DoesNotExist":
                return not names
        return bool(names)


class _ScopeSelector(Part, frozen=True):
    match_expressions: tuple[_Scope, ...] = ()


class _QuotaSpec(Part, frozen=True):
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = _ScopeSelector()

    def covers(self, charge: Charge) -> bool:
        return all(
            scope.covers(charge) for scope in (*map(_Scope, self.scopes), *self.scope_selector.match_expressions)
        )


class _QuotaStatus(Part, frozen=True):
    hard: dict[str, str] = field(default_factory=dict)
    used: dict[str, str] = field(default_factory=dict)


class Quota(Object, frozen=True):
    spec: _QuotaSpec = _QuotaSpec()
    status: _QuotaStatus = field(default_factory=_QuotaStatus)

    def amounts(self, charge: Charge) -> Counter[str]:
        """What that adds to each of this quota's limits."""
        if charge.namespace != self.metadata.namespace or not self.spec.covers(charge):
            return Counter()
        amounts = {"requests.storage": charge.size_bytes, "persistentvolumeclaims": charge.claims}
        amounts |= {f"{charge.class_name}.storageclass.storage.k8s.io/{key}": each for key, each in amounts.items()}
        amounts["count/persistentvolumeclaims"] = charge.claims
        return Counter({key: amount for key, amount in amounts.items() if key in self.status.hard})

    def left(self, key: str, freed: int = 0) -> int:
        return max(accepted_size(self.status.hard[key]) - accepted_size(self.status.used.get(key)) + freed, 0)


async def read_quotas(client: ApiClient, namespace: str | None, warn: Callable[[str], None]) -> list[Quota]:
    try:
        return (await client.list(QUOTAS.read_as(Quota), namespace)).items
    except ApiError as error:
        if not error.missing_permission:
            raise
        warn(f"warning: quota is checked for each claim, but not for their sum: {error}")
        return []


def _charged(view: VolumeView) -> int:
    return max(view.requested_bytes or 0, view.allocated_bytes or 0)


class _Shortfall(NamedTuple):
    namespace: str
    key: str
    needed: str
    has: str


def _shortfall(quotas: Sequence[Quota], added: Sequence[Charge], freed: Sequence[Charge] = ()) -> _Shortfall | None:
    for quota in quotas:
        needed, returned = (sum(map(quota.amounts, each), Counter[str]()) for each in (added, freed))
        for key, amount in sorted(needed.items()):
            if amount > (left := quota.left(key, returned[key])):
                spell = format_exact if key.endswith("storage") else str
                has = f"the quota {quota.metadata.name} has {spell(left) if left else 'none'} left"
                return _Shortfall(quota.metadata.namespace, key, spell(amount), has)
    return None


def check_quotas(quotas: Sequence[Quota], plans: Sequence[Plan], whole_set: VolumeView | None = None) -> None:
    """A refusal names the set, or without one the namespace's first claim."""
    if lack := _shortfall(quotas, [Charge.of_growth(plan.view, plan.size_bytes or 0) for plan in plans]):
        view = whole_set or next(plan.view for plan in plans if plan.view.namespace == lack.namespace)
        detail = f"the claims need {lack.needed} more together, and {lack.has} of {lack.key}"
        raise refusal("quota-exceeded", view, detail)


def check_room(quotas: Sequence[Quota], target: str, added: Sequence[Charge], freed: Sequence[Charge] = ()) -> None:
    """For new PVCs, beside or in place of others."""
    if lack := _shortfall(quotas, added, freed):
        reason = f"this needs {lack.needed} of {lack.key}, and {lack.has}"
        raise Refused(f"{target}: {reason}. Nothing was changed.", cause="quota-exceeded")


class _Limit(Part, frozen=True):
    type: str = ""
    min: Storage = Storage()
    max: Storage = Storage()


class _LimitRangeSpec(Part, frozen=True):
    limits: tuple[_Limit, ...] = ()


class LimitRange(Object, frozen=True):
    spec: _LimitRangeSpec = _LimitRangeSpec()

    @property
    def smallest_bytes(self) -> int:
        limits = (each for each in self.spec.limits if each.type == "PersistentVolumeClaim")
        return max((accepted_size(each.min.storage) for each in limits), default=0)


LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges", LimitRange)


def _may_need_room(view: PvcView) -> bool:
    """Wider than the causes, which spares a healthy PVC two lists."""
    usage = view.usage
    is_low = usage is not None and (usage.available_bytes * 8 < usage.filesystem_bytes or usage.inodes_free == 0)
    return is_low or view.seconds_until_full is not None or bool(view.cluster.crashes)


async def _listed(client: ApiClient, resource: Resource[T], namespace: str | None, unseen: list[str]) -> list[T]:
    try:
        return (await client.list(resource, namespace)).items
    except ApiError as error:
        unseen.append(f"{resource.plural}: {error}")
        return []


def _ceilings(view: VolumeView, quotas: Sequence[Quota], ranges: Sequence[LimitRange]) -> tuple[Ceiling, ...]:
    ceilings = [
        Ceiling(_charged(view) + quota.left(key), f"the quota {quota.metadata.name}")
        for quota in quotas
        for key in quota.amounts(Charge.of_growth(view, MAX_BYTES))
        if key.endswith("storage")
    ]
    ceilings += [
        Ceiling(accepted_size(limit.max.storage), f"the LimitRange {each.metadata.name}")
        for each in ranges
        for limit in each.spec.limits
        if each.metadata.namespace == view.namespace and limit.type == "PersistentVolumeClaim" and limit.max.storage
    ]
    return tuple(ceilings)


async def with_ceilings(
    client: ApiClient, views: Sequence[PvcView], wants: Callable[[PvcView], bool] = _may_need_room
) -> list[VolumeView]:
    namespaces = {view.namespace for view in views if wants(view)}
    if not namespaces:
        return list(views)
    namespace = namespaces.pop() if len(namespaces) == 1 else None
    unseen: list[str] = []
    quotas = await _listed(client, QUOTAS.read_as(Quota), namespace, unseen)
    ranges = await _listed(client, LIMIT_RANGES, namespace, unseen)
    return [
        replace(view, ceilings=_ceilings(view, quotas, ranges), unseen=tuple(dict.fromkeys((*view.unseen, *unseen))))
        if wants(view)
        else view
        for view in views
    ]
