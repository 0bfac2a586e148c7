"""The parts of Nomad's replies that we read. Go sends null for an empty list or map."""

from typing import Any

import msgspec
from msgspec import field

from volgrow.spec.volume import Capability


class _Record(msgspec.Struct, frozen=True, kw_only=True, rename="pascal"):
    pass


class Allocation(_Record, frozen=True):
    id: str = field(name="ID")
    job_id: str = field(name="JobID", default="")
    node_id: str = field(name="NodeID", default="")
    node_name: str = ""
    client_status: str = ""

    @property
    def is_live(self) -> bool:
        return self.client_status in ("pending", "running")


class _Capability(_Record, frozen=True):
    access_mode: str = ""
    attachment_mode: str = ""


class _MountOptions(_Record, frozen=True):
    fs_type: str = field(name="FSType", default="")
    mount_flags: list[str] | None = None  # ["[REDACTED]"] if there are any


class VolumeRecord(_Record, frozen=True, kw_only=True):
    """What both types of volume have. In a list, Nomad leaves out most of it."""

    id: str = field(name="ID")
    namespace: str
    plugin_id: str = field(name="PluginID")
    name: str = ""
    create_index: int = 0  # differs for a volume that was deleted and made again
    modify_index: int = 0
    requested_capabilities: list[_Capability | None] | None = None
    parameters: dict[str, str] | None = None
    allocations: list[Allocation] | None = None

    @property
    def capabilities(self) -> tuple[Capability, ...]:
        requested = filter(None, self.requested_capabilities or ())
        return tuple(Capability(each.access_mode, each.attachment_mode) for each in requested)


class NomadVolume(VolumeRecord, frozen=True, kw_only=True):
    """A CSI volume."""

    external_id: str = field(name="ExternalID", default="")
    provider: str = ""  # the driver's own name
    snapshot_id: str = field(name="SnapshotID", default="")
    clone_id: str = field(name="CloneID", default="")
    capacity_bytes: int = field(name="Capacity", default=0)  # 0 after a registration
    min_bytes: int = field(name="RequestedCapacityMin", default=0)
    max_bytes: int = field(name="RequestedCapacityMax", default=0)
    requested_topologies: dict[str, list[dict[str, Any] | None] | None] | None = None
    mount_options: _MountOptions | None = None
    context: dict[str, str] | None = None
    access_mode: str = ""  # the modes in use
    attachment_mode: str = ""
    read_allocs: dict[str, Any] | None = None
    write_allocs: dict[str, Any] | None = None

    @property
    def fs_type(self) -> str:
        return self.mount_options.fs_type if self.mount_options else ""

    @property
    def has_mount_flags(self) -> bool:
        return bool(self.mount_options and self.mount_options.mount_flags)

    @property
    def claims(self) -> set[str]:
        """The ids of the allocations that hold it."""
        return {*(self.read_allocs or ()), *(self.write_allocs or ())}

    @property
    def size_range(self) -> tuple[int, int]:
        return self.min_bytes, self.max_bytes


class DynamicVolume(VolumeRecord, frozen=True, kw_only=True):
    """A dynamic host volume. One that was registered has no plugin."""

    node_id: str = field(name="NodeID", default="")
    node_pool: str = ""
    host_path: str = ""
    state: str = ""
    capacity_bytes: int = 0  # as its plugin last answered
    min_bytes: int = field(name="RequestedCapacityMinBytes", default=0)
    max_bytes: int = field(name="RequestedCapacityMaxBytes", default=0)


class DynamicVolumeReply(_Record, frozen=True):
    volume: DynamicVolume


class MountStats(_Record, frozen=True):
    mountpoint: str = ""
    size_bytes: int = field(name="Size", default=0)
    used_bytes: int = field(name="Used", default=0)
    available_bytes: int = field(name="Available", default=0)
    inodes_used_percent: float = 0  # 0 too where a filesystem counts none


class ClientStats(_Record, frozen=True):
    timestamp: int = 0  # by that client's clock
    disk_stats: list[MountStats] | None = None


class Variable(_Record, frozen=True):
    namespace: str
    path: str
    modify_index: int = 0
    items: dict[str, str] | None = None  # left out of a list


class _ControllerInfo(_Record, frozen=True):
    supports_expand: bool = False
    supports_create_delete: bool = False


class _Controller(_Record, frozen=True):
    controller_info: _ControllerInfo | None = None


class NomadPlugin(_Record, frozen=True):
    id: str = field(name="ID")
    controller_required: bool = False
    controllers_healthy: int = 0
    controllers: dict[str, _Controller] | None = None

    @property
    def _infos(self) -> list[_ControllerInfo]:
        return [each.controller_info for each in (self.controllers or {}).values() if each.controller_info]

    @property
    def can_expand(self) -> bool:
        return any(info.supports_expand for info in self._infos)

    @property
    def can_create(self) -> bool:
        return any(info.supports_create_delete for info in self._infos)


class ListedDisk(_Record, frozen=True):
    """A volume as its driver lists it."""

    external_id: str = field(name="ExternalID")
    capacity_bytes: int = 0
    is_abnormal: bool = False
    status: str = ""


class DiskPage(_Record, frozen=True):
    volumes: list[ListedDisk] | None = None
    next_token: str = ""
