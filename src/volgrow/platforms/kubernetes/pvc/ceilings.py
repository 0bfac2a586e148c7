"""How far a PVC that is short of room could grow, so that the size on offer would be granted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from volgrow.core.view import Ceiling, VolumeView
from volgrow.diagnosis.drivers import driver_facts
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import Object, Part
from volgrow.kube.resources import QUOTAS, Resource
from volgrow.platforms.kubernetes.facts import PvcView
from volgrow.platforms.kubernetes.objects import Storage
from volgrow.platforms.kubernetes.pvc.quotas import Quota, quota_ceilings
from volgrow.platforms.kubernetes.pvc.views import accepted_size

T = TypeVar("T")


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
