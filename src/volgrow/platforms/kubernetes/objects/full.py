"""The fields that the commands read, beyond those that the sidecar needs."""

from collections.abc import Callable
from datetime import UTC, datetime

from msgspec import field
from msgspec.structs import force_setattr

from volgrow.kube import resources
from volgrow.kube.objects import Condition, FullMetadata, Metadata, Object, Part
from volgrow.kube.resources import Resource
from volgrow.platforms.kubernetes.objects import minimal
from volgrow.platforms.kubernetes.objects.minimal import Pod, PodSpec, PodStatus, PvcSpec, PvcStatus, PvSpec
from volgrow.platforms.kubernetes.objects.statefulset import StatefulSet

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_PLAUSIBLE_YEARS = range(1971, 9000)  # Go writes the year 1 for "never"

REQUESTED = "volgrow.io/requested"


class ContainerStop(Part, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    finished_at: str | None = None


class ContainerState(Part, frozen=True):
    waiting: ContainerStop | None = None
    terminated: ContainerStop | None = None


class ContainerHealth(Part, frozen=True):
    name: str = ""
    ready: bool = False
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()

    @property
    def crash(self) -> ContainerStop | None:
        """Its last end, if it failed and has not recovered."""
        ended = self.state.terminated or self.last_state.terminated
        if self.state.waiting and self.state.waiting.reason == "CrashLoopBackOff":
            return ended or ContainerStop()
        return ended if ended and ended.exit_code and not self.ready else None


class VolumeMount(Part, frozen=True):
    name: str = ""
    mount_path: str = ""


class ContainerMounts(Part, frozen=True):
    name: str = ""
    volume_mounts: tuple[VolumeMount, ...] = ()


def parse_time(text: str | None) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC) if moment.year in _PLAUSIBLE_YEARS else None


class _OwnedStorage(Part, frozen=True):
    storage: Part | None = field(default=None, name="f:storage")


class _OwnedResources(Part, frozen=True):
    requests: _OwnedStorage = field(default=_OwnedStorage(), name="f:requests")


class _OwnedSpec(Part, frozen=True):
    resources: _OwnedResources = field(default=_OwnedResources(), name="f:resources")
    capacity: _OwnedStorage = field(default=_OwnedStorage(), name="f:capacity")


class _OwnedStatus(Part, frozen=True):
    capacity: _OwnedStorage = field(default=_OwnedStorage(), name="f:capacity")


class _Owned(Part, frozen=True):
    spec: _OwnedSpec = field(default=_OwnedSpec(), name="f:spec")
    status: _OwnedStatus = field(default=_OwnedStatus(), name="f:status")


class Writer(Part, frozen=True):
    """An entry of managedFields: who last wrote which size, and when that writer last changed anything."""

    manager: str = ""
    operation: str = ""
    time: str | None = None
    fields_v1: _Owned = _Owned()

    def __post_init__(self) -> None:
        self.share("manager", "operation", "fields_v1")

    @property
    def set_spec_size(self) -> bool:
        spec = self.fields_v1.spec
        return spec.resources.requests.storage is not None or spec.capacity.storage is not None

    @property
    def set_status_size(self) -> bool:
        return self.fields_v1.status.capacity.storage is not None


class _DetailedPvcMetadata(FullMetadata, frozen=True):
    managed_fields: tuple[Writer, ...] = ()


class _DetailedPvcSpec(PvcSpec, frozen=True):
    data_source: Part | None = None
    data_source_ref: Part | None = None


class DetailedPvc(Object, frozen=True):
    metadata: _DetailedPvcMetadata = field(default_factory=_DetailedPvcMetadata)
    spec: _DetailedPvcSpec = _DetailedPvcSpec()
    status: PvcStatus = PvcStatus()

    def written_at(self, wrote: Callable[[Writer], bool]) -> datetime | None:
        """A time at which that field already had its present value. `kubectl get` hides this from dumps."""
        times = (parse_time(writer.time) for writer in self.metadata.managed_fields if wrote(writer))
        return min(filter(None, times), default=None)


