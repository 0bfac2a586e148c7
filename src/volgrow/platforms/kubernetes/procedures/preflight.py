"""What is checked before a PVC is replaced, so that nothing is found to be impossible once it has gone."""

from collections import Counter
from collections.abc import Callable, Sequence

from volgrow.core.errors import Refused
from volgrow.core.sizes import format_exact, parse_quantity
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import Object
from volgrow.kube.rbac import rights
from volgrow.kube.resources import Json
from volgrow.platforms.kubernetes.objects.minimal import STORAGE_CLASSES
from volgrow.platforms.kubernetes.procedures.eviction import EVICTION_RIGHTS, rehearse_eviction
from volgrow.platforms.kubernetes.procedures.holds import POLICY_RIGHTS, HoldKind, choose_hold
from volgrow.platforms.kubernetes.procedures.lock import passes_admission
from volgrow.platforms.kubernetes.procedures.pods import BY_HAND, UserPod, check_recreated
from volgrow.platforms.kubernetes.procedures.replace_pvc import living_owners
from volgrow.platforms.kubernetes.procedures.retained_pvs import (
    POLICY_FIELD,
    RETAIN,
    SWAP_PVCS,
    SWAP_PVS,
    SwapNote,
    SwapPv,
    SwapPvc,
    patch_pv,
)
from volgrow.platforms.kubernetes.pvc.quota import read_quotas

SWAP_RIGHTS = (
    *rights("get list patch", SWAP_PVS),
    *rights("get create delete", SWAP_PVCS),
    *EVICTION_RIGHTS,
    *POLICY_RIGHTS,
)
_KNOWN_FINALIZERS = ("kubernetes.io/pvc-protection", "foregroundDeletion", "orphan")


class _Provisioning(Object, frozen=True):
    provisioner: str = ""


def unchanged(claim: str, reason: str, cause: str | None = None) -> Refused:
    return Refused(f"pvc/{claim}: {reason.rstrip('.')}. Nothing was changed.", cause=cause)


async def provisioner_of(client: ApiClient, claim: str, class_name: str) -> str | None:
    """Raises if there is no such class. None if we may not look."""
    try:
        found = await client.find(STORAGE_CLASSES.read_as(_Provisioning), class_name)
    except ApiError as error:
        if error.missing_permission:
            return None
        raise
    if found is None:
        raise unchanged(claim, f"there is no StorageClass {class_name}; name another with --class", "class-missing")
    return found.provisioner


async def check_pods(
    client: ApiClient, namespace: str, claim: str, pods: Sequence[UserPod], by_hand: str = BY_HAND
) -> list[str]:
    """Returns warnings for the plan."""
    warnings = await check_recreated(client, pods, claim, by_hand)
    await choose_hold(client, namespace, claim, pods, HoldKind.POLICY)
    warnings += [f"pod {pod.name} has ended, and will be removed with its logs" for pod in pods if pod.has_ended]
    return warnings + await rehearse_eviction(client, pods)


async def check_replaceable(client: ApiClient, note: SwapNote, pvc: SwapPvc | None, pvs: Sequence[SwapPv]) -> list[str]:
    """Returns warnings for the plan."""
    claim, namespace = note.claim, note.namespace
    for pv in pvs:
        if pv.metadata.deletion_timestamp:
            raise unchanged(claim, f"PV {pv.name} is being deleted, and would go as soon as no PVC is bound to it")
    for finalizer in pvc.metadata.finalizers if pvc else ():
        if finalizer not in _KNOWN_FINALIZERS:
            raise unchanged(claim, f"it has the finalizer {finalizer}, which would act on its deletion or block it")
    try:
        living = await living_owners(client, namespace, note.kept.owners)
        for pv in pvs:
            await passes_admission(patch_pv(client, pv, note.marks, {POLICY_FIELD: RETAIN}, dry_run=True))
        if pvc:
            await passes_admission(client.delete(SWAP_PVCS, claim, namespace, uid=pvc.metadata.uid, dry_run=True))
    except ApiError as error:
        if error.is_transient:
            raise
        raise unchanged(claim, f"it cannot be replaced: {error}") from error
    return [
        f"its owner {owner.kind} {owner.name} has gone, so the new PVC will not name it"
        if owner not in living
        else f"the operator of {owner.kind} {owner.name} may recreate or resize the PVC while this runs"
        for owner in note.kept.owners
        if owner not in living or (owner.controller and owner.kind not in ("StatefulSet", "Pod"))
    ]


async def rehearse_claim(client: ApiClient, namespace: str, claim: str, manifest: Json) -> None:
    """Quota is left to `check_room`, since the server would count the old PVC as well."""
    try:
        await passes_admission(client.create(SWAP_PVCS, manifest, namespace, dry_run=True))
    except ApiError as error:
        if error.is_transient:
            raise
        if "exceeded quota" not in error.detail:
            raise unchanged(claim, f"the new PVC would be refused: {error}") from error


def charge(class_name: str, size_bytes: int) -> Counter[str]:
    """What one PVC counts for in a ResourceQuota."""
    amounts = {"requests.storage": size_bytes, "persistentvolumeclaims": 1}
    of_class = {f"{class_name}.storageclass.storage.k8s.io/{key}": amount for key, amount in amounts.items()}
    return Counter(amounts | of_class | {"count/persistentvolumeclaims": 1})


def charge_of(pvc: SwapPvc) -> Counter[str]:
    allocated = parse_quantity(pvc.status.allocated_resources.storage or "0")
    return charge(pvc.class_name, max(pvc.requested_bytes, allocated))


async def check_room(
    client: ApiClient,
    namespace: str,
    target: str,
    added: Counter[str],
    freed: Counter[str],
    warn: Callable[[str], None],
) -> None:
    for quota in await read_quotas(client, namespace, warn):
        if quota.spec.scopes or quota.spec.scope_selector.match_expressions:
            continue
        for key in sorted(added.keys() & quota.status.hard.keys()):
            used = parse_quantity(quota.status.used.get(key, "0")) - freed[key]
            left = max(parse_quantity(quota.status.hard[key]) - used, 0)
            if added[key] > left:
                spell = format_exact if key.endswith("storage") else str
                raise Refused(
                    f"{target}: this needs {spell(added[key])} of {key}, and the quota {quota.metadata.name} has "
                    f"{spell(left) if left else 'none'} left. Nothing was changed.",
                    cause="quota-exceeded",
                )
