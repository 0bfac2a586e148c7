"""A volume that shows each cause. The tests diagnose them, and the page of causes takes its commands from them."""

from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta

from volgrow.core.expansion import ResizeState
from volgrow.core.failures import Code, Failure, FailureClass, classify
from volgrow.core.sizes import GIB, MIB
from volgrow.core.view import Fault, Layer, Usage, User, VolumeView
from volgrow.diagnosis.situation import Stage
from volgrow.diagnosis.speaker_facts import last_words
from volgrow.platforms.host import causes as host
from volgrow.platforms.host.views import HostView
from volgrow.platforms.kubernetes.causes.facts import Aftermath, BackOff, ClusterFacts, Crash, PvcView
from volgrow.platforms.kubernetes.causes.rulebook import RULEBOOK
from volgrow.platforms.nomad import causes as nomad
from volgrow.platforms.nomad.facts import NomadView

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)
POD = User("db-0", "node1")


def ago(**length):
    return NOW - timedelta(**length)


def with_facts(view, **facts):
    return replace(view, cluster=replace(view.cluster, **facts))


def _shared(view):
    return {each.name: getattr(view, each.name) for each in fields(VolumeView)}


def on_host(view, **changes):
    users = (User("/mnt/data"),) if view.users else ()
    return HostView(**_shared(view) | {"rulebook": host.RULEBOOK, "users": users, "being_worked_on": False} | changes)


def on_nomad(view, **changes):
    return NomadView(**_shared(view) | {"rulebook": nomad.RULEBOOK, "allocated_bytes": None} | changes)


