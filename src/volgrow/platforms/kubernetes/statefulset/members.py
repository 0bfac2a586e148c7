"""A StatefulSet's claims, and the views that `status` and `explain` show of them and of the set."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from volgrow.core.errors import NotFound
from volgrow.core.targets import Scope
from volgrow.core.view import VolumeView
from volgrow.diagnosis.refusals import refusal
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.platforms.kubernetes.facts import ClusterFacts, PvcView, StatefulSetView
from volgrow.platforms.kubernetes.pvc.objects import PVCS, DetailedPvc
from volgrow.platforms.kubernetes.pvc.platform import PvcPlatform, open_platform
from volgrow.platforms.kubernetes.rulebook import RULEBOOK
from volgrow.platforms.kubernetes.situation import PvcSituation
from volgrow.platforms.kubernetes.statefulset.definition import WHOLE_SETS, Definition
from volgrow.platforms.kubernetes.statefulset.records import (
    RECORD_LABEL,
    RECORDS,
    SAVED_COPY,
    DamagedCopy,
    Found,
    find_set,
    read_saved_copy,
    saved_copy_name,
    saved_set_name,
)
from volgrow.workflow.platform import PlatformOptions

_Key = tuple[str, str]  # a set's namespace and name


@dataclass(frozen=True, slots=True)
class _Located:
    found: list[Found]
    unseen: tuple[str, ...] = ()
    damage: dict[_Key, str] = field(default_factory=dict)  # what is wrong with each saved copy that cannot be read


def _key(definition: Definition) -> _Key:
    return definition.metadata.namespace, definition.metadata.name


async def _locate(client: ApiClient, name: str, namespace: str) -> _Located:
    """One set. Whoever may not read ConfigMaps still sees a set that exists."""
    try:
        found = await find_set(client, name, namespace)
    except DamagedCopy as error:
        fields = await client.find(WHOLE_SETS, name, namespace)
        return _Located([Found(Definition(fields), None)] if fields else [], damage={(namespace, name): str(error)})
    except ApiError as error:
        fields = await client.find(WHOLE_SETS, name, namespace) if error.missing_permission else None
        if fields is None:
            raise
        return _Located([Found(Definition(fields), None)], (_unseen_copy(error),))
    if found is None:
        raise NotFound(f"sts/{name} does not exist in namespace {namespace}")
    return _Located([found])


async def find_for_resize(platform: PvcPlatform, name: str, namespace: str) -> Found:
    located = await _locate(platform.client, name, namespace)
    for key, problem in located.damage.items():
        raise refusal("saved-copy-damaged", _damage_view(platform, key, problem, None), problem)
    return located.found[0]


def _unseen_copy(error: ApiError) -> str:
    return f"whether a recreation was interrupted: {error}"


async def _locate_all(client: ApiClient, namespace: str | None, selector: str | None) -> _Located:
    sets = map(Definition, (await client.list(WHOLE_SETS, namespace, labels=selector)).items)
    live = {_key(each): each for each in sets}
    try:
        records = (await client.list(RECORDS, namespace, labels=f"{RECORD_LABEL}={SAVED_COPY}")).items
    except ApiError as error:
        if not error.missing_permission:
            raise
        return _Located([Found(each, None) for each in live.values()], (_unseen_copy(error),))
    saved, damage = {}, {}
    for record in records:
        key = record.metadata.namespace, saved_set_name(record) or ""
        if key[1] and (key in live or not selector):
            try:
                saved[key] = read_saved_copy(record)
            except DamagedCopy as error:
                damage[key] = str(error)
    return _Located([Found(live.get(key), saved.get(key)) for key in sorted(live.keys() | saved.keys())], (), damage)


def members_of(definition: Definition, template: str, claims: Sequence[DetailedPvc]) -> list[DetailedPvc]:
    """By ordinal. Claims that a scale-down left are included, since they come back with the replica."""
    members = []
    for claim in claims:
        metadata = claim.metadata
        place = definition.parsed.place_of(metadata.name, metadata.labels)
        if place and place[0] == template and metadata.namespace == definition.metadata.namespace:
            members.append((place[1], claim))
    return [claim for _, claim in sorted(members, key=lambda member: member[0])]


def set_view(platform: PvcPlatform, found: Found, template: str, members: Sequence[VolumeView]) -> PvcView:
    """One template of the set. Its size is what a new replica gets, or will get once the set has been recreated."""
    definition = found.definition
    size_bytes = definition.sizes[template]
    # A claim that was rounded up to the template's size asks for less, and needs nothing.
    requests = {
        size_bytes if (each.requested_bytes or 0) < size_bytes <= (each.capacity_bytes or 0) else each.requested_bytes
        for each in members
        if not PvcSituation(each).request_is_in_doubt
    }
    facts = ClusterFacts(
        statefulset=definition.metadata.name,
        template_name=template if len(definition.sizes) > 1 else None,
        template_bytes=size_bytes,
        member_requests=tuple(sorted(filter(None, requests))),
        recreation_unfinished=found.saved is not None,
    )
    return _view(platform, _key(definition), size_bytes, facts)


def _damage_view(platform: PvcPlatform, key: _Key, problem: str, view: PvcView | None) -> PvcView:
    """`view` is the set's own, or None if it is absent, when nothing is known of it but its name."""
    evidence = (problem,) if view else (problem, "the set is absent, so nothing replaces a pod that fails")
    view = view or _view(platform, key, None, ClusterFacts(statefulset=key[1]))
    return replace(view, cluster=replace(view.cluster, saved_copy=saved_copy_name(key[1]), saved_copy_damage=evidence))


