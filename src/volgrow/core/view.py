"""The one view of a volume that every platform supplies. None always means "not known", never zero."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from volgrow.core.expansion import ResizeState
from volgrow.core.targets import TargetKind


class Layer(StrEnum):
    CONTROLLER = "controller"
    NODE = "node"


@dataclass(frozen=True, slots=True)
class Fault:
    """An error that a step of the expansion met, in the words that were stored."""

    layer: Layer
    message: str
    at: datetime | None = None


@dataclass(frozen=True, slots=True)
class Usage:
    filesystem_bytes: int
    used_bytes: int
    available_bytes: int
    sampled_at: datetime
    inodes: int | None = None
    inodes_free: int | None = None
    inodes_used: int | None = None


@dataclass(frozen=True, slots=True)
class User:
    """A pod, a Nomad allocation, or a mount point on this host."""

    name: str
    node: str | None = None
    read_only: bool = False
    running: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterFacts:
    """What only Kubernetes knows about a claim. A fact that could not be read is None, or empty."""

    uid: str = ""
    resource_version: str = ""
    from_dump: bool = False
    phase: str = "Bound"
    volume_name: str | None = None
    requested_at: datetime | None = None
    attempted_at: datetime | None = None  # when a resizer last marked the claim
    retired_state: str | None = None  # a resize state that today's controllers neither write nor clear
    has_node_error_condition: bool = False
    has_data_source: bool = False
    manifest_bytes: int | None = None  # the size in the manifest that was last applied

    class_name: str | None = None
    class_exists: bool | None = None
    class_expand_secret: tuple[str, str] | None = None  # namespace and name, either of which may be a template
    attributes_classes: tuple[str, ...] = ()  # the VolumeAttributesClasses that it has, wants or is moving to

    binding_problem: str | None = None
    volume_edited_by: str | None = None  # the interactive tool that last set the PersistentVolume's size
    expand_secret: tuple[str, str] | None = None  # namespace and name
    expand_secret_exists: bool | None = None

    resizer_trouble: tuple[str, ...] = ()
    resizer_pod: tuple[str, str] | None = None  # namespace and name
    unavailable_nodes: tuple[tuple[str, str], ...] = ()  # each node's name, and what is wrong with it
    wake_problem: str | None = None  # why the command that is following could not wake the kubelet

    statefulset: str | None = None
    template_name: str | None = None  # only where the set has several
    template_bytes: int | None = None
    member_requests: tuple[int, ...] = ()  # in the view of a set: the sizes that its claims request
    recreation_unfinished: bool = False  # the StatefulSet was being recreated with larger templates
    saved_copy_damage: tuple[str, ...] = ()  # why the copy that was saved for that cannot be used
    saved_copy: str | None = None  # the name of that damaged copy's ConfigMap


@dataclass(frozen=True, slots=True, kw_only=True)
class VolumeView:
    kind: TargetKind
    name: str
    namespace: str | None
    now: datetime
    driver: str | None = None

    requested_bytes: int | None
    allocated_bytes: int | None = None
    volume_bytes: int | None
    capacity_bytes: int | None
    limit_bytes: int | None = None  # a volume file's capacity_max
    usage: Usage | None = None
    is_block: bool = False

    state: ResizeState | None = None
    node_step_owed: bool = False
    outcome_unknown: bool = False  # the allocated size is fixed until the driver gives a final answer
    since: datetime | None = None  # when the unfinished expansion began
    expanded_at: datetime | None = None  # when the last one finished
    faults: tuple[Fault, ...] = ()
    users: tuple[User, ...] | None = None
    unseen: tuple[str, ...] = ()  # what could not be read, each as a phrase for the user
    command_flags: tuple[str, ...] = ()  # what a suggested command needs to reach this place: --state-dir, --context
    cluster: ClusterFacts | None = None

    lost_users: tuple[User, ...] = ()  # Nomad only: allocations whose claims its write of the new size erased
    request_dropped: bool = False  # Nomad only: the request met a fault, and so none of it was stored

    # The host and Nomad have no daemon for this, so an unfinished step advances only while a command works on it.
    being_worked_on: bool | None = None
    driver_warning: str | None = None  # an abnormal condition that the driver reports, such as a lost reservation

    @property
    def target(self) -> str:
        return self.name if self.kind is TargetKind.HOST else f"{self.kind}/{self.name}"

    @property
    def target_namespace(self) -> str | None:
        """The namespace that it takes to find the target. On the host an id is enough, whatever its file says."""
        return None if self.kind is TargetKind.HOST else self.namespace

    @property
    def full_name(self) -> str:
        return f"{self.target} in {self.target_namespace}" if self.target_namespace else self.target

    @property
    def capacity_label(self) -> str:
        """What this platform's users call the layer that holds `capacity_bytes`."""
        return "claim" if self.cluster else "capacity"
