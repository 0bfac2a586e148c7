"""Proof, by server-side dry runs, that a StatefulSet's template can be replaced without disturbing a pod."""

import secrets
from enum import Enum, auto
from http import HTTPStatus

from volgrow.core.errors import Refused
from volgrow.kube.client import ApiClient, PatchType, Propagation
from volgrow.kube.errors import ApiError
from volgrow.kube.resources import Json
from volgrow.platforms.kubernetes.objects.minimal import PODS
from volgrow.platforms.kubernetes.procedures.store import passes_admission
from volgrow.platforms.kubernetes.pvc.records import RECORDS
from volgrow.platforms.kubernetes.statefulset.definition import WHOLE_SETS, Definition
from volgrow.platforms.kubernetes.statefulset.records import Before, saved_copy_body, saved_copy_name, store

_OTHERWISE = "--claims-only grows the claims and leaves the set alone"


class Method(Enum):
    IN_PLACE = auto()
    RECREATE = auto()
    # A policy that is tied to the set's name kept us from seeing what admission makes of the copy.
    RECREATE_UNCOMPARED = auto()


def template_patch(manifest: Definition) -> Json:
    return {"spec": {"volumeClaimTemplates": manifest.fields["spec"]["volumeClaimTemplates"]}}


def unsteadiness(live: Definition) -> str | None:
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


async def _can_edit(client: ApiClient, manifest: Definition) -> bool:
    name, namespace = manifest.metadata.name, manifest.metadata.namespace
    try:
        await client.patch(WHOLE_SETS, name, namespace, template_patch(manifest), PatchType.MERGE, dry_run=True)
    except ApiError as error:
        if error.status == HTTPStatus.UNPROCESSABLE_ENTITY or error.is_not_found:
            return False
        raise
    return True


async def _admitted_spec(client: ApiClient, manifest: Definition) -> Json | None:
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


async def _rehearse_recreation(client: ApiClient, live: Definition, manifest: Definition) -> Method:
    name, namespace, uid = live.metadata.name, live.metadata.namespace, live.metadata.uid
    record = saved_copy_body(manifest, Before(uid, "", {}, {}, []), None)
    await client.list(PODS, namespace, fields=f"metadata.name={name}-0")
    await client.find(RECORDS, saved_copy_name(name), namespace)
    await passes_admission(client.create(WHOLE_SETS, manifest.fields, namespace, dry_run=True))
    await passes_admission(
        client.delete(WHOLE_SETS, name, namespace, uid=uid, propagation=Propagation.ORPHAN, dry_run=True)
    )
    await passes_admission(store(client, namespace, record, dry_run=True))
    await passes_admission(client.update(RECORDS, saved_copy_name(name), namespace, record, dry_run=True))
    await passes_admission(client.delete(RECORDS, saved_copy_name(name), namespace, uid=uid, dry_run=True))
    admitted, spec = await _admitted_spec(client, manifest), manifest.fields["spec"]
    if admitted is None:
        return Method.RECREATE_UNCOMPARED
    # The server respells quantities, so claim templates are compared by their sizes.
    changed = [key for key in spec if key != "volumeClaimTemplates" and admitted.get(key) != spec[key]]
    if Definition({"spec": admitted}).sizes != manifest.sizes:
        changed.append("volumeClaimTemplates")
    if changed:
        raise Refused(
            f"{live.target} cannot be recreated as it is: admission would change spec.{changed[0]}, "
            f"which could restart its pods. {_OTHERWISE}."
        )
    return Method.RECREATE


def refuse_if_unsteady(live: Definition) -> None:
    if problem := unsteadiness(live):
        raise Refused(f"{live.target}: {problem}. Run this again when that is over; meanwhile {_OTHERWISE}.")


async def rehearse(client: ApiClient, live: Definition, manifest: Definition) -> Method:
    """Raises unless `live` can be given the templates of `manifest` now. Changes nothing."""
    try:
        if await _can_edit(client, manifest):
            return Method.IN_PLACE
        if finalizers := live.metadata.finalizers:
            raise Refused(f"{live.target} has the finalizer {finalizers[0]}, which acts on deletion. {_OTHERWISE}.")
        return await _rehearse_recreation(client, live, manifest)
    except ApiError as error:
        if error.is_transient:
            raise
        raise Refused(f"{live.target} cannot be recreated: {error}. {_OTHERWISE}.") from error