def _view(platform: PvcPlatform, key: _Key, size_bytes: int | None, facts: ClusterFacts) -> PvcView:
    return StatefulSetView(
        rulebook=RULEBOOK,
        name=key[1],
        namespace=key[0],
        now=datetime.now(UTC),
        requested_bytes=size_bytes,
        volume_bytes=None,
        capacity_bytes=size_bytes,
        command_flags=platform.command_flags,
        cluster=facts,
    )


class StatefulSetPlatform(PvcPlatform):
    async def views(self, name: str | None) -> list[VolumeView]:
        """For each claim template of that set, or of all in scope: a view of the set, then those of its claims."""
        client, scope = self.client, self.scope
        namespace = scope.namespace_or(client.config.namespace)
        if name and namespace:
            located = await _locate(client, name, namespace)
        else:
            located = await _locate_all(client, namespace, scope.selector)
        claims: dict[str, list[DetailedPvc]] = {}
        for claim in (await client.list(PVCS, namespace)).items:
            claims.setdefault(claim.metadata.name.rpartition("-")[0], []).append(claim)
        groups = []
        for found in located.found:
            for template in found.definition.sizes:
                namesakes = claims.get(found.definition.parsed.claim_prefix(template), [])
                groups.append((found, template, members_of(found.definition, template, namesakes)))
        if name and located.found and not groups:
            located.found[0].definition.choose_template(None)  # says that it has none
        read = iter(await self.views_of([claim for _, _, members in groups for claim in members]))
        views: list[VolumeView] = []
        for found, template, members in groups:
            member_views = [next(read) for _ in members]
            whole_set = replace(set_view(self, found, template, member_views), unseen=located.unseen)
            if problem := located.damage.get(key := _key(found.definition)):
                whole_set = _damage_view(self, key, problem, whole_set)
            views += [whole_set, *member_views]
        absent = located.damage.keys() - {_key(found.definition) for found in located.found}
        return views + [_damage_view(self, key, located.damage[key], None) for key in sorted(absent)]


@asynccontextmanager
async def open_statefulsets(scope: Scope, options: PlatformOptions) -> AsyncIterator[StatefulSetPlatform]:
    async with open_platform(scope, options) as platform:
        yield StatefulSetPlatform(platform.client, scope, options)
