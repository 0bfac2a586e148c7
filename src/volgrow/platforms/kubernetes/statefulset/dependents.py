"""A StatefulSet's pods and claims, which must pass from the old set to the new one undisturbed."""

from http import HTTPStatus

from volgrow.core.errors import Refused
from volgrow.core.text import one_line
from volgrow.kube.client import ApiClient, PatchType
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import FullObject
from volgrow.platforms.kubernetes.objects.minimal import PODS, PVCS
from volgrow.platforms.kubernetes.statefulset.definition import WHOLE_SETS, Definition
from volgrow.platforms.kubernetes.statefulset.records import Before
from volgrow.platforms.kubernetes.statefulset.vetting import harm_to_pod, ordinal_of
from volgrow.workflow.procedure import NotYet

_PODS = PODS.read_as(FullObject)
_CLAIMS = PVCS.read_as(FullObject)
_OUR_MANAGER = "volgrow"  # the server takes it from the User-Agent


def _is_owned(dependent: FullObject, uid: str) -> bool:
    return any(owner.uid == uid for owner in dependent.metadata.owner_references)


def _awaits_adoption(pod: FullObject, definition: Definition) -> bool:
    metadata = pod.metadata
    is_free = not metadata.deletion_timestamp and not any(owner.controller for owner in metadata.owner_references)
    return (
        ordinal_of(pod, definition) is not None and is_free and definition.parsed.spec.selector.matches(metadata.labels)
    )


async def take_note(client: ApiClient, live: Definition) -> Before:
    uid, namespace = live.metadata.uid, live.metadata.namespace
    pods = [pod.metadata for pod in (await client.list(_PODS, namespace)).items if _is_owned(pod, uid)]
    claims = [claim.metadata for claim in (await client.list(_CLAIMS, namespace)).items]
    return Before(
        uid=uid,
        revision=live.status.get("updateRevision", ""),
        pods={pod.name: pod.uid for pod in pods},
        claims={claim.name: claim.uid for claim in claims if live.parsed.place_of(claim.name, claim.labels)},
        managed_fields=live.fields["metadata"].get("managedFields", []),
    )


async def prepare_for_successor(client: ApiClient, manifest: Definition, before: Before) -> None:
    """The garbage collector orphans only the dependents that it knows of, and would later collect the others."""
    name, namespace = manifest.metadata.name, manifest.metadata.namespace
    for resource in (_CLAIMS, _PODS):
        for each in (await client.list(resource, namespace)).items:
            # By name, since the set is absent, and a UID from a saved copy could be that of any other owner.
            old = [own for own in each.metadata.owner_references if (own.kind, own.name) == ("StatefulSet", name)]
            if references := [{"$patch": "delete", "uid": own.uid} for own in old if own.uid == before.uid]:
                patch = {"metadata": {"ownerReferences": references, "uid": each.metadata.uid}}
                await client.patch(resource, each.metadata.name, namespace, patch)
    for pod in (await client.list(_PODS, namespace)).items:
        if _awaits_adoption(pod, manifest) and (harm := harm_to_pod(before.revision, manifest, pod)):
            raise Refused(
                f"{manifest.target} is absent, and its saved copy is out of date: it would {harm}. "
                "Create the set from its own manifest."
            )


async def check_adoption(client: ApiClient, live: Definition, before: Before) -> str:
    """What differs from before, in a line. Raises `NotYet` until the new set has taken its pods."""
    if not live.is_observed:
        raise NotYet
    namespace = live.metadata.namespace
    pods = [pod for pod in (await client.list(_PODS, namespace)).items if not pod.metadata.deletion_timestamp]
    kept = [pod for pod in pods if before.pods.get(pod.metadata.name) == pod.metadata.uid]
    if any(_awaits_adoption(pod, live) for pod in kept):
        raise NotYet
    await _restore_field_owners(client, live, before)
    claims = {
        each.metadata.uid
        for each in (await client.list(_CLAIMS, namespace)).items
        if not each.metadata.deletion_timestamp
    }
    differences = [
        *(f"pod {name} was replaced" for name in sorted(before.pods.keys() - {pod.metadata.name for pod in kept})),
        *(f"pod {pod.metadata.name} left the set" for pod in kept if not _is_owned(pod, live.metadata.uid)),
        *(f"pvc/{name} was deleted" for name, uid in before.claims.items() if uid not in claims),
        *(["its revision changed"] if live.status.get("updateRevision") != before.revision else []),
    ]
    if differences:
        return f"warning: {live.target}: since it was saved, {one_line(', '.join(differences))}"
    return f"{live.target}: has the same pods, claims and revision"


async def _restore_field_owners(client: ApiClient, live: Definition, before: Before) -> None:
    """Its creator owns every field, with which the next server-side apply of the manifest would conflict."""
    entries = live.fields["metadata"].get("managedFields", [])
    if {each.get("manager") for each in entries if "subresource" not in each} == {
        _OUR_MANAGER
    } and before.managed_fields:
        metadata = {"resourceVersion": live.metadata.resource_version, "managedFields": before.managed_fields}
        try:
            await client.patch(
                WHOLE_SETS, live.metadata.name, live.metadata.namespace, {"metadata": metadata}, PatchType.MERGE
            )
        except ApiError as error:
            if error.status not in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):  # as from a damaged copy
                raise
