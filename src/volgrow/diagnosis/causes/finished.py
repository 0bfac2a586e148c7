"""Volumes whose records say that nothing is under way, and remarks that may apply at any stage."""

from volgrow.core.sizes import format_exact, format_size
from volgrow.core.targets import TargetKind
from volgrow.core.view import Layer
from volgrow.diagnosis.cause import Cause, Evidence, describe_fault
from volgrow.diagnosis.report import State
from volgrow.diagnosis.situation import Situation, Stage, filesystem_falls_short, usage_is_current


def _not_grown(situation: Situation) -> Evidence:
    view = situation.view
    if view.usage is None or view.is_block or view.capacity_bytes is None or not usage_is_current(view):
        return ()
    if situation.has_no_driver:  # the size of an NFS export or a local path is only a label
        return ()
    if not filesystem_falls_short(view.usage.filesystem_bytes, view.capacity_bytes):
        return ()
    return (f"the filesystem has {format_size(view.usage.filesystem_bytes)} of {format_size(view.capacity_bytes)}",)


def _edited_by_hand(situation: Situation) -> Evidence:
    editor, short = situation.cluster.volume_edited_by, _not_grown(situation)
    return (*short, f"the PersistentVolume's size was last set by {editor}") if editor and short else ()


def _restored_not_grown(situation: Situation) -> Evidence:
    is_restored = situation.cluster.has_data_source and situation.view.allocated_bytes is None
    short = _not_grown(situation)
    return (*short, "the claim was made from a snapshot or another claim") if is_restored and short else ()


def _nomad_sizes(situation: Situation) -> tuple[int, int, int]:
    """Requested, real and recorded size, with 0 for unknown, or on any other platform."""
    view = situation.view
    if view.kind is not TargetKind.NOMAD:
        return 0, 0, 0
    return view.requested_bytes or 0, view.volume_bytes or 0, view.capacity_bytes or 0


def _drift(real: int, recorded: int) -> Evidence:
    return (f"the driver reports {format_exact(real)}, and Nomad records {format_exact(recorded)}",)


def _record_behind(situation: Situation) -> Evidence:
    _, real, recorded = _nomad_sizes(situation)
    return _drift(real, recorded) if 0 < recorded < real else ()


def _record_ahead(situation: Situation) -> Evidence:
    _, real, recorded = _nomad_sizes(situation)
    return _drift(real, recorded) if 0 < real < recorded else ()


def _request_not_met(situation: Situation) -> Evidence:
    requested, real, recorded = _nomad_sizes(situation)
    size = recorded or real
    if not 0 < size < requested:
        return ()
    return (f"capacity_min is {format_exact(requested)}, and the volume has {format_exact(size)}",)


def _spurious_node_error(situation: Situation) -> Evidence:
    if situation.view.cluster is None or situation.stage is not Stage.DONE or _not_grown(situation):
        return ()
    return tuple(describe_fault(situation, fault) for fault in situation.view.faults if fault.layer is Layer.NODE)


def _rounded(situation: Situation) -> Evidence:
    view = situation.view
    # Only on Kubernetes may a finished volume's capacity stay below the disk's size.
    largest = max((view.volume_bytes or 0) if view.cluster else 0, view.capacity_bytes or 0)
    if situation.stage is not Stage.DONE or not view.requested_bytes or largest <= view.requested_bytes:
        return ()
    return (f"{format_exact(view.requested_bytes)} is requested, and the volume has {format_exact(largest)}",)


def _template_drift(situation: Situation) -> Evidence:
    view, cluster, template = situation.view, situation.cluster, situation.cluster.template_bytes
    requests = cluster.member_requests or (view.requested_bytes or 0,)
    was_rounded_up = (view.requested_bytes or 0) < (template or 0) <= (view.capacity_bytes or 0)
    if template is None or was_rounded_up or situation.request_is_in_doubt or set(requests) == {template}:
        return ()
    who = "its claims request" if cluster.member_requests else "the claim requests"
    says = f"the template in StatefulSet {cluster.statefulset} says {format_exact(template)}"
    return (f"{says}, and {who} {', '.join(map(format_exact, requests))}",)


def _recreation_unfinished(situation: Situation) -> Evidence:
    cluster = situation.cluster
    return (f"a saved copy of StatefulSet {cluster.statefulset} remains",) if cluster.recreation_unfinished else ()


def _manifest_conflict(situation: Situation) -> Evidence:
    applied, requested = situation.cluster.manifest_bytes, situation.view.requested_bytes
    if applied is None or requested is None or applied >= requested or situation.request_is_in_doubt:
        return ()
    return (
        f"the manifest last applied says {format_exact(applied)}, and the claim requests {format_exact(requested)}",
    )


def _lost_mounts(situation: Situation) -> Evidence:
    users = situation.view.users if situation.view.kind is TargetKind.HOST else None
    return tuple(f"{user.name} is recorded, but not mounted" for user in users or () if not user.running)


