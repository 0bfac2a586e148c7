"""What this host remembers of a volume. The field names, with those of the types inside, are the stored format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from volgrow.core.expansion import Backing, Claim
from volgrow.core.sizes import MAX_BYTES
from volgrow.csi.terms import Access, AccessMode, Placement, VolumeRef
from volgrow.spec.volume import ACCESS_MODES, ATTACHMENT_MODES, BLOCK_DEVICE, MountOptions, VolumeSpec

_READER_MODES = (AccessMode.SINGLE_NODE_READER_ONLY, AccessMode.MULTI_NODE_READER_ONLY)


class Setback(StrEnum):
    """How the last step failed, which decides who tries it again."""

    PASSING = "passing"  # the same command, after a pause
    IN_USE = "in-use"  # the next command that changes the volume
    REFUSED = "refused"  # only `resize` or `apply`


@dataclass(frozen=True, slots=True)
class Ownership:
    uid: int
    gid: int
    mode: int


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordedMount:
    """Recorded before the driver is called, and kept until `unmount`, so that it outlives a crash or a reboot."""

    place: Placement
    access: Access
    boot_id: str
    # The driver published it without mounting anything, so the kernel's table cannot confirm it.
    invisible: bool = False
    # The driver holds nothing for it; it is remembered only for `mount --all`.
    released: bool = False
    device: str = ""  # its source in the kernel's table, which tells it from another mount at the same path
    folder_ownership: Ownership | None = None  # of the folder underneath, until the volume's root has been seen to


@dataclass(frozen=True, slots=True, kw_only=True)
class HostVolume:
    """A size of 0 in the claim or the backing means that it is not known."""

    spec: VolumeSpec
    uid: str = ""  # tells it from an earlier volume with the same id; 0.1.0 gave none
    external_id: str = ""  # empty until the driver has created it
    driver_name: str = ""  # of the driver that gave that id; 0.1.0 kept none
    context: Mapping[str, str] = field(default_factory=dict)
    claim: Claim
    backing: Backing
    mount: RecordedMount | None = None
    last_path: str = ""  # of a mount that has been undone, for advice
    setback: Setback | None = None
    failed_at: datetime | None = None
    request_times: tuple[datetime, ...] = ()  # the latest few, for a provider's budget of changes
    expanded_at: datetime | None = None
    driver_warning: str | None = None
    growth_record: str | None = None  # of the autoscaler's last step, which it reads and checks itself

    @property
    def id(self) -> str:
        return self.spec.id

    @property
    def ref(self) -> VolumeRef:
        access = self.mount.access if self.mount else usual_access(self.spec)
        return VolumeRef(self.external_id, access, self.spec.secrets, self.context)

    def limit_for(self, size_bytes: int) -> int:
        """`capacity_max` as CSI's limit, unless it was lowered under a size that must still be repeated."""
        return self.spec.capacity_max_bytes if self.spec.capacity_max_bytes >= size_bytes else 0


def _is_usable_path(path: str) -> bool:
    return path.startswith("/") and path != "/" and "\0" not in path


def _is_sound_mount(mount: RecordedMount) -> bool:
    place, owner = mount.place, mount.folder_ownership or Ownership(0, 0, 0)
    has_paths = _is_usable_path(place.publish_path) and _is_usable_path(place.staging_path or place.publish_path)
    return has_paths and 0 <= owner.uid < 2**32 and 0 <= owner.gid < 2**32 and 0 <= owner.mode <= 0o7777


def impossible_part(volume: HostVolume) -> str | None:
    """Names what has the right type, but a value that volgrow never stores."""
    spec, claim, backing = volume.spec, volume.claim, volume.backing
    sizes = (
        *(spec.capacity_min_bytes, spec.capacity_max_bytes, backing.size_bytes, backing.pre_resize_bytes),
        *(claim.requested_bytes, claim.capacity_bytes, claim.allocated_bytes),
    )
    times = (*volume.request_times, volume.failed_at, volume.expanded_at)
    modes = [
        each.access_mode in ACCESS_MODES and each.attachment_mode in ATTACHMENT_MODES for each in spec.capabilities
    ]
    soundness = {
        "a size": all(0 <= size <= MAX_BYTES for size in sizes if size),
        "a time": all(time.tzinfo and 1969 < time.year < 9000 for time in times if time),
        "a capability": bool(modes) and all(modes),
        "its mount": volume.mount is None or _is_sound_mount(volume.mount),
    }
    return next((part for part, is_sound in soundness.items() if not is_sound), None)


def accesses(spec: VolumeSpec) -> tuple[Access, ...]:
    options = spec.mount_options or MountOptions()
    return tuple(
        Access(
            AccessMode[capability.access_mode.upper().replace("-", "_")],
            is_block=capability.attachment_mode == BLOCK_DEVICE,
            fs_type=options.fs_type,
            mount_flags=options.mount_flags,
        )
        for capability in spec.capabilities
    )


def only_reads(access: Access) -> bool:
    return access.mode in _READER_MODES or "ro" in ",".join(access.mount_flags).split(",")


def usual_access(spec: VolumeSpec) -> Access:
    """The file's first capability that can write, else its first."""
    return min(accesses(spec), key=only_reads)
