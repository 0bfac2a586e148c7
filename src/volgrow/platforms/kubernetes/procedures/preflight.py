"""What is checked before a PVC is replaced, so that nothing is found to be impossible once it has gone."""

from collections.abc import Sequence

from volgrow.core.errors import Refused
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import OwnerReference
from volgrow.kube.rbac import permissions
from volgrow.kube.resources import Json
from volgrow.platforms.kubernetes.objects.full import (
    PVCS,
    PVS,
    RETAIN,
    STORAGE_CLASSES,
    DetailedPod,
    DetailedPv,
    DetailedPvc,
)
from volgrow.platforms.kubernetes.procedures.comeback import Comeback
from volgrow.platforms.kubernetes.procedures.controllers import BY_HAND
from volgrow.platforms.kubernetes.procedures.eviction import EVICTION_PERMISSIONS, dry_run_eviction
from volgrow.platforms.kubernetes.procedures.holds import POLICY_PERMISSIONS, HoldKind, choose_hold
from volgrow.platforms.kubernetes.procedures.lock import passes_admission
from volgrow.platforms.kubernetes.procedures.retained_pvs import POLICY_FIELD, SwapAnnotation, claim_manifest, patch_pv
from volgrow.platforms.kubernetes.pvc.quota import Charge, check_room, read_quotas

SWAP_PERMISSIONS = (
    *permissions("get list patch", PVS),
    *permissions("get create delete", PVCS),
    *EVICTION_PERMISSIONS,
    *POLICY_PERMISSIONS,
)
_KNOWN_FINALIZERS = ("kubernetes.io/pvc-protection", "foregroundDeletion", "orphan")


def unchanged(claim: str, reason: str, cause: str | None = None) -> Refused:
    return Refused(f"pvc/{claim}: {reason.rstrip('.')}. Nothing was changed.", cause=cause)


async def provisioner_of(client: ApiClient, claim: str, class_name: str) -> str | None:
    """Raises if there is no such class. None if we may not look."""
    try:
        found = await client.find(STORAGE_CLASSES, class_name)
    except ApiError as error:
        if error.missing_permission:
            return None
        raise
    if found is None:
        raise unchanged(claim, f"there is no StorageClass {class_name}; name another with --class", "class-missing")
    return found.provisioner


async def check_pods(
    client: ApiClient,
    namespace: str,
    claim: str,
    pods: Sequence[DetailedPod],
    by_hand: str = BY_HAND,
    new_pv: str | None = None,
) -> list[str]:
    """Returns warnings for the plan."""
    warnings = await Comeback(client, namespace, claim, new_pv).check(pods, by_hand)
    await choose_hold(client, namespace, claim, pods, HoldKind.POLICY)
    warnings += [f"pod {pod.name} has ended, and will be removed with its logs" for pod in pods if pod.has_ended]
    return warnings + await dry_run_eviction(client, pods)


async def check_replaceable(
    client: ApiClient, annotation: SwapAnnotation, pvc: DetailedPvc | None, pvs: Sequence[DetailedPv]
) -> list[str]:
    """Returns warnings for the plan."""
    claim, namespace = annotation.claim, annotation.namespace
    for pv in pvs:
        if pv.metadata.deletion_timestamp:
            raise unchanged(claim, f"PV {pv.name} is being deleted, and would go as soon as no PVC is bound to it")
    for finalizer in pvc.metadata.finalizers if pvc else ():
        if finalizer not in _KNOWN_FINALIZERS:
            raise unchanged(claim, f"it has the finalizer {finalizer}, which would act on its deletion or block it")
    try:
        living = await living_owners(client, namespace, annotation.kept.owners)
        for pv in pvs:
            await passes_admission(patch_pv(client, pv, annotation.marks, {POLICY_FIELD: RETAIN}, dry_run=True))
        if pvc:
            await passes_admission(client.delete(PVCS, claim, namespace, uid=pvc.metadata.uid, dry_run=True))
    except ApiError as error:
        if error.is_transient:
            raise
        raise unchanged(claim, f"it cannot be replaced: {error}") from error
    return [
        f"its owner {owner.kind} {owner.name} has gone, so the new PVC will not name it"
        if owner not in living
        else f"the operator of {owner.kind} {owner.name} may recreate or resize the PVC while this runs"
        for owner in annotation.kept.owners
        if owner not in living or (owner.controller and owner.kind not in ("StatefulSet", "Pod"))
    ]


async def dry_run_pvc(client: ApiClient, namespace: str, claim: str, manifest: Json) -> None:
    """Quota is left to `check_room`, since the server would count the old PVC as well."""
    try:
        await passes_admission(client.create(PVCS, manifest, namespace, dry_run=True))
    except ApiError as error:
        if error.is_transient:
            raise
        if "exceeded quota" not in error.detail:
            raise unchanged(claim, f"the new PVC would be refused: {error}") from error


async def _lives(client: ApiClient, namespace: str, owner: OwnerReference) -> bool:
    resource = await client.discover(owner.api_version, owner.kind)
    found = await client.find(resource, owner.name, namespace) if resource else None
    return found is not None and found.metadata.uid == owner.uid and not found.metadata.deletion_timestamp


async def living_owners(client: ApiClient, namespace: str, owners: Sequence[OwnerReference]) -> list[OwnerReference]:
    """The garbage collector deletes a new PVC whose owner has gone."""
    return [owner for owner in owners if await _lives(client, namespace, owner)]


async def check_creatable(
    client: ApiClient,
    annotation: SwapAnnotation,
    new_pv: DetailedPv,
    old_pv: DetailedPv | None,
    gone: Sequence[DetailedPvc],
) -> None:
    """Raises unless the PVC would be admitted on the new PV, and by an undo on the old, once `gone` have gone."""
    namespace, claim = annotation.namespace, annotation.claim
    ways = [(claim_manifest(annotation, new_pv, annotation.class_name, annotation.requested_bytes), gone)]
    if old_pv:  # a temporary PVC still counts then
        ways.append((claim_manifest(annotation, old_pv, old_pv.class_name, None), gone[:1]))
    quotas = await read_quotas(client, namespace, lambda _: None)
    for manifest, freed in ways:
        await dry_run_pvc(client, namespace, claim, manifest)
        check_room(quotas, f"pvc/{claim}", [Charge.of_new(namespace, manifest)], list(map(Charge.of, freed)))
