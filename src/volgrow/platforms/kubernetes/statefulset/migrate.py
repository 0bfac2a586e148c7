"""`migrate sts/NAME`: each replica's claim in turn, and then the template."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from volgrow.core.errors import BadInput, Unfinished, VolgrowError
from volgrow.platforms.kubernetes.autoscale.subjects import min_size_of
from volgrow.platforms.kubernetes.objects.owners import operator_of
from volgrow.platforms.kubernetes.procedures.migrate import is_as_asked, plan_migration
from volgrow.platforms.kubernetes.procedures.move import (
    MoveState,
    PlannedMove,
    make_move,
    read_move_state,
    source_warnings,
    wait_for_pods,
)
from volgrow.platforms.kubernetes.procedures.rsync_pod import COPY_PERMISSIONS
from volgrow.platforms.kubernetes.pvc.platform import PvcPlatform
from volgrow.platforms.kubernetes.pvc.quota import Charge, Quota, check_room, read_quotas
from volgrow.platforms.kubernetes.statefulset.manifest import SetManifest, TemplateChange
from volgrow.platforms.kubernetes.statefulset.members import await_turn, find_for_resize, read_members
from volgrow.platforms.kubernetes.statefulset.recreate import finish_recreation, plan_recreation, refuse_if_deleting
from volgrow.workflow.moves import MigrateOptions, Move, MoveAction
from volgrow.workflow.platform import Dialogue
from volgrow.workflow.procedure import Procedure
from volgrow.workflow.runner import confirm_plan, run_procedure


async def _move_states(
    platform: PvcPlatform, manifest: SetManifest, template: str, dialogue: Dialogue
) -> tuple[list[MoveState], set[str]]:
    """Those whose pods are down first, led by an interrupted one. Also the names of those that have a replica."""
    namespace, parsed = manifest.metadata.namespace, manifest.parsed
    in_use = [f"{parsed.claim_prefix(template)}-{ordinal}" for ordinal in parsed.ordinals]
    existing = [each.metadata.name for each in await read_members(platform.client, manifest, template)]
    states = [
        await read_move_state(platform, "migrate", namespace, claim, dialogue, COPY_PERMISSIONS)
        for claim in dict.fromkeys([*in_use, *existing])
    ]
    present = [each for each in states if each.pvc or each.is_interrupted]
    return sorted(present, key=lambda each: (not each.is_interrupted, each.details.ready_pods > 0)), set(in_use)


def _check_quota(quotas: Sequence[Quota], plans: Sequence[PlannedMove], target: str) -> None:
    """Each new volume stands beside the old one for a while, and beside what the earlier replicas have added."""
    added: list[Charge] = []
    freed: list[Charge] = []
    for planned in plans:
        state, class_name = planned.state, planned.forecast.storage_class
        if planned.procedure and state.pvc and not state.is_interrupted:
            old = Charge.of(state.pvc)
            new = replace(old, class_name=class_name, size_bytes=planned.forecast.requested_bytes or 0)
            added.append(new if class_name == old.class_name else replace(new, attributes_classes=()))
            check_room(quotas, target, added, freed)
            freed.append(old)


async def _require_ready(states: Sequence[MoveState], target: str, options: MigrateOptions) -> None:
    for state in states:
        if awaited := await wait_for_pods(state, 1, options.timeout_seconds):
            raise Unfinished(f"{target}: stopped waiting for {awaited}, so the other replicas were left as they are")


def _ways_back(moves: Sequence[Move]) -> list[str]:
    return [f"{each.target} has moved; to go back: {each.back_command}" for each in moves if each.back_command]


async def _plan_replicas(
    states: Sequence[MoveState], in_use: set[str], manifest: SetManifest, options: MigrateOptions
) -> list[PlannedMove]:
    is_due = not any(each.is_interrupted for each in states)
    if is_due and not options.dry_run:
        moved = [each for each in states if each.claim in in_use and is_as_asked(each, options)]
        await _require_ready(moved, manifest.target, options)
    plans = []
    for each in states:
        turn = partial(await_turn, each.platform.client, manifest, each.claim) if each.claim in in_use else None
        floor = partial(min_size_of, each.platform.lister)
        plans.append(await plan_migration(each, manifest.target, options, floor, is_due=is_due, await_turn=turn))
        if turn and plans[-1].procedure and not each.details.ready_pods:
            is_due = False  # the others stop only once this replica is ready, so they cannot be judged before
    return plans


def _forecast(manifest: SetManifest, template: str, change: TemplateChange | None) -> Move:
    return Move(
        target=manifest.target,
        namespace=manifest.metadata.namespace,
        action=MoveAction.WOULD_UPDATE if change else MoveAction.UNCHANGED,
        storage_class=change.class_name if change else None,
        requested_bytes=(change.size_bytes if change else None) or manifest.sizes[template],
    )


async def _parts(
    platform: PvcPlatform,
    plans: Sequence[PlannedMove],
    recreation: Procedure | None,
    manifest: SetManifest,
    whole_set: Move,
) -> list[Procedure | str]:
    parts = [part for each in plans if each.procedure for part in (f"pvc/{each.state.claim}:", *each.parts)]
    parts += [f"{manifest.target}:", recreation] if recreation else []
    if recreation or (parts and operator_of(manifest.metadata)):
        parts += [f"warning: {each}" for each in await source_warnings(platform.client, manifest.metadata, whole_set)]
    return parts


async def _carry_out(
    plans: Sequence[PlannedMove],
    in_use: set[str],
    recreation: Procedure | None,
    whole_set: Move,
    options: MigrateOptions,
    dialogue: Dialogue,
) -> list[Move]:
    moves: list[Move] = []
    try:
        for planned in plans:
            moves.append(
                await make_move(planned, MoveAction.MIGRATED, options) if planned.procedure else planned.forecast
            )
            if moves[-1].waiting_for:
                dialogue.note(f"{whole_set.target}: the other replicas and the template were left as they are")
                return moves
            if planned.state.claim in in_use and not planned.state.details.ready_pods:
                await _require_ready([planned.state], whole_set.target, options)
        if recreation:
            await run_procedure(recreation, options, dialogue)
    except VolgrowError as error:
        error.args = ("\n".join([str(error), *_ways_back(moves)]),)
        raise
    return [*moves, replace(whole_set, action=MoveAction.UPDATED) if recreation else whole_set]


async def migrate_set(
    platform: PvcPlatform, namespace: str, name: str, options: MigrateOptions, dialogue: Dialogue
) -> list[Move]:
    target = f"sts/{name}"
    if options.size_bytes is None and options.class_name is None:
        raise BadInput(f"{target}: give --size or --class, by which a later run can tell the replicas that have moved")
    found = await find_for_resize(platform, name, namespace)
    refuse_if_deleting(found)
    if found.is_between_sets or (found.saved and not options.dry_run):
        found = await finish_recreation(platform, found, {}, options, dialogue)
    manifest = found.manifest
    template = manifest.choose_template(options.template)
    states, in_use = await _move_states(platform, manifest, template, dialogue)
    plans = await _plan_replicas(states, in_use, manifest, options)
    _check_quota(await read_quotas(platform.client, namespace, lambda _: None), plans, target)
    change, recreation = TemplateChange(options.size_bytes, options.class_name, may_shrink=True), None
    if not options.claims_only and not found.is_between_sets:
        is_held = any(each.is_interrupted for each in states)
        recreation = await plan_recreation(platform, manifest, {template: change}, dialogue, is_held=is_held)
    whole_set = _forecast(manifest, template, change if recreation else None)
    parts = await _parts(platform, plans, recreation, manifest, whole_set)
    heading = f"{target} in namespace {namespace} will move to new volumes, one replica at a time:"
    if not parts or not await confirm_plan(heading, parts, options, dialogue):
        return [*(each.forecast for each in plans), whole_set]
    moves = await _carry_out(plans, in_use, recreation, whole_set, options, dialogue)
    known = {each.claim for each in states}
    for late in (await _move_states(platform, manifest, template, dialogue))[0]:
        if late.claim not in known and not is_as_asked(late, options) and not moves[-1].waiting_for:
            added = f"pvc/{late.claim} was added meanwhile, and has not moved; run this again"
            raise Unfinished("\n".join([f"{target}: {added}", *_ways_back(moves)]))
    return moves
