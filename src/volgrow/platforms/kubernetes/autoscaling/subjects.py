"""Claims as the autoscaler would see them, for a command that looks once and may lack permissions."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from volgrow.core.errors import BadInput
from volgrow.core.growth.policy import PolicySettings
from volgrow.core.view import Fault, Layer, VolumeView
from volgrow.kube.cache import Lister
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import Object
from volgrow.kube.resources import NAMESPACES, Resource
from volgrow.platforms.kubernetes.autoscaling.annotations import read_record
from volgrow.platforms.kubernetes.autoscaling.sources import PolicySources, annotated, can_grow
from volgrow.platforms.kubernetes.facts import PvcView, as_pvc
from volgrow.platforms.kubernetes.objects import STORAGE_CLASSES
from volgrow.platforms.kubernetes.pvc.objects import PVCS, STATEFULSETS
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


async def read_sources(lister: Lister, namespace: str | None, unseen: list[str] | None = None) -> PolicySources:
    """With `unseen`, a kind that cannot be read is noted there. Otherwise it raises: it may hold the lowest limit."""

    async def read(resource: Resource[T], name: str | None = None) -> list[T]:
        try:
            return await lister.read(resource, namespace, name)
        except ApiError:
            if unseen is None:
                raise
            unseen.append(resource.kind)
            return []

    return PolicySources(await read(STATEFULSETS), await read(NAMESPACES, namespace), await read(STORAGE_CLASSES))


async def read_subjects(lister: Lister, views: Sequence[VolumeView]) -> list[Subject]:
    """Of the claims among some views in one namespace. It takes four requests, however many they are."""
    wanted = {as_pvc(view).cluster.uid: as_pvc(view) for view in views if view.kind == PvcView.kind}
    if not wanted:
        return []
    first, unseen, subjects = next(iter(wanted.values())), list[str](), []
    claims, sources = await asyncio.gather(
        lister.read(PVCS, first.namespace, first.name if len(wanted) == 1 else None),
        read_sources(lister, first.namespace, unseen),
    )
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