def measured(view, gibibytes, at=NOW):
    size = int(gibibytes * GIB)
    return replace(view, usage=Usage(size, size // 2, size // 2, at))


READY = PvcView(
    rulebook=RULEBOOK,
    name="data",
    namespace="shop",
    now=NOW,
    driver="disk.example.com",
    requested_bytes=10 * GIB,
    volume_bytes=10 * GIB,
    capacity_bytes=10 * GIB,
    expanded_at=ago(days=1),
    users=(POD,),
    cluster=ClusterFacts(volume_name="pv-data", class_name="fast", requested_at=ago(minutes=10)),
)
REQUESTED = replace(READY, requested_bytes=100 * GIB)
CALLING = replace(REQUESTED, allocated_bytes=100 * GIB, state=ResizeState.CONTROLLER_IN_PROGRESS, outcome_unknown=True)
AT_NODE = replace(
    CALLING, volume_bytes=100 * GIB, state=ResizeState.NODE_PENDING, node_step_owed=True, outcome_unknown=False
)
STALE = replace(READY, allocated_bytes=10 * GIB, state=ResizeState.NODE_PENDING)


def _message(code, words):
    return words if code is None else Failure.from_status(code, words).message


def controller_says(code, words, **changes):
    kind = FailureClass.UNCERTAIN if code is None else classify(code)
    view = replace(
        CALLING,
        state=ResizeState.CONTROLLER_INFEASIBLE if kind is FailureClass.INFEASIBLE else CALLING.state,
        outcome_unknown=kind is FailureClass.UNCERTAIN,
        faults=(Fault(Layer.CONTROLLER, _message(code, words), ago(minutes=1)),),
    )
    return replace(view, **changes)


def node_says(code, words, **changes):
    return replace(AT_NODE, faults=(Fault(Layer.NODE, _message(code, words), ago(minutes=1)),), **changes)


def api_says(words, view=READY, **facts):
    return with_facts(replace(view, faults=(Fault(Layer.CONTROLLER, words),)), told_stage=Stage.REFUSED, **facts)


def with_free(free_bytes, view=READY, **figures):
    size = view.capacity_bytes
    return replace(view, usage=replace(Usage(size, size - free_bytes, free_bytes, NOW), **figures))


def crashed(line):
    crash = Crash("db-0", "db", Aftermath.FAILING, NOW, 4, has_restarted=True, no_space=None, is_sole_volume=True)
    return with_facts(READY, crashes=(replace(crash, said=last_words([line])[0]),))


TOO_LARGE = controller_says(Code.OUT_OF_RANGE, f"Requested capacity {100 * GIB} exceeds maximum allowed {64 * GIB}")
IN_USE = controller_says(Code.FAILED_PRECONDITION, "volume is published")
MEMBER = with_facts(READY, statefulset="db")

# What the causes that are never diagnosed, only given as refusals, are said about.
REFUSED = {
    "not-created": on_host(READY),
    "limit-reached": READY,
    "budget-spent": READY,
    "harms-operator": READY,
    "invalid-annotation": READY,
    "operator-refuses": READY,
    "client-size-stale": READY,
}
DIAGNOSED = {
    "filesystem-full": with_free(4 * MIB),
    "pod-crash-looping": with_facts(
        READY,
        crashes=(
            Crash("db-0", "db", Aftermath.FAILING, NOW, 4, has_restarted=True, no_space=None, is_sole_volume=True),
        ),
    ),
    "pod-backing-off": with_facts(READY, back_offs=(BackOff("db-0", is_replaceable=True),)),
    "volume-inaccessible": with_facts(READY, inaccessible=("its controller says Inaccessible (VolumeNotFound)",)),
    "not-a-volume": crashed("inotify_add_watch: no space left on device"),
    "application-quota": crashed("etcdserver: mvcc: database space exceeded"),
    "inodes-full": with_free(5 * GIB, inodes=655360, inodes_free=0),
    "filesystem-nearly-full": with_free(700 * MIB),
    "claim-not-bound": with_facts(replace(READY, volume_bytes=None, capacity_bytes=None), phase="Pending"),
    "class-not-expandable": api_says("only dynamically provisioned pvc can be resized"),
    "class-missing": api_says("only dynamically provisioned pvc can be resized", class_exists=False),
    "shrink-refused": api_says("field can not be less than status.capacity"),
    "recovery-unavailable": api_says("field can not be less than previous value"),
    "quota-exceeded": api_says("exceeded quota: storage, requested: requests.storage=90Gi"),
    "template-immutable": api_says("updates to statefulset spec for fields other than 'replicas'", MEMBER),
    "claim-terminating": with_facts(REQUESTED, is_terminating=True),
    "size-not-enforced": with_facts(replace(REQUESTED, driver=None), volume_type="nfs"),
    "volume-not-expandable": with_facts(replace(REQUESTED, driver=None), volume_type="local"),
    "resizer-annotation-missing": with_facts(REQUESTED, lacks_resizer_annotation=True),
    "provider-forbidden": controller_says(Code.INTERNAL, "api error UnauthorizedOperation"),
    "replicas-unhealthy": controller_says(Code.FAILED_PRECONDITION, "a replica is rebuilding"),
    "needs-attachment": controller_says(Code.FAILED_PRECONDITION, "the volume is not attached", users=()),
    "replication-blocks": controller_says(Code.INTERNAL, "a mirrored volume cannot be expanded"),
    "grown-elsewhere": controller_says(Code.INTERNAL, "resize it on the array"),
    "still-attached": with_facts(replace(IN_USE, users=()), attachments=(("csi-1f2e", "node1"),)),
    "modify-error": with_facts(READY, modify_problem="the change to gold failed: it is Infeasible"),
    "node-tool-missing": node_says(Code.INTERNAL, "xfs_growfs: command not found"),
    "device-missing": node_says(Code.INTERNAL, "open /dev/sdb: no such file or directory"),
    "pod-cannot-start": with_facts(AT_NODE, mount_failures=(Fault(Layer.NODE, "Multi-Attach error for volume"),)),
    "stale-resize-status": STALE,
    "binding-mismatch": with_facts(REQUESTED, binding_problem="the PersistentVolume pv-data has no claimRef"),
    "resizer-forbidden": controller_says(
        None, 'User "system:serviceaccount:csi:resizer" cannot patch resource "persistentvolumes"'
    ),
    "resizer-down": with_facts(
        REQUESTED, resizer_trouble=("CrashLoopBackOff after OOMKilled",), resizer_pod=("kube-system", "controller-0")
    ),
    "no-resizer": REQUESTED,
    "interrupted": on_host(CALLING),
    "lowered-request-ignored": controller_says(Code.DEADLINE_EXCEEDED, "too slow", requested_bytes=20 * GIB),
    "snapshots-block": controller_says(Code.FAILED_PRECONDITION, "volume 7 with existing snapshots can't be expanded"),
    "provider-cooldown": controller_says(Code.INTERNAL, "api error VolumeModificationRateExceeded"),
    "provider-throttled": controller_says(Code.INTERNAL, "api error RequestLimitExceeded"),
    "provider-quota": controller_says(Code.INTERNAL, "api error VolumeLimitExceeded"),
    "backend-full": controller_says(Code.INTERNAL, "cannot schedule 96636764160 more bytes to disk 4f"),
    "disk-setting-conflict": controller_says(Code.INVALID_ARGUMENT, "Only Disk CachingType 'None' is supported"),
    "backend-already-larger": controller_says(Code.INVALID_ARGUMENT, "size downgrade is not allowed"),
    "bad-capacity-reply": controller_says(
        None, 'spec.capacity[storage]: Invalid value: "0": must be greater than zero'
    ),
    "retry-backoff": replace(IN_USE, users=()),
    "expand-secret-missing": controller_says(Code.INVALID_ARGUMENT, "provided secret is empty"),
    "offline-only": IN_USE,
    "volume-not-found": controller_says(Code.NOT_FOUND, "no such disk"),
    "size-over-limit": TOO_LARGE,
    "backend-timeout": controller_says(Code.DEADLINE_EXCEEDED, "context deadline exceeded"),
    "backend-busy": controller_says(Code.RESOURCE_EXHAUSTED, "try later"),
    "controller-tool-missing": controller_says(None, "rbd info failed: executable file not found in $PATH"),
    "controller-error": controller_says(Code.INTERNAL, "the flux capacitor is empty"),
    "filesystem-errors": node_says(Code.INTERNAL, "resize2fs: Permission denied to resize filesystem"),
    "node-expansion-unsupported": node_says(None, "NodeExpand is not supported by the CSI driver disk.example.com"),
    "node-secret-missing": node_says(
        Code.INTERNAL, "Could not resize Luks volume: No key available with this passphrase"
    ),
    "node-unavailable": with_facts(AT_NODE, unavailable_nodes=(("node1", "is not Ready"),)),
    "read-only-mount": replace(AT_NODE, users=(replace(POD, read_only=True),)),
    "node-offline-only": node_says(Code.FAILED_PRECONDITION, "cannot grow while published"),
    "node-infeasible": node_says(Code.OUT_OF_RANGE, "too large", state=ResizeState.NODE_INFEASIBLE),
    "node-driver-error": node_says(Code.INTERNAL, "xfs_growfs: /data is not a mounted XFS filesystem"),
    "waiting-for-pod": replace(AT_NODE, users=()),
    "kubelet-not-woken": with_facts(AT_NODE, wake_problem="alice may not patch pods"),
    "node-expansion-running": AT_NODE,
    "node-step-pending": replace(AT_NODE, users=None),
    "pv-edited-by-hand": with_facts(measured(READY, 5), volume_edited_by="kubectl-edit"),
    "restored-not-grown": with_facts(measured(READY, 5), has_data_source=True),
    "filesystem-not-grown": measured(READY, 5),
    "record-ahead": on_nomad(READY, volume_bytes=5 * GIB),
    "record-behind": on_nomad(READY, volume_bytes=20 * GIB),
    "request-not-met": on_nomad(REQUESTED),
    "saved-copy-damaged": with_facts(MEMBER, saved_copy="volgrow-saved-db", saved_copy_damage=("it is empty",)),
    "recreation-interrupted": with_facts(MEMBER, recreation_unfinished=True),
    "claim-lost": on_nomad(READY, lost_users=(User("8f3b2c1d"),)),
    "mount-lost": on_host(READY, users=(User("/mnt/data", running=False),)),
    "volume-abnormal": on_host(READY, driver_warning="lost reservation"),
    "spurious-node-error": with_facts(
        replace(READY, faults=(Fault(Layer.NODE, "NodeExpand is not supported"),)), has_node_error_condition=True
    ),
    "manifest-conflict": with_facts(READY, manifest_bytes=5 * GIB),
    "template-drift": with_facts(MEMBER, template_bytes=5 * GIB),
    "size-rounded": replace(READY, volume_bytes=16 * GIB, capacity_bytes=16 * GIB),
}
