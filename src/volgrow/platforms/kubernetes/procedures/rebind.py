"""`rebind`: a new PVC of the same name, on the same PV or on another that is retained."""

import asyncio
from dataclasses import replace

from volgrow.core.errors import NotFound
from volgrow.core.sizes import format_size
from volgrow.platforms.kubernetes.objects.full import PVS, RETAIN, DetailedPv
from volgrow.platforms.kubernetes.procedures.move import (
    PlannedMove,
    Standing,
    find_standing,
    make_move,
    move_of,
    source_warnings,
)
from volgrow.platforms.kubernetes.procedures.pods import BY_HAND
from volgrow.platforms.kubernetes.procedures.preflight import (
    check_pods,
    check_replaceable,
    provisioner_of,
    rehearse_claim,
    unchanged,
)
from volgrow.platforms.kubernetes.procedures.replace_pvc import Swap
from volgrow.platforms.kubernetes.procedures.retained_pvs import (
    FORMER_POLICY,
    KeptFields,
    NotedPv,
    SwapNote,
    claim_manifest,
    holder_of,
)
from volgrow.platforms.kubernetes.pvc.platform import PvcPlatform
from volgrow.platforms.kubernetes.pvc.quota import Charge, check_room, read_quotas
from volgrow.workflow.moves import Move, MoveAction, RebindOptions
from volgrow.workflow.platform import Dialogue
from volgrow.workflow.procedure import Procedure, Step
from volgrow.workflow.runner import confirm_plan

_LOOKS_AT_A_CALL = 6  # half a second apart: a resizer that retries a refused size is in a call only for a moment


def _steps(standing: Standing, swap: Swap, pv: DetailedPv | None) -> list[Step]:
    note = swap.note
    assert note.target
    size = f", asking for {format_size(pv.volume_bytes)}" if pv else ""
    class_name = f"class {note.class_name}" if note.class_name else "no class"
    creation = f"create the PVC on PV {note.target.name}{size}, with {class_name} and the policy {note.target.policy}"
    return [swap.retain_step(), *swap.stop_steps(standing.pods), *swap.replace_steps(creation)]


async def _other_volume(standing: Standing, name: str) -> DetailedPv:
    client, claim, pvc = standing.platform.client, standing.claim, standing.pvc
    if (pv := await client.find(PVS, name)) is None:
        raise NotFound(f"PV {name} does not exist")
    if not pv.names(standing.namespace, claim):
        if holder := await holder_of(client, pv):
            raise unchanged(claim, f"PV {name} is held by {holder}")
        # `explain` offers a record's command for pasting, and anyone in the namespace may have written that.
        if standing.found and pv.spec.claim_ref and pv.spec.claim_ref.namespace != standing.namespace:
            raise standing.must_abort(
                f"PV {name} has another namespace's data, and a record is no authority to take it"
            )
    if pv.policy != RETAIN:
        raise unchanged(claim, f"PV {name} has the reclaim policy {pv.policy}, and only a retained PV can be taken")
    if pvc and pvc.spec.volume_mode != pv.spec.volume_mode:
        raise unchanged(claim, f"its volume mode is {pvc.spec.volume_mode}, and PV {name} has {pv.spec.volume_mode}")
    if pvc and (lacking := set(pvc.spec.access_modes) - set(pv.spec.access_modes)):
        raise unchanged(claim, f"PV {name} lacks its access mode {min(lacking)}")
    return pv


async def _choose_volume(standing: Standing, name: str | None) -> DetailedPv:
    if standing.pv and name in (None, standing.pv.name):
        return standing.pv
    if name is not None:
        return await _other_volume(standing, name)
    if standing.pvc is None:
        raise NotFound(
            f"pvc/{standing.claim} does not exist in namespace {standing.namespace}; "
            "to create it on a retained PV, name that with --volume"
        )
    raise unchanged(standing.claim, "no PV is bound to it; name a retained one with --volume", "claim-not-bound")


async def _refuse_during_a_call(standing: Standing) -> None:
    for _ in range(_LOOKS_AT_A_CALL):
        [view] = await standing.platform.views(standing.claim)
        if not view.outcome_unknown:
            return
        await asyncio.sleep(0.5)
    size = format_size(view.allocated_bytes or view.requested_bytes or 0)
    reason = f"the driver has given no final answer to the request for {size}, so the disk may yet grow"
    raise unchanged(standing.claim, f"{reason}. Run this again once `volgrow explain` shows a definite failure")


async def _check_class(standing: Standing, pv: DetailedPv, class_name: str) -> None:
    provisioner = await provisioner_of(standing.platform.client, standing.claim, class_name)
    if pv.spec.csi and provisioner not in (None, pv.spec.csi.driver) and "kubernetes.io/" not in (provisioner or ""):
        reason = f"class {class_name} is for {provisioner}, and PV {pv.name} belongs to {pv.spec.csi.driver}"
        raise unchanged(standing.claim, f"{reason}; `volgrow migrate` moves data between drivers")


def _new_note(standing: Standing, pv: DetailedPv, class_name: str | None) -> SwapNote:
    pvc, source = standing.pvc, standing.pv
    was_left_with = pv.metadata.annotations.get(FORMER_POLICY) if pv is not source else None
    return SwapNote(
        kind="rebind",
        namespace=standing.namespace,
        claim=standing.claim,
        old_uid=pvc.metadata.uid if pvc else "",
        kept=KeptFields.of(pvc) if pvc else KeptFields({}, {}, (), pv.spec.access_modes),
        source=NotedPv.of(source) if source else None,
        target=NotedPv.of(pv, was_left_with),
        class_name=pv.class_name if class_name is None else class_name,
    )


