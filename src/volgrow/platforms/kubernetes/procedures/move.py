"""What `rebind` and `migrate` share: the state that they find a PVC in, carrying out the plan, and the result."""

import asyncio
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Annotated

import msgspec

from volgrow.core.errors import Refused
from volgrow.core.sizes import format_request
from volgrow.kube.client import ApiClient
from volgrow.kube.objects import FullMetadata
from volgrow.kube.rbac import Permission, require_permissions
from volgrow.kube.resources import Json
from volgrow.platforms.kubernetes.objects.full import PVCS, PVS, DetailedPod, DetailedPv, DetailedPvc
from volgrow.platforms.kubernetes.objects.owners import source_of
from volgrow.platforms.kubernetes.procedures.controllers import wait_until_ready
from volgrow.platforms.kubernetes.procedures.holds import PolicyHold
from volgrow.platforms.kubernetes.procedures.lock import PvcRecord
from volgrow.platforms.kubernetes.procedures.pods import pods_using
from volgrow.platforms.kubernetes.procedures.preflight import SWAP_PERMISSIONS
from volgrow.platforms.kubernetes.procedures.replace_pvc import PvcWithName, Swap
from volgrow.platforms.kubernetes.procedures.retained_pvs import POLICY_FIELD, SwapAnnotation, find_swap_annotation
from volgrow.platforms.kubernetes.pvc.platform import PvcPlatform
from volgrow.platforms.kubernetes.pvc.preflight import find_operator
from volgrow.platforms.kubernetes.pvc.records import (
    DamagedRecord,
    RecordHeader,
    StoredRecord,
    find_record,
    volgrow_command,
)
from volgrow.workflow.following import ChangeOptions
from volgrow.workflow.moves import Move, MoveAction
from volgrow.workflow.platform import Dialogue
from volgrow.workflow.procedure import Procedure, Step
from volgrow.workflow.procedure_kinds import PROCEDURES
from volgrow.workflow.runner import run_procedure

_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_Name = Annotated[str, msgspec.Meta(pattern=r"\A([a-z0-9][-a-z0-9.]{0,252})?\Z")]


class MoveDetails(msgspec.Struct, frozen=True):
    """Anyone in the namespace may write these, so they touch no PV: they only guide waits and reports."""

    old_uid: str
    old_volume: _Name
    ready_pods: Annotated[int, msgspec.Meta(ge=0)]
    tolerations: tuple[Json, ...] = ()  # for a helper pod that starts when the workload's own have gone
    nodes: tuple[_Name, ...] = ()  # where they ran, for a later run that finds no Pod object


