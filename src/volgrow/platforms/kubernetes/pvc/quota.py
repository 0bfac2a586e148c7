"""What ResourceQuotas and LimitRanges leave room for. The server checks one PVC at a time, and would refuse midway."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from msgspec import field

from volgrow.core.sizes import format_exact
from volgrow.core.view import Ceiling, VolumeView
from volgrow.diagnosis.drivers import driver_facts
from volgrow.diagnosis.refusals import refusal
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import Object, Part
from volgrow.kube.resources import QUOTAS, Resource
from volgrow.platforms.kubernetes.causes.facts import ClusterFacts, PvcView, as_pvc
from volgrow.platforms.kubernetes.objects.minimal import Storage
from volgrow.platforms.kubernetes.view.build import accepted_size
from volgrow.workflow.changes import Plan

T = TypeVar("T")


class _Scope(Part, frozen=True):
    scope_name: str
    operator: str = "Exists"
    values: frozenset[str] = frozenset()

    def covers(self, claim: ClusterFacts) -> bool:
        if self.scope_name != "VolumeAttributesClass":  # the others are about pods, and match no claim even if negated
            return False
        names = set(claim.attributes_classes)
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

    def covers(self, claim: ClusterFacts) -> bool:
        return all(scope.covers(claim) for scope in (*map(_Scope, self.scopes), *self.scope_selector.match_expressions))


class _QuotaStatus(Part, frozen=True):
    hard: dict[str, str] = field(default_factory=dict)
    used: dict[str, str] = field(default_factory=dict)


class Quota(Object, frozen=True):
    spec: _QuotaSpec = _QuotaSpec()
    status: _QuotaStatus = field(default_factory=_QuotaStatus)


async def read_quotas(client: ApiClient, namespace: str | None, warn: Callable[[str], None]) -> list[Quota]:
    try:
        return (await client.list(QUOTAS.read_as(Quota), namespace)).items
    except ApiError as error:
        if not error.missing_permission:
            raise
        warn(f"warning: quota is checked for each claim, but not for their sum: {error}")
        return []


def _keys(quota: Quota, view: VolumeView) -> list[str]:
    """The quota's limits that this PVC is charged to."""
    pvc = as_pvc(view).cluster
    keys = ("requests.storage", f"{pvc.class_name}.storageclass.storage.k8s.io/requests.storage")
    applies = view.namespace == quota.metadata.namespace and quota.spec.covers(pvc)
    return [key for key in keys if applies and key in quota.status.hard]


def _left(quota: Quota, key: str) -> int:
    return max(accepted_size(quota.status.hard[key]) - accepted_size(quota.status.used.get(key, "0")), 0)


def _charged(view: VolumeView) -> int:
    return max(view.requested_bytes or 0, view.allocated_bytes or 0)


def quota_ceilings(quotas: Sequence[Quota], view: VolumeView) -> list[Ceiling]:
    return [
        Ceiling(_charged(view) + _left(quota, key), f"the quota {quota.metadata.name}")
        for quota in quotas
        for key in _keys(quota, view)
    ]


def _increases(quota: Quota, plans: Sequence[Plan]) -> dict[str, int]:
    """What the plans add to each of the quota's limits."""
    increases: dict[str, int] = {}
    for plan in plans:
        increase = (plan.size_bytes or 0) - _charged(plan.view)
        for key in _keys(quota, plan.view) if increase > 0 else ():
            increases[key] = increases.get(key, 0) + increase
    return increases


def check_quotas(quotas: Sequence[Quota], plans: Sequence[Plan], whole_set: VolumeView | None = None) -> None:
    """A refusal names the set, or without one the namespace's first claim."""
    for quota in quotas:
        nearby = [plan for plan in plans if plan.view.namespace == quota.metadata.namespace]
        for key, increase in _increases(quota, nearby).items():
            left = _left(quota, key)
            if increase > left:
                detail = (
                    f"the claims need {format_exact(increase)} more together, and the quota {quota.metadata.name} "
                    f"has {format_exact(left)} left of {key}"
                )
                raise refusal("quota-exceeded", whole_set or nearby[0].view, detail)


class _Limit(Part, frozen=True):
    type: str = ""
    max: Storage = Storage()


class _LimitRangeSpec(Part, frozen=True):
    limits: tuple[_Limit, ...] = ()


class _LimitRange(Object, frozen=True):
    spec: _LimitRangeSpec = _LimitRangeSpec()


_LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges", _LimitRange)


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


def _ceilings(view: VolumeView, quotas: Sequence[Quota], ranges: Sequence[_LimitRange]) -> tuple[Ceiling, ...]:
    ceilings = quota_ceilings(quotas, view)
    ceilings += [
        Ceiling(accepted_size(limit.max.storage), f"the LimitRange {each.metadata.name}")
        for each in ranges
        for limit in each.spec.limits
        if each.metadata.namespace == view.namespace and limit.type == "PersistentVolumeClaim" and limit.max.storage
    ]
    if (known := driver_facts(view.driver)) and known.max_bytes:
        ceilings.append(Ceiling(known.max_bytes, known.title))
    return (*view.ceilings, *ceilings)


async def with_ceilings(client: ApiClient, views: Sequence[PvcView]) -> list[VolumeView]:
    namespaces = {view.namespace for view in views if _may_need_room(view)}
    if not namespaces:
        return list(views)
    namespace = namespaces.pop() if len(namespaces) == 1 else None
    unseen: list[str] = []
    quotas = await _listed(client, QUOTAS.read_as(Quota), namespace, unseen)
    ranges = await _listed(client, _LIMIT_RANGES, namespace, unseen)
    return [
        replace(view, ceilings=_ceilings(view, quotas, ranges), unseen=(*view.unseen, *unseen))
        if _may_need_room(view)
        else view
        for view in views
    ]