async def _check_new(standing: Standing, note: SwapNote, pv: DetailedPv, options: RebindOptions) -> list[str]:
    client, namespace, claim, pvc = standing.platform.client, standing.namespace, standing.claim, standing.pvc
    if options.class_name:
        await _check_class(standing, pv, options.class_name)
    if standing.pv:
        await _refuse_during_a_call(standing)
    homes = {pv.name: (pv, note.class_name)}
    if standing.pv and standing.pv is not pv:  # where `abort` would create it
        homes[standing.pv.name] = standing.pv, standing.pv.class_name
    warnings = await check_replaceable(client, note, pvc, [home for home, _ in homes.values()])
    quotas = await read_quotas(client, namespace, standing.tell)
    for home, class_name in homes.values():
        manifest = claim_manifest(note, home, class_name, None)
        await rehearse_claim(client, namespace, claim, manifest)
        check_room(quotas, f"pvc/{claim}", [Charge.of_new(namespace, manifest)], [Charge.of(pvc)] if pvc else [])
    if standing.pv and standing.pv is not pv:
        warnings.append(
            f"the pods will see the data on PV {pv.name}; what they have now stays on PV {standing.pv.name}"
        )
    return warnings


def _by_hand(standing: Standing) -> str:
    """The way round a bare pod. Under a PVC that is Terminating, that pod is all that keeps the data."""
    if not (standing.pvc and standing.pv and standing.pvc.is_terminating):
        return BY_HAND
    retain = standing.retain_command(standing.pv.name)
    rebind = standing.command("rebind", f"pvc/{standing.claim}", "--volume", standing.pv.name)
    return f"Do not stop it before you have run\n  {retain}\nThen stop it, run\n  {rebind}\nand start it again"


def _is_as_asked(standing: Standing, options: RebindOptions) -> bool:
    pvc = standing.pvc
    if pvc is None or standing.pv is None or pvc.is_terminating:
        return False
    return options.volume in (None, standing.pv.name) and options.class_name in (None, pvc.class_name)


async def _plan(standing: Standing, options: RebindOptions) -> PlannedMove:
    client, pvc, note = standing.platform.client, standing.pvc, standing.note
    flags = {"--volume": options.volume, "--class": options.class_name}
    command = ["rebind", f"pvc/{standing.claim}", *(word for each in flags.items() if each[1] for word in each if word)]
    forecast = move_of(standing, MoveAction.WOULD_REBIND, pvc, standing.pv)
    warnings = []
    if note and note.target:
        if options.volume not in (None, note.target.name) or options.class_name not in (None, note.class_name):
            raise standing.must_abort(
                f"an unfinished rebind is for PV {note.target.name} and class {note.class_name!r}"
            )
        swap = standing.swap(note)
        await standing.check_resumable(swap)
        pv = await swap.pvs.read(note.target)
    else:
        if _is_as_asked(standing, options) and standing.is_swapped:
            return PlannedMove(
                standing, standing.procedure(command, standing.release_steps(is_finished=True)), forecast
            )
        if _is_as_asked(standing, options) and any(flags.values()) and pvc and pvc.is_settled and not standing.found:
            return PlannedMove(standing, None, replace(forecast, action=MoveAction.UNCHANGED))
        standing = standing.afresh()
        pv = await _choose_volume(standing, options.volume)
        swap = standing.swap(_new_note(standing, pv, options.class_name))
        warnings = await _check_new(standing, swap.note, pv, options)
        warnings += await check_pods(client, standing.namespace, standing.claim, standing.pods, _by_hand(standing))
    forecast = replace(
        forecast,
        volume=pv.name,
        storage_class=swap.note.class_name or None,
        requested_bytes=pv.volume_bytes,
        volume_bytes=pv.volume_bytes,
    )
    warnings += await source_warnings(client, pvc.metadata, forecast) if pvc else []
    return PlannedMove(standing, standing.procedure(command, _steps(standing, swap, pv)), forecast, warnings, swap)


async def rebind(platform: PvcPlatform, namespace: str, claim: str, options: RebindOptions, dialogue: Dialogue) -> Move:
    standing = await find_standing(platform, "rebind", namespace, claim, dialogue, has_volume=bool(options.volume))
    planned = await _plan(standing, options)
    heading = f"pvc/{claim} in namespace {namespace} will be deleted and created again, and its pods stop meanwhile:"
    if planned.procedure is None or not await confirm_plan(heading, planned.parts, options, dialogue):
        return planned.forecast
    return await make_move(planned, MoveAction.REBOUND, options)


async def procedure_to_abort(platform: PvcPlatform, namespace: str, claim: str, dialogue: Dialogue) -> Procedure:
    """For `abort`, which needs no record where the PVs have their note."""
    standing = await find_standing(platform, "rebind", namespace, claim, dialogue)
    if standing.note and standing.note.target:
        steps = _steps(standing, standing.swap(standing.note), None)
    else:
        steps = standing.release_steps(is_finished=standing.is_swapped)
    return standing.procedure(standing.recorded_command, steps)
