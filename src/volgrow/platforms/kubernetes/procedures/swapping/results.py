"""A planned `rebind` or `migrate`, carrying it out, and what is reported of it."""

import asyncio
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from volgrow.core.sizes import format_request
from volgrow.kube.client import ApiClient
from volgrow.kube.objects import FullMetadata
from volgrow.platforms.kubernetes.objects.owners import source_of
from volgrow.platforms.kubernetes.procedures.pods import wait_until_ready
from volgrow.platforms.kubernetes.procedures.swapping.notes import (
    SWAP_PVCS,
    SWAP_PVS,
    SwapPv,
    SwapPvc,
)
from volgrow.platforms.kubernetes.procedures.swapping.standing import Standing
from volgrow.platforms.kubernetes.procedures.swapping.steps import Swap
from volgrow.platforms.kubernetes.pvc.preflight import find_operator
from volgrow.workflow.following import ChangeOptions
from volgrow.workflow.moves import Move, MoveAction
from volgrow.workflow.procedure import Procedure
from volgrow.workflow.runner import run_procedure


@dataclass(frozen=True, slots=True)
class PlannedMove:
    standing: Standing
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


def move_of(standing: Standing, action: MoveAction, pvc: SwapPvc | None, pv: SwapPv | None) -> Move:
    return Move(
        target=f"pvc/{standing.claim}",
        namespace=standing.namespace,
        action=action,
        volume=pv.name if pv else None,
        storage_class=(pvc.class_name or None) if pvc else None,
        requested_bytes=pvc.requested_bytes if pvc else None,
        volume_bytes=pv.volume_bytes if pv else None,
    )


async def _with_old_volume(standing: Standing, move: Move) -> Move:
    """The name may come from the record, so it is printed in commands only if this very claim left that PV."""
    name = standing.details.old_volume
    old = await standing.platform.client.find(SWAP_PVS, name) if name not in ("", move.volume) else None
    if old is None or not old.names(standing.namespace, standing.claim):
        return move
    free = shlex.join(["volgrow", "delete", f"pv/{name}", *standing.platform.command_flags])
    back = standing.command("rebind", move.target, "--volume", name)
    return replace(move, old_volume=name, back_command=back, free_command=free)


async def wait_for_pods(standing: Standing, count: int, timeout_seconds: float | None) -> str | None:
    """None once that many are ready, or what was still awaited when the time ran out."""
    awaited = ["its pods"]

    def waiting(what: str) -> None:
        awaited.append(what)
        standing.tell(f"waiting for {what}")

    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_seconds):
            await wait_until_ready(standing.platform.client, standing.namespace, standing.claim, count, waiting)
            return None
    return awaited[-1]


async def make_move(planned: PlannedMove, action: MoveAction, options: ChangeOptions) -> Move:
    """The wait for the pods is no step: if they do not come up, no record may stand in the way of going back."""
    standing, client = planned.standing, planned.standing.platform.client
    assert planned.procedure
    await run_procedure(planned.procedure, options, standing.dialogue)
    pvc = await client.get(SWAP_PVCS, standing.claim, standing.namespace)
    move = move_of(standing, action, pvc, await client.find(SWAP_PVS, pvc.spec.volume_name))
    move = await _with_old_volume(standing, move)
    standing.dialogue.interrupted(
        f"{move.target} is on PV {move.volume}" + (f"; to go back: {move.back_command}" if move.back_command else "")
    )
    waiting_for = await wait_for_pods(standing, standing.details.ready_pods, options.timeout_seconds)
    stopped_at = planned.swap.stopped_at if planned.swap and standing.details.ready_pods and not waiting_for else None
    return replace(
        move,
        downtime_seconds=round(time.monotonic() - stopped_at, 1) if stopped_at else None,
        copy_seconds=planned.seconds.get("copy"),
        verify_seconds=planned.seconds.get("verify"),
        not_copied=planned.not_copied(),
        waiting_for=waiting_for,
    )