class _DetailedPvMetadata(Metadata, frozen=True):
    managed_fields: tuple[Writer, ...] = ()


class _DetailedPvSpec(PvSpec, frozen=True):
    nfs: Part | None = None
    host_path: Part | None = None
    cephfs: Part | None = None
    local: Part | None = None
    flex_volume: Part | None = None
    iscsi: Part | None = None
    fc: Part | None = None

    @property
    def volume_type(self) -> str | None:
        if self.csi:
            return "csi"
        return next((name for name, attribute in _OTHER_TYPES.items() if getattr(self, attribute) is not None), None)


# The CSI driver that has taken over each in-tree type.
MIGRATED_TO = {
    "awsElasticBlockStore": "ebs.csi.aws.com",
    "gcePersistentDisk": "pd.csi.storage.gke.io",
    "azureDisk": "disk.csi.azure.com",
    "azureFile": "file.csi.azure.com",
    "cinder": "cinder.csi.openstack.org",
    "vsphereVolume": "csi.vsphere.vmware.com",
    "portworxVolume": "pxd.portworx.com",
}
_OTHER_TYPES = {
    name: attribute
    for name, attribute in zip(_DetailedPvSpec.__struct_encode_fields__, _DetailedPvSpec.__struct_fields__, strict=True)
    if name in (*MIGRATED_TO, "nfs", "hostPath", "cephfs", "local", "flexVolume", "iscsi", "fc")
}


class DetailedPv(Object, frozen=True):
    metadata: _DetailedPvMetadata = _DetailedPvMetadata()
    spec: _DetailedPvSpec = _DetailedPvSpec()


class ContainerStatus(ContainerHealth, frozen=True):
    image: str = ""

    @property
    def trouble(self) -> str | None:
        """Why it is not running, and how it last ended."""
        stopped = self.state.waiting or self.state.terminated
        if stopped is None or stopped.reason in ("ContainerCreating", "PodInitializing"):
            return None
        ended = self.last_state.terminated
        return f"{stopped.reason} after {ended.reason}" if ended else stopped.reason


class _DetailedPodStatus(PodStatus, frozen=True):
    resizers: tuple[ContainerStatus, ...] = field(default=(), name="containerStatuses")
    crashing: tuple[ContainerStatus, ...] = field(default=(), name="initContainerStatuses")  # and any other that is

    def __post_init__(self) -> None:
        force_setattr(self, "crashing", tuple(each for each in (*self.crashing, *self.resizers) if each.crash))
        force_setattr(self, "resizers", tuple(each for each in self.resizers if _is_resizer(each)))


def _is_resizer(container: ContainerStatus) -> bool:
    return container.name == "resizer" or any("csi-resizer" in word for word in (container.name, container.image))


class _ContainerSpec(ContainerMounts, frozen=True):
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class _DetailedPodSpec(PodSpec, frozen=True):
    containers: tuple[_ContainerSpec, ...] = ()
    init_containers: tuple[ContainerMounts, ...] = ()


class DetailedPod(Pod, frozen=True):
    spec: _DetailedPodSpec = _DetailedPodSpec()
    status: _DetailedPodStatus = _DetailedPodStatus()

    def __post_init__(self) -> None:
        if not (self.status.crashing or self.status.resizers):  # a sweep holds thousands of healthy pods
            force_setattr(self.spec, "containers", ())
            force_setattr(self.spec, "init_containers", ())


