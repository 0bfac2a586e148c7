"""The causes of plain disks. A layer names its obstacle and gives the particulars; the way out is here."""

import shlex
from collections.abc import Callable

from volgrow.core.sizes import GIB, MIB, format_exact, format_size, round_up
from volgrow.diagnosis.cause import Cause, Evidence
from volgrow.diagnosis.report import State
from volgrow.diagnosis.rulebook import Rulebook
from volgrow.diagnosis.situation import Situation
from volgrow.diagnosis.wording import Wording
from volgrow.platforms.disks.layers.luks import Luks
from volgrow.platforms.disks.layers.raid import Mirror
from volgrow.platforms.disks.planning import claimable_bytes, thin_volume
from volgrow.platforms.disks.view import DiskView, disks_under

UNREAD = ("root-needed", "tool-missing", "layer-unreadable")  # faults of the look, and not of the stack
_FULL_POOL_PERCENT = 90


class DiskSituation(Situation):
    view: DiskView


class DiskWording(Wording):
    _view: DiskView

    @property
    def claim(self) -> str:
        needs_key = any(isinstance(layer, Luks) and layer.needs_key for layer in self._view.stack.walk())
        key = "\nIt asks for the LUKS passphrase, or takes --key-file." if needs_key else ""
        return f"  {self._volgrow('resize', 'max')}{key}"

    @property
    def more_room(self) -> str:
        view, stack = self._view, self._view.stack
        if view.owner:
            return f"Grow it through its owner:\n  {self.proper_command}"
        if thin := thin_volume(stack):
            size = round_up(stack.size_bytes * 5 // 4, GIB if stack.size_bytes >= GIB else MIB)
            return f"See that there is room in {thin.pool_use}, then give it a size:\n  {self._resize(size)}"
        if (fault := stack.first_fault()) and fault.cause not in UNREAD:
            return f"Delete what is not needed. It cannot be grown from here: {fault.detail}."
        if gain := claimable_bytes(stack):
            return f"Claim the {format_size(gain)} that is waiting:\n{self.claim}"
        if obstacle := stack.obstacle(GIB):
            return f"Delete what is not needed. A larger disk alone would not help: {obstacle.detail}."
        disks = [f"{name} (now {format_exact(size)})" for name, size in disks_under(stack).items()]
        joint = " and " if any(isinstance(layer, Mirror) for layer in stack.walk()) else " or "
        return f"Enlarge {joint.join(disks) or 'its disk'} at the provider or hypervisor, then:\n{self.claim}"

    @property
    def proper_command(self) -> str:
        return shlex.join(self._view.owner.command) if self._view.owner else self.any_size

    @property
    def pool(self) -> str:
        thin = thin_volume(self._view.stack)
        return shlex.quote(thin.pool if thin else "VG/POOL")

    @property
    def present_size(self) -> str:
        return self._resize(self._view.capacity_bytes)


def _unclaimed(situation: DiskSituation) -> Evidence:
    view, stack = situation.view, situation.view.stack
    lowest = next((layer for layer in stack.walk() if layer.unclaimed_bytes), None)
    fault, gain = stack.first_fault(), claimable_bytes(stack)
    # Without the whole stack in sight, space under any layer counts.
    if lowest is None or view.owner or not (fault.cause in UNREAD if fault else gain):
        return ()
    evidence = (
        f"{lowest} has {format_size(lowest.size_bytes)}, and could take {format_size(lowest.unclaimed_bytes)} more"
    )
    return (evidence, *([f"the filesystem would gain {format_size(gain)}"] if gain and not fault else []))


def _obstructed(cause: str) -> Callable[[DiskSituation], Evidence]:
    """Holds if that is what keeps the filesystem from space that exists."""

    def rule(situation: DiskSituation) -> Evidence:
        stack = situation.view.stack
        has_space = any(layer.unclaimed_bytes for layer in stack.walk())
        obstacles = (stack.obstacle(0), stack.first_fault() if has_space else None)
        return tuple(obstacle.detail for obstacle in obstacles if obstacle and obstacle.cause == cause)

    return rule


def _faulty(cause: str) -> Callable[[DiskSituation], Evidence]:
    return lambda situation: tuple(
        layer.fault.detail for layer in situation.view.stack.walk() if layer.fault and layer.fault.cause == cause
    )


def _full_pool(situation: DiskSituation) -> Evidence:
    thin = thin_volume(situation.view.stack)
    return (thin.pool_use,) if thin and max(thin.data_percent, thin.metadata_percent) >= _FULL_POOL_PERCENT else ()


_ROOM_IN_POOL = "  lvextend --size +SIZE {pool}\n  lvextend --poolmetadatasize +SIZE {pool}"
_FINDINGS = (
    Cause(
        id="growth-interrupted",
        summary="A step was cut short, and has left a layer half changed.",
        rule=lambda situation: tuple(filter(None, (layer.interruption for layer in situation.view.stack.walk()))),
        remedy="Before any reboot, repeat the command that was interrupted. This one only repairs:\n  {present_size}",
    ),
    Cause(
        id="remount-needed",
        summary="The power failed while this ext4 was growing. The data is intact, but the kernel would crash if it "
        "grew again on this mount.",
        rule=_faulty("remount-needed"),
        remedy="Unmount {name} and mount it again, or reboot; -o remount is not enough. Then repeat the resize.",
    ),
    Cause(
        id="filesystem-damaged",
        summary="The filesystem has errors, and growing it could make them worse.",
        rule=_faulty("filesystem-damaged"),
        remedy="Read dmesg and back up the data. Then unmount it, and run e2fsck -f, xfs_repair or btrfs check.",
    ),
    Cause(
        id="partition-table-changed",
        summary="The partition table on the disk does not hold the partition that the kernel is using.",
        rule=_faulty("partition-table-changed"),
        remedy="Do not reboot until the table is right again. The kernel's copy is in the files start and size of each "
        "partition under /sys/class/block.",
    ),
    Cause(
        id="thin-pool-full",
        summary="The thin pool is nearly full, and writes stop when it is.",
        state=State.READY,
        rule=_full_pool,
        remedy=f"Give the pool more room for its data, or for its metadata:\n{_ROOM_IN_POOL}",
    ),
    Cause(
        id="disk-not-claimed",
        summary="A layer could grow into the one below it.",
        state=State.READY,
        rule=_unclaimed,
        remedy="Claim all of it, or give a size in place of max:\n{claim}",
    ),
    Cause(
        id="partition-not-last",
        summary="The disk has new space, but another partition lies in the way. volgrow never moves or deletes one.",
        state=State.READY,
        rule=_obstructed("partition-not-last"),
        remedy="If only swap is in the way, a swap file can take its place: turn it off, take it out of /etc/fstab and "
        "of the resume setting, delete its partition, and resize again. With LVM, a new partition in the free space "
        "can join the group through vgextend. Otherwise move the data to a larger disk.",
    ),
    Cause(
        id="partition-table-limit",
        summary="An MBR cannot address more than 2^32 sectors.",
        state=State.READY,
        rule=_obstructed("partition-table-limit"),
        remedy="`max` grows as far as the MBR allows. For more, back up the data and convert the table to GPT, which "
        "also changes how a boot disk starts.",
    ),
    Cause(
        id="disk-too-small",
        summary="The disks have less room than was asked for.",
        state=State.READY,
        rule=_obstructed("disk-too-small"),
        remedy="{more_room}",
    ),
    Cause(
        id="layer-unsupported",
        summary="The stack has a layer that volgrow does not grow.",
        state=State.READY,
        rule=_obstructed("layer-unsupported"),
        remedy="Grow that layer with its own tool. This shows the stack:\n  {explain}",
    ),
    Cause(
        id="managed-elsewhere",
        summary="A CSI driver or this host's store manages the mount, and keeps a record of its size.",
        state=State.READY,
        is_fault=False,
        rule=lambda situation: (situation.view.owner.description,) if situation.view.owner else (),
        remedy="Use its own target:\n  {proper_command}",
    ),
)
_REFUSALS = (
    Cause(
        id="luks-key-needed",
        summary="LUKS2 keeps its volume key in the kernel's keyring, and is resized only with a key that opens it.",
        remedy="Give --key-file with a file that opens it, or run the command at a terminal to type the passphrase.",
    ),
    Cause(
        id="thin-volume",
        summary="A thin LV's size is only a promise, so it has no largest one.",
        remedy=f"Give it a size:\n  {{any_size}}\nReal room comes from its pool:\n{_ROOM_IN_POOL}",
    ),
    Cause(
        id="raid-not-ready",
        summary="An array grows only while it is whole and idle.",
        clears_itself=None,
        remedy="Replace any failed member, wait until /proc/mdstat shows no resync or check, and resize again.",
    ),
    Cause(
        id="filesystem-limit",
        summary="The filesystem cannot have that size.",
        remedy="Ask for a size within that limit. `resize2fs -b` gives an unmounted ext4 the feature 64bit.",
    ),
    Cause(
        id="root-needed",
        summary="Only root may read a partition table or grow a device.",
        remedy="Run it as root, on the machine itself and not in a container.",
    ),
    Cause(
        id="tool-missing",
        summary="A tool that one of the layers needs is not installed.",
        remedy="Install that package, and run the command again.",
    ),
    Cause(
        id="layer-unreadable",
        summary="A layer could not be read, so no safe plan can be made.",
        remedy="See to that error, and run the command again.",
    ),
    Cause(
        id="step-failed",
        summary="A layer did not have its new size after its tool had run. The layers above it were left alone.",
        remedy="See to that error, with dmesg if need be. The same command then carries on from there.",
    ),
)
_REMEDIES = {
    "read-only-mount": "If dmesg shows that errors caused this, check the filesystem first. Otherwise make it "
    "writable. XFS and btrfs also grow through any other mount of them that is writable.",
    "limit-reached": "Free some space, or raise --limit.",
}
RULEBOOK = Rulebook(
    DiskSituation,
    DiskWording,
    causes=(*_FINDINGS, *_REFUSALS),
    remedies=_REMEDIES,
    rules={"filesystem-not-grown": None},  # that is a guess from statvfs, and here each layer is measured
)
