"""From a stack and a size to the steps, or to a refusal. Nothing here looks at the machine."""

from collections.abc import Iterable
from dataclasses import replace

from volgrow.core.sizes import MIB, format_exact, format_size
from volgrow.platforms.disks.layers.filesystem import MountedFilesystem
from volgrow.platforms.disks.layers.lvm import PhysicalVolume, ThinVolume
from volgrow.platforms.disks.stack import BlockLayer, LayerPlan, LayerStep, Obstacle, round_down


def thin_volume(stack: BlockLayer) -> ThinVolume | None:
    return next((layer for layer in stack.walk() if isinstance(layer, ThinVolume)), None)


def claimable_bytes(stack: MountedFilesystem) -> int:
    """What the filesystem would gain from `max`."""
    return 0 if thin_volume(stack) or not stack.shares else stack.reach_bytes - stack.size_bytes


def preparation(stack: BlockLayer) -> tuple[LayerStep, ...]:
    return _once(step for layer in stack.walk() for step in layer.preparation())


def within_group(layer: BlockLayer) -> tuple[BlockLayer, ...]:
    """What is under that layer, cut off below each PV, so that only the group's free extents can be planned with."""
    if isinstance(layer, PhysicalVolume):
        return ()
    return tuple(replace(lower, below=within_group(lower)) for lower in layer.below)


def plan_growth(stack: MountedFilesystem, size_bytes: int | None) -> LayerPlan:
    """The filesystem gets that size, or with None all that it can. Raises `Refused`, with a cause."""
    if stack.fault:
        raise stack.fault.refusal()
    plan = _plan_max(stack) if size_bytes is None else _plan_size(stack, size_bytes)
    return replace(plan, steps=_once(plan.steps))


def _plan_max(stack: MountedFilesystem) -> LayerPlan:
    if fault := stack.first_fault():
        raise fault.refusal()
    if thin := thin_volume(stack):
        raise Obstacle("thin-volume", f"{thin.name} is thin, in {thin.pool_use}").refusal()
    plan = stack.plan(stack.reach_bytes)
    if not plan.steps and (obstacle := stack.obstacle(0)):
        raise obstacle.refusal()
    return plan


def _plan_size(stack: MountedFilesystem, size_bytes: int) -> LayerPlan:
    # A size that was rounded up to whole blocks may be asked for again.
    if size_bytes <= stack.size_bytes - stack.granule_bytes:
        detail = f"it has {format_exact(stack.size_bytes)}, and {format_exact(size_bytes)} is less"
        raise Obstacle("shrink-refused", detail).refusal()
    reach = stack.reach_bytes
    if size_bytes > max(reach, min(layer.reach_bytes for layer in stack.below)):
        if fault := stack.first_fault():
            raise fault.refusal()
        most = format_exact(max(round_down(reach, MIB), stack.size_bytes))
        detail = f"it can reach {most}, which is {format_size(size_bytes - reach)} short of {format_exact(size_bytes)}"
        obstacle = stack.obstacle(size_bytes - reach)
        cause, why = (obstacle.cause, f": {obstacle.detail}") if obstacle else ("disk-too-small", "")
        raise Obstacle(cause, detail + why).refusal()
    return stack.plan(size_bytes)


def _once(steps: Iterable[LayerStep]) -> tuple[LayerStep, ...]:
    """Two branches of a stack may meet in one disk."""
    return tuple(dict.fromkeys(steps))
