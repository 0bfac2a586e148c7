"""`delete pv/NAME`: freeing a PV that a migration or a rebind left behind."""

import asyncio
from collections.abc import Callable

from volgrow.core.errors import NotFound, Refused, Unfinished
from volgrow.core.sizes import format_size
from volgrow.kube.client import ApiClient
from volgrow.platforms.kubernetes.objects.full import PVCS, PVS, SWAP, DetailedPv, DetailedPvc
from volgrow.platforms.kubernetes.procedures.pods import until_clear
from volgrow.platforms.kubernetes.procedures.retained_pvs import (
    FORMER_POLICY,
    LEFT_BY,
    POLICY_FIELD,
    find_swap_annotation,
    patch_pv,
)
from volgrow.platforms.kubernetes.procedures.shared_storage import shared_storage, storage_of
from volgrow.workflow.following import ChangeOptions
from volgrow.workflow.platform import Dialogue
from volgrow.workflow.runner import confirm_plan


def was_left_by_procedure(pv: DetailedPv) -> bool:
    annotations, uid = pv.metadata.annotations, pv.spec.claim_ref and pv.spec.claim_ref.uid
    return FORMER_POLICY in annotations and annotations.get(LEFT_BY, uid) == uid


def why_kept(pv: DetailedPv, pvc: DetailedPvc | None, home: DetailedPv | None, *, is_moving: bool) -> str | None:
    """None if it may go, unless it shares storage. `pvc` has the name of the claim that left it, and names `home`."""
    reference = pv.spec.claim_ref
    if reference is None or not pv.is_released:
        return f"it is {'reserved' if pv.status.phase == 'Released' else pv.status.phase}, and not Released"
    if not was_left_by_procedure(pv):
        return "no migration or rebind moved a claim off it, so volgrow does not know what it holds"
    claim = f"pvc/{reference.name} in namespace {reference.namespace}"
    if is_moving or SWAP in pv.metadata.annotations:
        return f"a migration or a rebind of {claim} is unfinished"
    is_bound = pvc is not None and pvc.status.phase == "Bound" and not pvc.is_terminating
    if not is_bound or home is None or not home.is_bound_to(pvc) or home.name == pv.name:
        return f"{claim} is not bound to another PV, so this may be the last copy of its data"
    return None


async def _check(client: ApiClient, name: str, warn: Callable[[str], None]) -> tuple[DetailedPv, list[str]]:
    """Raises unless it may go. Returns it, with the lines of the plan."""

    def refusal(reason: str) -> Refused:
        return Refused(f"pv/{name}: {reason}. Nothing was changed.")

    if (pv := await client.find(PVS, name)) is None:
        raise NotFound(f"pv/{name} does not exist")
    reference, pvc, home, is_moving = pv.spec.claim_ref, None, None, False
    if reference and pv.is_released:
        is_moving = await find_swap_annotation(client, reference.namespace, reference.name) is not None
        pvc = await client.find(PVCS, reference.name, reference.namespace)
        home = await client.find(PVS, pvc.spec.volume_name) if pvc and pvc.spec.volume_name else None
    if reason := why_kept(pv, pvc, home, is_moving=is_moving) or await shared_storage(client, name):
        raise refusal(reason)
    assert pvc and home
    claim = f"pvc/{pvc.metadata.name} in namespace {pvc.metadata.namespace}"
    storage = await storage_of(client, name)
    fate = (
        f"set its reclaim policy to Delete, at which its provisioner destroys {storage}"
        if pv.was_provisioned
        else f"delete the PV. No provisioner made it, so the data stays in {storage}"
    )
    lines = [f"it has {format_size(pv.volume_bytes)}, and was left by {claim}, which is on PV {home.name}", fate]
    if not pvc.was_bound_by_volgrow:
        warn(f"warning: something else has created {claim} since, so it may not have this data")
    return pv, lines


async def free_pv(client: ApiClient, name: str, options: ChangeOptions, dialogue: Dialogue) -> str:
    """Returns what has become of it."""
    shown, lines = await _check(client, name, dialogue.note)
    if not await confirm_plan(f"pv/{name} will be deleted, which cannot be undone:", lines, options, dialogue):
        return f"pv/{name}: would delete"
    storage = await storage_of(client, name)
    pv, lines_now = await _check(client, name, lambda _: None)  # the question may have stood for hours
    uid = pv.metadata.uid
    if (uid, lines_now) != (shown.metadata.uid, lines):
        raise Refused(f"pv/{name} has changed since that plan was shown; run the command again")
    if pv.was_provisioned:
        await patch_pv(client, pv, {}, {POLICY_FIELD: "Delete"})
    else:
        await client.delete(PVS, name, None, uid=uid, version=pv.metadata.resource_version)

    async def obstacle() -> str | None:
        if (left := await client.find(PVS, name)) is None or left.metadata.uid != uid:
            return None
        if pv.was_provisioned and left.policy != "Delete":
            raise Refused(f"pv/{name} was not deleted: something has set its reclaim policy to {left.policy}")
        return "its provisioner" if pv.was_provisioned else "its finalizers"

    try:
        async with asyncio.timeout(options.timeout_seconds):
            await until_clear(obstacle, lambda what: dialogue.note(f"pv/{name}: waiting for {what}"))
    except TimeoutError:
        raise Unfinished(
            f"pv/{name} is marked for deletion, but still exists; its events may say why. "
            f"If its provisioner no longer runs, nothing will remove {storage}"
        ) from None
    if pv.was_provisioned:
        return f"pv/{name}: deleted by its provisioner"
    return f"pv/{name}: deleted. Its data is still in {storage}, which no provisioner will remove"
