"""Claims as the autoscaler would see them, for a command that looks once and may lack permissions."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from volgrow.core.errors import BadInput
from volgrow.core.growth.policy import PolicySettings
from volgrow.core.view import Fault, Layer, VolumeView
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import Object
from volgrow.kube.resources import NAMESPACES, STATEFULSETS, Resource
from volgrow.platforms.kubernetes.autoscaling.annotations import read_record
from volgrow.platforms.kubernetes.autoscaling.sources import PolicySources, annotated, can_grow
from volgrow.platforms.kubernetes.facts import PvcView, as_pvc
from volgrow.platforms.kubernetes.objects import STORAGE_CLASSES
from volgrow.platforms.kubernetes.pvc.objects import PVCS
from volgrow.platforms.kubernetes.statefulsets import StatefulSet
from volgrow.workflow.fleet import Subject

T = TypeVar("T", bound=Object)


def out_of_space(view: PvcView) -> Fault | None:
    """A crash that can only be about this claim. One that might be about another is too little to grow on."""
    for crash in view.cluster.crashes:
        if crash.no_space and crash.is_sole_volume:
            return Fault(
                Layer.NODE, f"container {crash.container} of pod {crash.pod} failed: {crash.no_space}", crash.at
            )
    return None


async def read_subjects(client: ApiClient, views: Sequence[VolumeView]) -> list[Subject]:
    """Of the claims among some views in one namespace. It takes four requests, however many they are."""
    wanted = {as_pvc(view).cluster.uid: as_pvc(view) for view in views if view.kind == PvcView.kind}
    if not wanted:
        return []
    first, unseen = next(iter(wanted.values())), list[str]()

    async def read(resource: Resource[T], name: str | None = None) -> list[T]:
        try:
            if name is None:
                return (await client.list(resource, first.namespace)).items
            return list(filter(None, [await client.find(resource, name, first.namespace)]))
        except ApiError:
            unseen.append(resource.kind)
            return []

    claims, sets, namespaces, classes = await asyncio.gather(
        read(PVCS, first.name if len(wanted) == 1 else None),
        read(STATEFULSETS.read_as(StatefulSet)),
        read(NAMESPACES, first.namespace),
        read(STORAGE_CLASSES),
    )
    sources, subjects = PolicySources(sets, namespaces, classes), []
    for claim in claims:
        if (view := wanted.get(claim.metadata.uid)) and can_grow(claim):
            subject = Subject(
                claim.metadata.uid, view, None, out_of_space=out_of_space(view), unseen=tuple(sorted(unseen))
            )
            try:
                if policy := sources.policy_of(claim, PolicySettings()):
                    record = read_record(annotated("pvc", claim), view.now)
                    subject = replace(subject, policy=policy, record=record, harm=sources.harm_of_growing(claim))
            except BadInput as error:
                subject = replace(subject, invalid=str(error))
            subjects.append(subject)
    return subjects