@dataclass(frozen=True, slots=True)
class MoveState:
    platform: PvcPlatform
    dialogue: Dialogue
    kind: str
    namespace: str
    claim: str
    pvc: DetailedPvc | None
    pv: DetailedPv | None  # the one that is bound to it
    pods: list[DetailedPod]
    found: StoredRecord | None
    details: MoveDetails
    annotation: SwapAnnotation | None

    @property
    def is_interrupted(self) -> bool:
        return self.found is not None or self.annotation is not None

    @property
    def is_swapped(self) -> bool:
        """An earlier run replaced the PVC and took its annotation off the PVs, so only the release can be left."""
        pvc, pv = self.pvc, self.pv
        if self.annotation or pvc is None or pv is None or pvc.metadata.uid == self.details.old_uid:
            return False
        return pvc.was_bound_by_volgrow and pvc.requested_bytes <= pv.volume_bytes  # the record alone proves nothing

    @property
    def recorded_command(self) -> Sequence[str]:
        return self.found.header.command if self.found else (self.kind, f"pvc/{self.claim}")

    def afresh(self) -> "MoveState":
        """For a run that starts from the claim as it is now, whatever an earlier record says."""
        uid, volume = self.pvc.metadata.uid if self.pvc else "", self.pv.name if self.pv else ""
        first_node = self.pvc.metadata.annotations.get(_SELECTED_NODE, "") if self.pvc else ""
        nodes = tuple(sorted({first_node, *(pod.spec.node_name for pod in self.pods)} - {""}))
        return replace(self, details=MoveDetails(uid, volume, sum(pod.is_ready for pod in self.pods), nodes=nodes))

    def tell(self, text: str) -> None:
        self.dialogue.note(f"pvc/{self.claim}: {text}")

    def swap(self, annotation: SwapAnnotation) -> Swap:
        return Swap(self.platform, annotation, self.tell, self.details.nodes)

    def command(self, *words: str) -> str:
        return volgrow_command(words, self.namespace, self.platform.command_flags)

    def retain_command(self, pv_name: str) -> str:
        patch = f'{{"spec":{{"{POLICY_FIELD}":"Retain"}}}}'
        return shlex.join(["kubectl", *self.platform.command_flags, "patch", "pv", pv_name, "-p", patch])

    def must_abort(self, reason: str) -> Refused:
        abort = self.command("abort", f"pvc/{self.claim}")
        return Refused(f"pvc/{self.claim}: {reason}. End it first:\n  {abort}", cause="procedure-interrupted")

    async def check_resumable(self, swap: Swap) -> None:
        present, _ = await swap.look()
        if change := await swap.change_by_others():
            raise self.must_abort(change)
        if present is PvcWithName.STRANGER:
            if await swap.hold.is_released():  # its namespace was deleted and made again
                raise self.must_abort(f"an earlier PVC of that name has an unfinished {PROCEDURES[self.kind].title}")
            raise swap.intrusion()
        if present is PvcWithName.RESTORED and self.found:
            raise self.must_abort(f"its {PROCEDURES[self.kind].title} was being undone")

    def procedure(self, command: Sequence[str], steps: Sequence[Step]) -> Procedure:
        header = RecordHeader(self.kind, self.claim, tuple(command))
        record = PvcRecord(self.platform.client, self.namespace, header, self.details, self.found)
        return record.procedure(PROCEDURES[self.kind].title, steps, self.platform.command_flags)

    def release_steps(self, *, is_finished: bool) -> list[Step]:
        """All that a record can bring about with no PV's annotation behind it."""
        hold = PolicyHold(self.platform.client, self.namespace, self.claim)

        async def finished() -> bool:
            return True

        async def release() -> None:
            if not await hold.is_released():
                await hold.release()

        if is_finished:
            return [Step(is_done=finished, commits=True), Step(sentence="release the pods", act=release)]
        return [Step(sentence="hold back new pods", undo=release)]


async def _read_record(
    platform: PvcPlatform, kind: str, namespace: str, claim: str, dialogue: Dialogue, stand_in: str | None
) -> tuple[StoredRecord | None, MoveDetails | None]:
    """`stand_in` names what tells enough for a damaged record to be replaced, if anything does."""
    try:
        found = await find_record(platform.client, namespace, claim)
        if found and stand_in and found.header.kind != kind:
            raise DamagedRecord(found.config_map, f"it is not that of a {PROCEDURES[kind].title}")
        return found, found.details(kind, MoveDetails, platform.command_flags) if found else None
    except DamagedRecord as error:
        if not stand_in:
            raise
        dialogue.note(f"warning: {error}. {stand_in} has all that matters")
        return StoredRecord(error.config_map, RecordHeader(kind, claim, (kind, f"pvc/{claim}"))), None


async def read_move_state(
    platform: PvcPlatform,
    kind: str,
    namespace: str,
    claim: str,
    dialogue: Dialogue,
    more_permissions: Sequence[Permission] = (),
    *,
    has_volume: bool = False,
) -> MoveState:
    """`has_volume`: the user has named a PV, which is all that it takes to create a PVC that is absent."""
    client = platform.client
    await require_permissions(
        client, namespace, [*SWAP_PERMISSIONS, *more_permissions], f"pvc/{claim}: a {PROCEDURES[kind].title}"
    )
    pvc, annotation = await client.find(PVCS, claim, namespace), await find_swap_annotation(client, namespace, claim)
    if annotation and annotation.kind != kind:
        raise Refused(
            f"pvc/{claim} has an unfinished `volgrow {annotation.kind}`; run that on it again",
            cause="procedure-interrupted",
        )
    stand_in = "The annotation on its PVs" if annotation else "The PV" if has_volume and pvc is None else None
    found, details = await _read_record(platform, kind, namespace, claim, dialogue, stand_in)
    pv = await client.find(PVS, pvc.spec.volume_name) if pvc and pvc.spec.volume_name else None
    pv = pv if pv and pv.is_bound_to(pvc) else None
    pods = await pods_using(client, namespace, claim)
    ready_pods = sum(pod.is_ready for pod in pods)
    if annotation:
        source = annotation.source.name if annotation.source else ""
        details = msgspec.structs.replace(
            details or MoveDetails("", "", ready_pods), old_uid=annotation.old_uid, old_volume=source
        )
    details = details or MoveDetails(pvc.metadata.uid if pvc else "", pv.name if pv else "", ready_pods)
    return MoveState(platform, dialogue, kind, namespace, claim, pvc, pv, pods, found, details, annotation)