FAULTS = (
    Cause(
        id="pv-edited-by-hand",
        summary="The PersistentVolume's size was edited, so Kubernetes believes in growth that never happened.",
        rule=_edited_by_hand,
        remedy="Ask for more than the recorded size, which makes the driver grow the disk:\n  {a_little_more}",
    ),
    Cause(
        id="restored-not-grown",
        summary="The volume was restored from a smaller source, and the driver left the filesystem at that size.",
        rule=_restored_not_grown,
        remedy="Ask for a little more, which runs the node step, and upgrade {driver}:\n  {a_little_more}",
    ),
    Cause(
        id="filesystem-not-grown",
        summary="The records say that the resize is done, but the filesystem is far smaller than the disk.",
        clears_itself=None,
        rule=_not_grown,
        remedy="Ask for a little more, which runs the node step again:\n  {a_little_more}",
    ),
    Cause(
        id="record-ahead",
        summary="Nomad records more space than the disk has.",
        rule=_record_ahead,
        remedy="Nomad calls the driver only for a size above its record, so ask for a little more:\n  {a_little_more}",
    ),
    Cause(
        id="record-behind",
        summary="The disk is larger than Nomad's record: a node step failed, or the disk was grown outside Nomad.",
        rule=_record_behind,
        remedy="Ask for the disk's size, which repeats both steps and corrects the record:\n  {up_to_backend}",
    ),
    Cause(
        id="request-not-met",
        summary="Nomad stored the request without reaching its size, and ignores the same request from now on.",
        rule=_request_not_met,
        remedy="Make Nomad ask the driver again:\n  {again}",
    ),
)

REMARKS = (
    Cause(
        id="saved-copy-damaged",
        summary="The copy that was saved to recreate a StatefulSet cannot be read, so its resize cannot go on.",
        rule=lambda situation: situation.cluster.saved_copy_damage,
        remedy="Repair the copy if you can:\n  {kubectl} edit {saved_copy}\n"
        "Otherwise, if the set is absent, first create it from its own manifest, with the replicas and pod template "
        "that it had. Once the set exists, remove the copy and run the resize again:\n  {kubectl} delete {saved_copy}",
    ),
    Cause(
        id="recreation-interrupted",
        summary="The recreation of a StatefulSet was interrupted, so nothing may be replacing its pods.",
        state=State.WAITING,
        rule=_recreation_unfinished,
        remedy="Run the same resize again, which carries on from the saved copy:\n  {resize_statefulset}",
    ),
    Cause(
        id="claim-lost",
        summary="Nomad's write erased claims made during the resize: their filesystem was not grown, and nothing stops "
        "a second writer.",
        rule=lambda situation: tuple(
            f"allocation {user.name} has lost its claim" for user in situation.view.lost_users
        ),
        remedy="Replace those allocations, which claims the volume again:\n{stop_lost_users}",
    ),
    Cause(
        id="mount-lost",
        summary="A recorded mount is gone, as after a reboot.",
        state=State.READY,
        rule=_lost_mounts,
        remedy="Restore the mounts:\n  {mount_all}",
    ),
    Cause(
        id="volume-abnormal",
        summary="The driver reports an abnormal condition.",
        state=State.READY,
        clears_itself=None,
        rule=lambda situation: (situation.view.driver_warning,) if situation.view.driver_warning else (),
        remedy="See to what the driver reports. The built-in driver renews a lost reservation whenever the volume is "
        "mounted or grown, if the host's disk has room.",
        on_nomad="See to what the driver reports:\n  nomad volume status -namespace {namespace} {name}",
    ),
    Cause(
        id="spurious-node-error",
        summary="The resize is done, and a kubelet then failed at a step that was not needed.",
        state=State.READY,
        rule=_spurious_node_error,
        remedy="It is harmless if df in the pod shows the new size. {clear_node_error}",
    ),
    Cause(
        id="manifest-conflict",
        summary="The claim's manifest holds an older size, so applying it again will be refused.",
        state=State.READY,
        rule=_manifest_conflict,
        remedy="Set spec.resources.requests.storage to {request_quantity} in the manifest, or have the tool that "
        "applies it ignore that field.",
    ),
    Cause(
        id="template-drift",
        summary="A StatefulSet's claims and their template differ in size, so new replicas will not match.",
        state=State.READY,
        rule=_template_drift,
        remedy="Bring the template and all its claims to one size, without restarting a pod:\n  {resize_statefulset}",
    ),
    Cause(
        id="size-rounded",
        summary="The volume is larger than was asked, usually because the backend rounds up.",
        state=State.READY,
        clears_itself=None,
        is_fault=False,
        rule=_rounded,
        remedy="Nothing is wrong. Base the next request on the larger size.",
    ),
)
