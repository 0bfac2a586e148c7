"""What this host remembers of a volume. The field names, with those of the types inside, are the stored format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from volgrow.core.expansion import Backing, Claim
from volgrow.csi.terms import Access, AccessMode, Placement, VolumeRef
from volgrow.spec.volume import BLOCK_DEVICE, MountOptions, VolumeSpec

_READER_MODES = (AccessMode.SINGLE_NODE_READER_ONLY, AccessMode.MULTI_NODE_READER_ONLY)


class Setback(StrEnum):
    """How the last step failed, which decides who tries it again."""

    PASSING = "passing"  # the same command, after a pause
    IN_USE = "in-use"  # the next command that changes the volume
    REFUSED = "refused"  # only `resize` or `apply`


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


@dataclass(frozen=True, slots=True, kw_only=True)
class HostVolume:
    """A size of 0 in the claim or the backing means that it is not known."""

    spec: VolumeSpec
    external_id: str = ""  # empty until the driver has created it
    context: Mapping[str, str] = field(default_factory=dict)
    claim: Claim
    backing: Backing
    mount: RecordedMount | None = None
    setback: Setback | None = None
    failed_at: datetime | None = None
    request_times: tuple[datetime, ...] = ()  # the latest few, for a provider's budget of changes
    expanded_at: datetime | None = None
    driver_warning: str | None = None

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
