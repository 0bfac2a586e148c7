"""What callers and the CSI client say to each other. Importing this does not import gRPC."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from volgrow.core.errors import BadInput, Refused
from volgrow.core.failures import Code, Failure, FailureClass

_MAX_SOCKET_PATH_BYTES = 107


class AccessMode(IntEnum):
    SINGLE_NODE_WRITER = 1
    SINGLE_NODE_READER_ONLY = 2
    MULTI_NODE_READER_ONLY = 3
    MULTI_NODE_SINGLE_WRITER = 4
    MULTI_NODE_MULTI_WRITER = 5
    SINGLE_NODE_SINGLE_WRITER = 6
    SINGLE_NODE_MULTI_WRITER = 7


@dataclass(frozen=True, slots=True)
class Access:
    """CSI's volume capability: how a volume is used."""

    mode: AccessMode
    is_block: bool = False
    fs_type: str = ""
    mount_flags: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True, slots=True)
class VolumeRef:
    volume_id: str
    access: Access
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    context: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class NewVolume:
    name: str
    accesses: tuple[Access, ...]
    required_bytes: int = 0
    limit_bytes: int = 0
    parameters: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    snapshot_id: str = ""
    clone_id: str = ""
    required_topologies: tuple[Mapping[str, str], ...] = ()
    preferred_topologies: tuple[Mapping[str, str], ...] = ()


@dataclass(frozen=True, slots=True)
class Placement:
    """Where a volume is on a node. The staging path is empty for a driver that does not stage."""

    publish_path: str
    staging_path: str = ""
    read_only: bool = False
    publish_context: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class VolumeInfo:
    volume_id: str
    size_bytes: int | None  # CSI's 0 means unknown
    context: Mapping[str, str] = field(default_factory=dict)
    abnormal: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class DriverInfo:
    """Capabilities go by the specification's names, such as "EXPAND_VOLUME"."""

    name: str
    version: str
    plugin: frozenset[str]  # services, and ONLINE or OFFLINE
    controller: frozenset[str]
    node: frozenset[str]

    @property
    def offline_only(self) -> bool:
        return "OFFLINE" in self.plugin and "ONLINE" not in self.plugin

    @property
    def controller_expands(self) -> bool:
        return "EXPAND_VOLUME" in self.controller

    @property
    def node_expands(self) -> bool:
        return "EXPAND_VOLUME" in self.node

    @property
    def expands(self) -> bool:
        return self.controller_expands or self.node_expands

    @property
    def node_only(self) -> bool:
        return self.node_expands and not self.controller_expands


class DriverError(Refused):
    """A call ended with a status other than OK. Its text is already bounded and free of secrets."""

    def __init__(self, method: str, code: Code, details: str) -> None:
        self.method, self.code, self.details = method, code, details
        self.failure = Failure.from_status(code, details)
        super().__init__(f"{method}: {self.failure.message}")

    @property
    def is_passing(self) -> bool:
        """Repeating the same call may well succeed."""
        return self.failure.kind is FailureClass.UNCERTAIN


def socket_path(endpoint: str) -> str:
    """CSI is plaintext and carries secrets, so only a local socket is accepted."""
    path = endpoint.removeprefix("unix://")
    if not Path(path).is_absolute() or "\0" in path:
        raise BadInput(f"{endpoint!r} is not a driver's socket; write an absolute path, or unix:// and one")
    if len(path.encode(errors="replace")) > _MAX_SOCKET_PATH_BYTES:
        raise BadInput(f"{endpoint!r} is too long; a socket's path holds at most {_MAX_SOCKET_PATH_BYTES} bytes")
    return path
