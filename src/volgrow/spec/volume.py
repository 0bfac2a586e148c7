"""What a volume file says. Text that is left out is "", and a size that is left out is 0."""

from collections.abc import Mapping
from dataclasses import dataclass, field

ACCESS_MODES = (
    "single-node-reader-only",
    "single-node-writer",
    "multi-node-reader-only",
    "multi-node-single-writer",
    "multi-node-multi-writer",
)
HOST_ACCESS_MODES = (
    "single-node-reader-only",
    "single-node-writer",
    "single-node-single-writer",
    "single-node-multi-writer",
)
FILE_SYSTEM, BLOCK_DEVICE = ATTACHMENT_MODES = ("file-system", "block-device")


@dataclass(frozen=True, slots=True)
class Capability:
    access_mode: str
    attachment_mode: str


@dataclass(frozen=True, slots=True)
class MountOptions:
    fs_type: str = ""
    mount_flags: tuple[str, ...] = field(default=(), repr=False)  # flags can hold passwords


@dataclass(frozen=True, slots=True)
class TopologyRequest:
    required: tuple[Mapping[str, str], ...] = ()
    preferred: tuple[Mapping[str, str], ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class VolumeSpec:
    id: str
    name: str = ""
    namespace: str = ""
    plugin_id: str
    external_id: str = ""
    snapshot_id: str = ""
    clone_id: str = ""
    capacity_min_bytes: int = 0
    capacity_max_bytes: int = 0
    capabilities: tuple[Capability, ...]
    mount_options: MountOptions | None = None
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    parameters: Mapping[str, str] = field(default_factory=dict)
    context: Mapping[str, str] = field(default_factory=dict)
    topology_request: TopologyRequest | None = None

    @property
    def mount_flags(self) -> tuple[str, ...]:
        return self.mount_options.mount_flags if self.mount_options else ()


@dataclass(frozen=True, slots=True)
class Constraint:
    attribute: str
    operator: str
    value: str


@dataclass(frozen=True, slots=True, kw_only=True)
class HostVolumeFields:
    """What only a dynamic host volume has. Nomad chooses such a volume's id, so its file seldom has one."""

    node_id: str = ""
    node_pool: str = ""
    constraints: tuple[Constraint, ...] = ()
    host_path: str = ""  # of a folder to register
    capacity_bytes: int = 0  # of that folder, as a label


@dataclass(frozen=True, slots=True)
class VolumeFile:
    source: str  # the path, for messages
    volume: VolumeSpec
    warnings: tuple[str, ...] = ()  # each starts with file:line:column
    host: HostVolumeFields | None = None  # set if its type is "host"
    states_secrets: bool = False  # it has a secrets block, which if empty says that there are none

    @property
    def label(self) -> str:
        """What jobs call the volume."""
        return self.volume.name if self.host else self.volume.id