class _InvolvedObject(Part, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""


class _EventSeries(Part, frozen=True):
    last_observed_time: str | None = None


class Event(Object, frozen=True):
    """In either of its two APIs, which name the same fields differently."""

    reason: str = ""
    involved_object: _InvolvedObject | None = None
    regarding: _InvolvedObject = _InvolvedObject()
    message: str = ""
    note: str = ""
    first_timestamp: str | None = None
    last_timestamp: str | None = None
    deprecated_first_timestamp: str | None = None
    deprecated_last_timestamp: str | None = None
    event_time: str | None = None
    series: _EventSeries | None = None

    @property
    def subject(self) -> _InvolvedObject:
        return self.involved_object or self.regarding

    @property
    def text(self) -> str:
        return self.message or self.note

    @property
    def first_at(self) -> datetime | None:
        return parse_time(self.first_timestamp or self.deprecated_first_timestamp or self.event_time)

    @property
    def last_at(self) -> datetime | None:
        repeated = self.series.last_observed_time if self.series else None
        return parse_time(repeated or self.last_timestamp or self.deprecated_last_timestamp) or self.first_at


class StorageClass(Object, frozen=True):
    provisioner: str = ""
    parameters: dict[str, str | bool] = field(default_factory=dict)

    @property
    def expand_secret(self) -> tuple[str, str] | None:
        namespace, name = (
            self.parameters.get(f"csi.storage.k8s.io/controller-expand-secret-{part}", "")
            for part in ("namespace", "name")
        )
        return (str(namespace), str(name)) if name else None

    @property
    def switches(self) -> tuple[str, ...]:
        return tuple(name for name, value in self.parameters.items() if str(value).lower() == "true")


class _AttachmentSource(Part, frozen=True):
    persistent_volume_name: str = ""


class _AttachmentSpec(Part, frozen=True):
    node_name: str = ""
    source: _AttachmentSource = _AttachmentSource()


class VolumeAttachment(Object, frozen=True):
    spec: _AttachmentSpec = _AttachmentSpec()


class _NodeStatus(Part, frozen=True):
    conditions: tuple[Condition, ...] = ()


class Node(Object, frozen=True):
    status: _NodeStatus = _NodeStatus()

    @property
    def is_down(self) -> bool:
        return any(each.type == "Ready" and each.status != "True" for each in self.status.conditions)


class _NodeDriver(Part, frozen=True):
    name: str = ""


class _CsiNodeSpec(Part, frozen=True):
    drivers: tuple[_NodeDriver, ...] | None = None


class CsiNode(Object, frozen=True):
    spec: _CsiNodeSpec = _CsiNodeSpec()


class _LeaseSpec(Part, frozen=True):
    holder_identity: str = ""
    renew_time: str | None = None


class Lease(Object, frozen=True):
    spec: _LeaseSpec = _LeaseSpec()


PVCS = minimal.PVCS.read_as(DetailedPvc)
PVS = minimal.PVS.read_as(DetailedPv)
PODS = minimal.PODS.read_as(DetailedPod)
EVENTS = resources.EVENTS.read_as(Event)
STORAGE_CLASSES = minimal.STORAGE_CLASSES.read_as(StorageClass)
NODES = resources.NODES.read_as(Node)
CSI_NODES = Resource("storage.k8s.io/v1", "CSINode", "csinodes", CsiNode, namespaced=False)
ATTACHMENTS = Resource("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", VolumeAttachment, namespaced=False)
LEASES = resources.LEASES.read_as(Lease)
STATEFULSETS = resources.STATEFULSETS.read_as(StatefulSet)
ALL: tuple[Resource[Object], ...] = (
    PVCS,
    PVS,
    PODS,
    EVENTS,
    STORAGE_CLASSES,
    NODES,
    CSI_NODES,
    ATTACHMENTS,
    LEASES,
    STATEFULSETS,
)


def request_note(pvc: DetailedPvc, time: str) -> dict[str, str]:
    """For a PVC whose managedFields no longer say when, since volgrow gives up the field that it wrote."""
    return {REQUESTED: f"{pvc.spec.resources.requests.storage} at {time}"}


def request_time(pvc: DetailedPvc) -> datetime | None:
    size, _, time = pvc.metadata.annotations.get(REQUESTED, "").partition(" at ")
    noted = parse_time(time) if size == pvc.spec.resources.requests.storage else None
    return pvc.written_at(lambda writer: writer.set_spec_size) or noted
