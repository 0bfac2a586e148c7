"""From a stack and a size to the steps, or to a refusal. Nothing here looks at the machine.

What a plan may do is part of the stack: each choice gives a new one, which is then planned like any other.
"""

from collections.abc import Iterable
from dataclasses import replace

from volgrow.core.errors import Refused
from volgrow.core.sizes import MIB, format_exact, format_size
from volgrow.platforms.disks.layers.filesystem import MountedFilesystem
from volgrow.platforms.disks.layers.lvm import GroupMember, LogicalVolume, PhysicalVolume
from volgrow.platforms.disks.layers.partition import Partition
from volgrow.platforms.disks.layers.raid import Mirror
from volgrow.platforms.disks.layers.thin import ThinVolume
from volgrow.platforms.disks.stack import BlockLayer, LayerPlan, LayerStep, Obstacle, round_down


def thin_volume(stack: BlockLayer) -> ThinVolume | None:
    return next(iter(stack.every(ThinVolume)), None)


def on_same_disks(stack: MountedFilesystem) -> MountedFilesystem:
    return stack.having(LogicalVolume, may_spread=False)


def moving_swap(stack: MountedFilesystem) -> MountedFilesystem:
    return stack.having(Partition, moves_swap=True)


def within_group(stack: MountedFilesystem) -> MountedFilesystem:
    """Only free extents can be planned with, and only on the disks that it depends on already."""
    return on_same_disks(stack).having(PhysicalVolume, is_fixed=True)


def attempt(stack: MountedFilesystem) -> LayerPlan | Obstacle:
    """What `max` would do, so that advice never promises what `resize` refuses."""
    try:
        return plan_growth(stack, None)
    except Refused as error:
        return Obstacle(error.cause or "", str(error))


def claimable_bytes(stack: MountedFilesystem) -> int:
    """What the filesystem would gain from `max`."""
    plan = attempt(stack)
    return plan.size_bytes - stack.size_bytes if isinstance(plan, LayerPlan) else 0


def preparation(stack: BlockLayer) -> tuple[LayerStep, ...]:
    return _once(step for layer in stack.walk() for step in layer.preparation())


def plan_growth(stack: MountedFilesystem, size_bytes: int | None) -> LayerPlan:
    """The filesystem gets that size, or with None all that it can. Raises `Refused`, with a cause."""
    if barrier := stack.barrier():
        raise barrier.refusal()
    if size_bytes is None:
        stack = stack.having(ThinVolume, takes_all=True)
    else:
        stack = stack.having(ThinVolume, may_overcommit=True).rebuilt(_without_endless_promises)
        _require_reachable(stack, size_bytes)
    size = stack.reach_bytes if size_bytes is None else size_bytes
    added = size - stack.size_bytes if size - stack.size_bytes >= stack.tail_bytes else 0
    chunk_bytes = thin.pool.chunk_bytes if (thin := thin_volume(stack)) else 0
    stack = stack.having(GroupMember, added_bytes=added, written_bytes=stack.written_for(added, chunk_bytes))
    plan = stack.plan(size)
    if size_bytes is None and not plan.steps and (obstacle := stack.obstacle(0)):
        raise obstacle.refusal()
    return replace(plan, steps=_once(plan.steps))


def _without_endless_promises(layer: BlockLayer) -> BlockLayer:
    """A PV or an array takes all that is under it."""
    return layer.having(ThinVolume, may_overcommit=False) if isinstance(layer, PhysicalVolume | Mirror) else layer


def _require_reachable(stack: MountedFilesystem, size_bytes: int) -> None:
    # A size that was rounded up to whole blocks may be asked for again.
    if size_bytes <= stack.size_bytes - stack.granule_bytes:
        detail = f"it has {format_exact(stack.size_bytes)}, and {format_exact(size_bytes)} is less"
        raise Obstacle("shrink-refused", detail).refusal()
    reach = stack.reach_bytes
    if size_bytes > max(reach, stack.usable_on([layer.reach_bytes for layer in stack.below])):
        most = format_exact(max(round_down(reach, MIB), stack.size_bytes))
        detail = f"it can reach {most}, which is {format_size(size_bytes - reach)} short of {format_exact(size_bytes)}"
        obstacle = stack.obstacle(size_bytes - reach)
        cause, why = (obstacle.cause, f": {obstacle.detail}") if obstacle else ("disk-too-small", "")
        raise Obstacle(cause, detail + why).refusal()


def _once(steps: Iterable[LayerStep]) -> tuple[LayerStep, ...]:
    """Two branches of a stack may meet in one disk."""
    return tuple(dict.fromkeys(steps))