@dataclass(frozen=True, slots=True)
class PlannedMove:
    state: MoveState
    procedure: Procedure | None  # None if the claim is as it should be
    forecast: Move  # what a dry run reports
    warnings: list[str] = field(default_factory=list)
    swap: Swap | None = None
    seconds: dict[str, float] = field(default_factory=dict)  # filled in by a migration's copy
    not_copied: Callable[[], tuple[str, ...]] = tuple  # asked once the copy has been made

    @property
    def parts(self) -> list[Procedure | str]:
        return [*([self.procedure] if self.procedure else []), *(f"warning: {each}" for each in self.warnings)]


async def source_warnings(client: ApiClient, metadata: FullMetadata, move: Move) -> list[str]:
    """Whatever applies the old manifest again would grow the volume back, or fail over its class."""
    if operator := await find_operator(client, metadata):
        return [f"{move.target} {operator.description}"]
    if (source := source_of(metadata)) is None:
        return []
    size = f"the size to {format_request(move.requested_bytes or 0)}"
    values = f"{size} and the class to {move.storage_class}" if move.storage_class else size
    pause = [f"{source.name} may act while this runs, so {source.pause} first"] if source.pause else []
    return [*pause, f"afterwards set {values} in {source.name}, or its next update will fail or undo this"]


def move_of(state: MoveState, action: MoveAction, pvc: DetailedPvc | None, pv: DetailedPv | None) -> Move:
    return Move(
        target=f"pvc/{state.claim}",
        namespace=state.namespace,
        action=action,
        volume=pv.name if pv else None,
        storage_class=(pvc.class_name or None) if pvc else None,
        requested_bytes=pvc.requested_bytes if pvc else None,
        volume_bytes=pv.volume_bytes if pv else None,
    )


async def _with_old_volume(state: MoveState, move: Move) -> Move:
    """The name may come from the record, so it is printed in commands only if this very claim left that PV."""
    name = state.details.old_volume
    old = await state.platform.client.find(PVS, name) if name not in ("", move.volume) else None
    if old is None or not old.names(state.namespace, state.claim):
        return move
    free = shlex.join(["volgrow", "delete", f"pv/{name}", *state.platform.command_flags])
    back = state.command("rebind", move.target, "--volume", name)
    return replace(move, old_volume=name, back_command=back, free_command=free)


async def wait_for_pods(state: MoveState, count: int, timeout_seconds: float | None) -> str | None:
    """None once that many are ready, or what was still awaited when the time ran out."""
    awaited = ["its pods"]

    def waiting(what: str) -> None:
        awaited.append(what)
        state.tell(f"waiting for {what}")

    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_seconds):
            await wait_until_ready(state.platform.client, state.namespace, state.claim, count, waiting)
            return None
    return awaited[-1]


async def make_move(planned: PlannedMove, action: MoveAction, options: ChangeOptions) -> Move:
    """The wait for the pods is no step: if they do not come up, no record may stand in the way of going back."""
    state, client = planned.state, planned.state.platform.client
    assert planned.procedure
    async with planned.swap.hold.renewed() if planned.swap else nullcontext():
        await run_procedure(planned.procedure, options, state.dialogue)
    pvc = await client.get(PVCS, state.claim, state.namespace)
    move = move_of(state, action, pvc, await client.find(PVS, pvc.spec.volume_name))
    move = await _with_old_volume(state, move)
    state.dialogue.interrupted(
        f"{move.target} is on PV {move.volume}" + (f"; to go back: {move.back_command}" if move.back_command else "")
    )
    waiting_for = await wait_for_pods(state, state.details.ready_pods, options.timeout_seconds)
    if state.details.ready_pods and not waiting_for and not await pods_using(client, state.namespace, state.claim):
        state.tell("its workload was scaled down meanwhile, so no pod has come back")
    stopped_at = planned.swap.stopped_at if planned.swap and state.details.ready_pods and not waiting_for else None
    move = replace(
        move,
        downtime_seconds=round(time.monotonic() - stopped_at, 1) if stopped_at else None,
        copy_seconds=planned.seconds.get("copy"),
        verify_seconds=planned.seconds.get("verify"),
        not_copied=planned.not_copied(),
        waiting_for=waiting_for,
    )
    state.dialogue.finished(move)
    return move
