"""Proof that a StatefulSet can be replaced without disturbing a pod: by dry runs, and by validating a saved copy.

Whoever can write ConfigMaps can alter the copy. They need not be able to alter pods, PVCs or ControllerRevisions.
"""

import secrets
import shlex
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from http import HTTPStatus
from typing import Any

import msgspec

from volgrow.core.errors import BadInput, Refused
from volgrow.core.sizes import format_exact
from volgrow.core.text import one_line
from volgrow.kube.client import ApiClient, PatchType, Propagation
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import FullObject, OwnerReference, Part
from volgrow.kube.resources import Json, Resource
from volgrow.platforms.kubernetes.objects.full import PODS, PVCS, DetailedPvc, accepted_size
from volgrow.platforms.kubernetes.objects.minimal import Pod
from volgrow.platforms.kubernetes.objects.owners import operator_of, source_of
from volgrow.platforms.kubernetes.procedures.lock import passes_admission
from volgrow.platforms.kubernetes.pvc.records import RECORDS, find_labelled
from volgrow.platforms.kubernetes.statefulset.manifest import (
    MANIFEST_KEY,
    SAVED_COPY,
    WHOLE_SETS,
    Before,
    DamagedCopy,
    SavedCopy,
    SetManifest,
    Sizes,
    saved_copy_body,
    saved_copy_name,
    store_config_map,
)

_OTHERWISE = "--claims-only grows the claims and leaves the set alone"

REVISION_LABEL = "controller-revision-hash"
_REVISIONS = Resource("apps/v1", "ControllerRevision", "controllerrevisions", Json)
# Where a pod may not have more than its template. Admission adds to most other fields.
_EXACT_IN_CONTAINERS = ("command", "args")


def refuse_if_operated(manifest: SetManifest) -> None:
    if operator := operator_of(manifest.metadata):
        raise Refused(
            f"{manifest.target} {operator.description}\n"
            "Its claim template is the operator's, so only --claims-only can change its volumes."
        )


def advice_before(manifest: SetManifest) -> str | None:
    source = source_of(manifest.metadata)
    if source is None or source.pause is None:
        return None
    return (
        f"{manifest.target}: {source.name} may put the old size back while the set is absent, so {source.pause} first"
    )


class Method(Enum):
    IN_PLACE = auto()
    RECREATE = auto()
    # A policy that is tied to the set's name kept us from seeing what admission makes of the copy.
    RECREATE_UNCOMPARED = auto()


def template_patch(manifest: SetManifest) -> Json:
    return {"spec": {"volumeClaimTemplates": manifest.fields["spec"]["volumeClaimTemplates"]}}


def unsteadiness(live: SetManifest) -> str | None:
    """Pods that are not ready are no obstacle: a full disk is the usual reason to be here."""
    replicas, status = live.parsed.spec.replicas, live.status
    pods, updated = status.get("replicas", 0), status.get("updatedReplicas", 0)
    partition = live.fields["spec"].get("updateStrategy", {}).get("rollingUpdate", {}).get("partition")
    if not live.is_observed:
        return "its controller has not caught up with its last change"
    if pods != replicas:
        return f"it is scaling, with {pods} of {replicas} pods"
    if updated < replicas:
        # A new set would forget the old revision, and pods below a partition would come back on the new one.
        return f"a {'partitioned update' if partition else 'rollout'} has reached {updated} of {replicas} pods"
    return None


async def _can_edit(client: ApiClient, manifest: SetManifest) -> bool:
    name, namespace = manifest.metadata.name, manifest.metadata.namespace
    try:
        await client.patch(WHOLE_SETS, name, namespace, template_patch(manifest), PatchType.MERGE, dry_run=True)
    except ApiError as error:
        if error.status == HTTPStatus.UNPROCESSABLE_ENTITY or error.is_not_found:
            return False
        raise
    return True


