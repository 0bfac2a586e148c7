"""The commands in a remedy. Each is found by planning it, so that it is true of the stack as it is."""

import shlex

from volgrow.core.errors import Refused
from volgrow.core.sizes import GIB, MIB, format_exact, format_size, round_up
from volgrow.diagnosis.wording import Wording, word
from volgrow.platforms.disks.layers.blank import BlankDisk, top_volume, with_disk
from volgrow.platforms.disks.layers.disk import Disk, Multipath, disks_under
from volgrow.platforms.disks.layers.filesystem import MountedFilesystem
from volgrow.platforms.disks.layers.luks import Luks
from volgrow.platforms.disks.layers.lvm import LogicalVolume
from volgrow.platforms.disks.layers.partition import Partition
from volgrow.platforms.disks.layers.table import SFDISK_WRITE
from volgrow.platforms.disks.planning import (
    attempt,
    claimable_bytes,
    moving_swap,
    on_same_disks,
    plan_growth,
    thin_volume,
)
from volgrow.platforms.disks.stack import BlockLayer, LayerPlan, Obstacle, round_down
from volgrow.platforms.disks.view import DiskView

UNREAD = ("root-needed", "tool-missing", "layer-unreadable")  # faults of the look, and not of the stack
SWAP_WAY_OUT = "Stop programs until memory can take what is swapped out, or resume the system that hibernated."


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


def usable_blank_disks(view: DiskView) -> tuple[BlankDisk, ...]:
    """The fewest that give it room: one, or one for each stripe or copy. Its own disks come first."""
    stack = on_same_disks(view.stack)
    if view.owner or view.unmounted or can_claim(moving_swap(stack)):
        return ()
    for count, disk in enumerate(view.blank_disks, 1):
        if can_claim(stack := with_disk(stack, disk)):
            return view.blank_disks[:count]
    return ()


def _forgetting(partition: Partition) -> str:
    """The kernel refuses to drop a partition that is in use."""
    disk, lines = partition.table.disk, []
    for entry in partition.kernel_entries:
        if entry.type == "swap":
            lines.append(f"  swapoff {word(partition.name.removesuffix(str(partition.entry.number)))}{entry.number}")
        lines.append(f"  partx --delete --nr {entry.number} {word(disk)}")
    return "\n".join(
        ["If it was deleted on purpose, take it out of /etc/fstab too. Growth overwrites what it held:", *lines]
    )


def _new_pv(stack: MountedFilesystem) -> str | None:
    """One line, so that nothing follows an sfdisk that finds the space taken."""
    if (volume := top_volume(stack)) is None or volume.unplanned or volume.stripes * volume.copies > 1:
        return None
    for holder in (pv.below[0] for pv in volume.below if pv.is_used and pv.below):
        if not isinstance(holder, Partition) or not isinstance(disk := holder.below[0], Disk) or holder.hindrance:
            continue
        table = holder.table
        start = round_up(max(each.end_bytes for each in table.entries), MIB)
        size = round_down(min(disk.size_bytes - table.tail_bytes, table.addressable_bytes), MIB) - start
        number = next((n for n in range(1, 5 if table.label == "dos" else table.slots) if not table.entry(n)), None)
        if number and size > volume.group.extent_bytes:
            row = f"p{number}: start={start // table.sector_bytes}, size={size // table.sector_bytes}, type=V"
            device = f"{holder.name.removesuffix(str(holder.entry.number))}{number}"
            commands = (
                (*SFDISK_WRITE, "--append", table.disk),
                ("partx", "--add", "--nr", str(number), table.disk),
                volume.group.command("vgextend", volume.group.name, device),
            )
            return f"echo '{row}' | " + " && ".join(map(shlex.join, commands))
    return None


class DiskWording(Wording):
    _view: DiskView

    def _max(self, *flags: str) -> str:
        stack = self._view.stack
        lines = [f"  {self._volgrow('resize', 'max', *flags)}"]
        if stack.is_read_only:
            lines.insert(0, f"  mount -o remount,rw {word(stack.name)}")
            lines.append("It is read-only. If dmesg shows that errors caused that, check the filesystem first.")
        if any(luks.needs_key and not luks.stored_key for luks in stack.every(Luks)):
            lines.append("It asks for the LUKS passphrase, or takes --key-file.")
        return "\n".join(lines)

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
        own = on_same_disks(stack)
        if can_claim(moving_swap(own)):
            return self._move_swap
        if usable_blank_disks(self._view):
            return self.add_disk
        volume = top_volume(stack)
        can_join = volume and volume.stripes * volume.copies == 1 and not (volume.unplanned or volume.every(Luks))
        second = (
            "\nA blank second disk would do too. Attach one, and `volgrow explain` gives the command."
            if can_join
            else ""
        )
        for each, flags in ((own, ()), (moving_swap(own), ("--move-swap",))):
            if disks := _disks_to_enlarge(each):
                claim = self._max(*flags, *self._same_disks)
                return f"Enlarge {disks} at the provider or hypervisor, then:\n{claim}{second}"
        obstacle = attempt(_enlarged(moving_swap(own), list(disks_under(stack))))
        why = f": {obstacle.detail}" if isinstance(obstacle, Obstacle) else ""
        return f"Delete what is not needed. A larger disk alone would not help{why}.{second}"

    @property
    def _move_swap(self) -> str:
        command = self._max("--move-swap", *self._same_disks)
        return (
            f"Move the swap to the disk's end, where it keeps its UUID, label and size, and claim the space:\n{command}"
        )

    @property
    def add_disk(self) -> str:
        flags = [flag for disk in usable_blank_disks(self._view) for flag in ("--add-disk", disk.name)]
        return (
            f"If it is meant for this volume group, add it and claim its space:\n{self._max(*flags, *self._same_disks)}"
        )

    @property
    def way_past(self) -> str:
        """For a partition that has another behind it."""
        stack = self._view.stack
        moving = moving_swap(on_same_disks(stack))
        if claimable_bytes(moving) > claimable_bytes(on_same_disks(stack)) or (
            can_claim(moving) and not can_claim(stack)
        ):
            return self._move_swap
        if isinstance(refused := attempt(moving), Obstacle) and refused.cause == "swap-not-movable":
            return f"--move-swap cannot move it now: {refused.detail}. {SWAP_WAY_OUT}"
        if is_partly_unread(stack):
            return f"If that is swap, it can be moved. Root can see whether it is:\n  sudo {self.explain}"
        for partition in stack.every(Partition):
            if partition.kernel_entries:
                return _forgetting(partition) + f"\n{self._max(*self._same_disks)}"
        if joining := _new_pv(stack):
            claim = self._max(*self._same_disks)
            return f"A new partition in the free space can join the volume group:\n  {joining}\n{claim}"
        if usable_blank_disks(self._view) or any(partition.swap for partition in stack.every(Partition)):
            return self.room_below
        return "It is not one plain swap partition. Move some data to a new partition, or to another disk."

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
