"""The commands in a remedy. Each is found by planning it, so that it is true of the stack as it is."""

import shlex

from volgrow.core.errors import Refused
from volgrow.core.sizes import GIB, MIB, format_exact, format_size, round_up
from volgrow.diagnosis.wording import Wording, word
from volgrow.platforms.disks.layers.disk import Disk, Multipath, disks_under
from volgrow.platforms.disks.layers.filesystem import MountedFilesystem
from volgrow.platforms.disks.layers.luks import Luks
from volgrow.platforms.disks.layers.lvm import LogicalVolume
from volgrow.platforms.disks.planning import attempt, claimable_bytes, on_same_disks, plan_growth, thin_volume
from volgrow.platforms.disks.stack import BlockLayer, LayerPlan, Obstacle
from volgrow.platforms.disks.view import DiskView

UNREAD = ("root-needed", "tool-missing", "layer-unreadable")  # faults of the look, and not of the stack


def is_partly_unread(stack: BlockLayer) -> bool:
    return any(layer.fault and layer.fault.cause in UNREAD for layer in stack.walk())


def can_claim(stack: MountedFilesystem) -> bool:
    """Whether `max` would grow the filesystem, or the thin pool under it."""
    if not any(layer.unclaimed_bytes for layer in stack.walk()):
        return False
    # Without the whole stack in sight, space under any layer counts.
    if is_partly_unread(stack) or claimable_bytes(stack):
        return True
    thin = thin_volume(stack)
    return thin is not None and thin.pool.reach_bytes > thin.pool.size_bytes and isinstance(attempt(stack), LayerPlan)


def _enlarged(stack: MountedFilesystem, names: list[str]) -> MountedFilesystem:
    def enlarge(layer: BlockLayer) -> BlockLayer:
        is_chosen = isinstance(layer, Disk | Multipath) and layer.name in names
        return layer.having(Disk, true_bytes=round_up(layer.reach_bytes * 2, GIB)) if is_chosen else layer

    return stack.rebuilt(enlarge)


def _disks_to_enlarge(stack: MountedFilesystem) -> str:
    """Any one of those that would help alone, or else all that are needed together. Empty if none would help."""
    disks = disks_under(stack)
    names, joint = [name for name in disks if can_claim(_enlarged(stack, [name]))], " or "
    if not names and can_claim(_enlarged(stack, list(disks))):
        names, joint = list(disks), " and "
        for name in reversed(disks):
            if can_claim(_enlarged(stack, fewer := [each for each in names if each != name])):
                names = fewer
    return joint.join(f"{name} (now {format_exact(disks[name])})" for name in names)


class DiskWording(Wording):
    _view: DiskView

    def _max(self, *flags: str) -> str:
        needs_key = any(luks.needs_key for luks in self._view.stack.every(Luks))
        key = "\nIt asks for the LUKS passphrase, or takes --key-file." if needs_key else ""
        return f"  {self._volgrow('resize', 'max', *flags)}{key}"

    @property
    def _same_disks(self) -> tuple[str, ...]:
        """The flag, where `max` would otherwise take another disk too."""
        stack = self._view.stack
        spreads = isinstance(plan := attempt(stack), LayerPlan) and any(step.question for step in plan.steps)
        return ("--same-disks",) if spreads else ()

    @property
    def claim(self) -> str:
        if self._same_disks and not can_claim(on_same_disks(self._view.stack)):
            return f"{self._max()}\nThat space is on a disk that it does not yet depend on, so the command asks first."
        return self._max(*self._same_disks)

    @property
    def more_room(self) -> str:
        view, stack = self._view, self._view.stack
        if view.owner:
            return f"Grow it through its owner:\n  {self.proper_command}"
        if (fault := stack.barrier()) and fault.cause not in UNREAD:
            return f"Delete what is not needed. It cannot be grown from here: {fault.detail}."
        if gain := claimable_bytes(on_same_disks(stack)) or claimable_bytes(stack):
            return f"Claim the {format_size(gain)} that is waiting:\n{self.claim}"
        return self._larger_promise or self.room_below

    @property
    def _larger_promise(self) -> str | None:
        """For a thin LV whose pool has room, though all of it is promised."""
        stack = self._view.stack
        if not (thin := thin_volume(stack)):
            return None
        size = round_up(stack.size_bytes * 5 // 4, GIB if stack.size_bytes >= GIB else MIB)
        try:
            plan_growth(stack, size)
        except Refused:
            return None
        return f"Give it a size, which promises more than its {thin.pool.use}:\n  {self._resize(size)}"

    @property
    def room_below(self) -> str:
        """How the lower layers get more, and the command that then claims it."""
        stack = self._view.stack
        if can_claim(stack):
            return f"Claim the space that is waiting:\n{self.claim}"
        if disks := _disks_to_enlarge(on_same_disks(stack)):
            return f"Enlarge {disks} at the provider or hypervisor, then:\n{self._max()}"
        obstacle = attempt(_enlarged(on_same_disks(stack), list(disks_under(stack))))
        why = f": {obstacle.detail}" if isinstance(obstacle, Obstacle) else ""
        return f"Delete what is not needed. A larger disk alone would not help{why}."

    @property
    def proper_command(self) -> str:
        return shlex.join(self._view.owner.command) if self._view.owner else self.any_size

    @property
    def present_size(self) -> str:
        return self._resize(self._view.capacity_bytes)

    @property
    def unmounted(self) -> str:
        return word(self._view.unmounted or "PATH")

    @property
    def old_size(self) -> str:
        """How the layer that was cut gets its size back."""
        stack = self._view.stack
        faulty = [layer for layer in stack.walk() if layer.fault and layer.fault.cause == "layer-too-large"]
        pairs = [pair for layer in faulty for pair in zip(layer.below, layer.shares, strict=False)]
        cut, share = next(((lower, share) for lower, share in pairs if share > lower.size_bytes), (stack, 0))
        if isinstance(cut, LogicalVolume):
            return (
                "Only the same extents bring the data back, and lvextend may take others. Restore the group's metadata "
                f"from before the lvreduce, which this lists:\n  vgcfgrestore --list {word(cut.group.name)}"
            )
        return f"Give {cut.name} its old size again, which is at least {format_exact(round_up(share, MIB))}."