async def _admitted_spec(client: ApiClient, manifest: SetManifest) -> Json | None:
    """Under the set's own name, a dry run ends in AlreadyExists and shows nothing."""
    metadata = manifest.fields["metadata"] | {"name": f"{manifest.metadata.name[:44]}-{secrets.token_hex(3)}"}
    try:
        body = manifest.fields | {"metadata": metadata}
        spec: Json = (await client.create(WHOLE_SETS, body, manifest.metadata.namespace, dry_run=True))["spec"]
    except ApiError as error:
        if error.is_transient:
            raise
        return None
    return spec


async def _dry_run_recreation(client: ApiClient, live: SetManifest, manifest: SetManifest) -> Method:
    name, namespace, uid = live.metadata.name, live.metadata.namespace, live.metadata.uid
    record = saved_copy_body(manifest, Before(uid, "", {}, {}, []), None)
    await client.list(PODS, namespace, fields=f"metadata.name={name}-0")
    await find_labelled(client, saved_copy_name(name), namespace, SAVED_COPY)
    await passes_admission(client.create(WHOLE_SETS, manifest.fields, namespace, dry_run=True))
    await passes_admission(
        client.delete(WHOLE_SETS, name, namespace, uid=uid, propagation=Propagation.ORPHAN, dry_run=True)
    )
    await passes_admission(store_config_map(client, namespace, record, dry_run=True))
    await passes_admission(client.update(RECORDS, saved_copy_name(name), namespace, record, dry_run=True))
    await passes_admission(client.delete(RECORDS, saved_copy_name(name), namespace, uid=uid, dry_run=True))
    admitted, spec = await _admitted_spec(client, manifest), manifest.fields["spec"]
    if admitted is None:
        return Method.RECREATE_UNCOMPARED
    # The server respells quantities, so claim templates are compared by their sizes.
    changed = [key for key in spec if key != "volumeClaimTemplates" and admitted.get(key) != spec[key]]
    if SetManifest({"spec": admitted}).sizes != manifest.sizes:
        changed.append("volumeClaimTemplates")
    if changed:
        raise Refused(
            f"{live.target} cannot be recreated as it is: admission would change spec.{changed[0]}, "
            f"which could restart its pods. {_OTHERWISE}."
        )
    return Method.RECREATE


def refuse_if_unsteady(live: SetManifest) -> None:
    if problem := unsteadiness(live):
        raise Refused(f"{live.target}: {problem}. Run this again when that is over; meanwhile {_OTHERWISE}.")


async def dry_run_change(client: ApiClient, live: SetManifest, manifest: SetManifest) -> Method:
    """Raises unless `live` can be given the templates of `manifest` now. Changes nothing."""
    try:
        if await _can_edit(client, manifest):
            return Method.IN_PLACE
        if finalizers := live.metadata.finalizers:
            raise Refused(f"{live.target} has the finalizer {finalizers[0]}, which acts on deletion. {_OTHERWISE}.")
        return await _dry_run_recreation(client, live, manifest)
    except ApiError as error:
        if error.is_transient:
            raise
        raise Refused(f"{live.target} cannot be recreated: {error}. {_OTHERWISE}.") from error


class _Container(Part, frozen=True):
    image: str = ""


class _PodSpec(Part, frozen=True):
    containers: tuple[_Container, ...]
    init_containers: tuple[_Container, ...] = ()
    service_account_name: str = "default"


class _PodTemplate(Part, frozen=True):
    spec: _PodSpec


class _Retention(Part, frozen=True):
    when_deleted: str = "Retain"
    when_scaled: str = "Retain"


class _ShownSpec(Part, frozen=True):
    template: _PodTemplate
    service_name: str = ""
    persistent_volume_claim_retention_policy: _Retention = _Retention()


def ordinal_of(pod: FullObject, manifest: SetManifest) -> int | None:
    set_name, _, ordinal = pod.metadata.name.rpartition("-")
    return int(ordinal) if set_name == manifest.metadata.name and ordinal.isdecimal() else None


def _first_difference(wanted: Any, actual: Any, path: str) -> str | None:
    """Where a pod lacks something that its template has."""
    if isinstance(wanted, dict) and isinstance(actual, dict | None):
        found = actual or {}
        keys = [*wanted, *(key for key in _EXACT_IN_CONTAINERS if "image" in wanted and key in found)]
        differences = (_first_difference(wanted.get(key), found.get(key), f"{path}.{key}") for key in keys)
        return next(filter(None, differences), None)
    if isinstance(wanted, list) and isinstance(actual, list) and all(isinstance(each, dict) for each in wanted):
        for item in wanted:
            if all(_first_difference(item, each, path) for each in actual):
                same_name = [each for each in actual if isinstance(each, dict) and each.get("name") == item.get("name")]
                return _first_difference(item, same_name[0], path) if same_name else path
        return None
    return None if wanted == actual else path


async def _revision_template(client: ApiClient, name: str, namespace: str) -> Json | None:
    """The pod template as the controller recorded it, or None if that cannot be read."""
    try:
        revision = await client.find(_REVISIONS, name, namespace)
    except BadInput:
        return None
    except ApiError as error:
        if error.missing_permission:
            return None
        raise
    template = ((revision or {}).get("data") or {}).get("spec", {}).get("template")
    return {key: value for key, value in template.items() if key != "$patch"} if template else None


async def _harm_to_template(client: ApiClient, saved: SavedCopy, pods: Sequence[Json]) -> str | None:
    template = saved.manifest.fields["spec"]["template"]
    recorded = await _revision_template(client, saved.before.revision, saved.manifest.metadata.namespace)
    if recorded is not None:
        where = _first_difference(template, recorded, "template") or _first_difference(recorded, template, "template")
        if where or template["spec"] != recorded["spec"]:  # the second sees a change of order
            return f"change spec.{where or 'template'} from what its pods run"
        return None
    if not pods and saved.manifest.parsed.spec.replicas:
        return "start pods from a template that no pod or ControllerRevision bears out"
    for pod in pods:
        if where := _first_difference(template["spec"], pod["spec"], "template.spec"):
            return f"change spec.{where} from what pod {pod['metadata']['name']} runs"
    return None


def harm_to_pod(saved_revision: str, manifest: SetManifest, pod: FullObject) -> str | None:
    """After an interrupted run, someone may have changed the set and then deleted it themselves."""
    if ordinal_of(pod, manifest) not in manifest.parsed.ordinals:
        return f"remove pod {pod.metadata.name}"
    if pod.metadata.labels.get(REVISION_LABEL, saved_revision) != saved_revision:
        return f"restart pod {pod.metadata.name}"
    return None


def _harms_to_pods(manifest: SetManifest, shown: _ShownSpec, pods: Sequence[Json]) -> Iterator[str]:
    for fields in pods:
        pod, name = msgspec.convert(fields, FullObject), fields["metadata"]["name"]
        if not manifest.parsed.spec.selector.matches(pod.metadata.labels):
            yield f"not adopt pod {name}"
        if fields["spec"].get("subdomain", shown.service_name) != shown.service_name:
            yield f"change the service of pod {name}"
        used = {source.claim_name for source in msgspec.convert(fields, Pod).claims()}
        if {claim for claim in used if claim.endswith(f"-{name}")} != {f"{each}-{name}" for each in manifest.sizes}:
            yield f"change which claims pod {name} uses"


def _harms_to_claims(
    manifest: SetManifest, claims: Sequence[DetailedPvc], pods: Sequence[Json], confirmed: Sizes
) -> Iterator[str]:
    places = [(manifest.parsed.place_of(each.metadata.name, each.metadata.labels), each) for each in claims]
    members = [(*place, claim) for place, claim in places if place]
    known = {ordinal for _, ordinal, _ in members} | {int(pod["metadata"]["name"].rpartition("-")[2]) for pod in pods}
    if known and (added := next((each for each in manifest.parsed.ordinals if each not in known), None)) is not None:
        yield f"add the replica {manifest.metadata.name}-{added}"
    for template, size_bytes in manifest.sizes.items():
        own = [claim for name, _, claim in members if name == template]
        sizes = [each for claim in own for each in (claim.spec.resources.requests, claim.status.capacity)]
        largest = max([confirmed.get(template, 0), *(accepted_size(each.storage or "0") for each in sizes)])
        if 0 < largest < size_bytes:
            most = format_exact(largest)
            yield f"give the template {template} {format_exact(size_bytes)}, and nothing asks for more than {most}"


async def _is_gone(client: ApiClient, owner: OwnerReference, namespace: str) -> bool:
    """The garbage collector deletes a set whose owners are gone, and with it the pods. False if we may not look."""
    try:
        resource = await client.discover(owner.api_version, owner.kind)
        return resource is None or (await client.get(resource, owner.name, namespace)).metadata.uid != owner.uid
    except BadInput:
        return True
    except ApiError as error:
        if error.is_transient:
            raise
        return not error.missing_permission


def _description(manifest: SetManifest, shown: _ShownSpec) -> list[str]:
    pod, retention = shown.template.spec, shown.persistent_volume_claim_retention_policy
    templates = {
        each.metadata.name: each.spec.storage_class_name for each in manifest.parsed.spec.volume_claim_templates
    }
    lines = [
        f"replicas: {manifest.parsed.spec.replicas}, with the service account {pod.service_account_name}",
        f"images: {', '.join(each.image for each in (*pod.init_containers, *pod.containers))}",
        *(
            f"template {name}: {format_exact(manifest.sizes[name])} in class {class_name or '(the default)'}"
            for name, class_name in templates.items()
        ),
        f"its claims: {retention.when_deleted} when it is deleted, {retention.when_scaled} when it is scaled down",
        *(f"it is deleted with its owner, {each.kind} {each.name}" for each in manifest.metadata.owner_references),
    ]
    return list(map(one_line, lines))


def show_command(saved_name: str, namespace: str, command_flags: Sequence[str]) -> str:
    return shlex.join(["kubectl", *command_flags, "get", "configmap", saved_name, "-n", namespace, "-o", "yaml"])


async def validate_copy(
    client: ApiClient, saved: SavedCopy, confirmed: Sizes, command_flags: Sequence[str]
) -> list[str]:
    """Raises unless the copy is the set that made these pods and claims. Returns what it holds, for the plan."""
    manifest, namespace = saved.manifest, saved.manifest.metadata.namespace
    try:
        shown = msgspec.convert(manifest.fields["spec"], _ShownSpec)
    except msgspec.ValidationError as error:
        raise DamagedCopy(saved.record, f"{MANIFEST_KEY}: spec: {error}") from error

    def if_left_by_the_set(fields: Json) -> Json | None:
        pod = msgspec.convert(fields, FullObject)
        controllers = [owner for owner in pod.metadata.owner_references if owner.controller]
        is_anothers = any(owner.uid != saved.before.uid for owner in controllers)
        is_left = ordinal_of(pod, manifest) is not None and not (is_anothers or pod.metadata.deletion_timestamp)
        return fields if is_left else None

    pods = (await client.list(PODS.read_as(Json), namespace, keep=if_left_by_the_set)).items
    claims = (await client.list(PVCS, namespace)).items
    harms = [
        *(harm_to_pod(saved.before.revision, manifest, msgspec.convert(pod, FullObject)) for pod in pods),
        *_harms_to_pods(manifest, shown, pods),
        await _harm_to_template(client, saved, pods),
        *_harms_to_claims(manifest, claims, pods, confirmed),
    ]
    for owner in manifest.metadata.owner_references:
        if await _is_gone(client, owner, namespace):
            harms.append(f"be deleted at once with its pods, since its owner, {owner.kind} {owner.name}, is gone")
    if harm := next(filter(None, harms), None):
        raise Refused(
            f"{manifest.target} is absent, and its saved copy was altered or is out of date: "
            f"it would {one_line(harm)}. Create the set from its own manifest, and run the same command again. "
            "This shows the copy:\n"
            f"  {show_command(saved.record.metadata.name, namespace, command_flags)}"
        )
    return _description(manifest, shown)
