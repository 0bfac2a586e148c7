"""Nomad's table of causes: the ways in which its record and the disk part, and its own remedies."""

from dataclasses import replace
from datetime import timedelta

from volgrow.core.durations import format_age
from volgrow.core.sizes import format_exact, format_size
from volgrow.core.view import VolumeView
from volgrow.diagnosis.cause import Cause, Evidence, Rule
from volgrow.diagnosis.causes.controller import OFFLINE
from volgrow.diagnosis.causes.finished import not_grown
from volgrow.diagnosis.report import State
from volgrow.diagnosis.rulebook import Rulebook, situation_of
from volgrow.diagnosis.situation import Situation, Stage, UnrecordedSituation
from volgrow.platforms.nomad.facts import as_nomad
from volgrow.platforms.nomad.wording import NomadWording


def _sizes(situation: Situation) -> tuple[int, int, int]:
    """Requested, real and recorded size, with 0 for unknown."""
    view = situation.view
    return view.requested_bytes or 0, view.volume_bytes or 0, view.capacity_bytes or 0


def _drift(real: int, recorded: int) -> Evidence:
    return (f"the driver reports {format_exact(real)}, and Nomad records {format_exact(recorded)}",)


def _record_behind(situation: Situation) -> Evidence:
    _, real, recorded = _sizes(situation)
    drift = _drift(real, recorded) if 0 < recorded < real else ()
    request = as_nomad(situation.view).last_request
    # Where the driver lists the disk, that outranks what our variable says.
    if request and request.node_step_failed(recorded) and (drift or not real):
        return (
            *drift,
            f"the node step of a request for {format_exact(request.requested_bytes)} failed: {request.error}",
        )
    return drift


def _unanswered(situation: Situation) -> Evidence:
    view = as_nomad(situation.view)
    if not (view.last_request and view.has_request_in_flight):
        return ()
    age = format_age(max(view.now - view.last_request.at, timedelta()))
    return (f"{format_exact(view.last_request.requested_bytes)} was asked for {age} ago",)


def _not_grown(situation: Situation) -> Evidence:
    """A step of a few percent is within the shared rule's tolerance, but we may know the size from before it."""
    view = as_nomad(situation.view)
    request, usage, capacity = view.last_request, view.usage, view.capacity_bytes or 0
    if request and usage and request.left_behind(usage.filesystem_bytes, capacity):
        disk = f"the disk grew from {format_size(request.volume_bytes)} to {format_size(capacity)}"
        return (f"{disk}, and the filesystem still has {format_size(usage.filesystem_bytes)}",)
    return not_grown(situation)


def is_left_behind(view: VolumeView) -> bool:
    return bool(_not_grown(situation_of(view)))


def _host_state(state: str) -> Rule:
    return lambda situation: (f"its state is {state}",) if as_nomad(situation.view).host_state == state else ()


def _size_ignored(situation: Situation) -> Evidence:
    view = as_nomad(situation.view)
    if not (view.host_state and view.requested_bytes) or view.capacity_bytes or view.unreadable:
        return ()
    return (f"capacity_min is {format_exact(view.requested_bytes)}, and no plugin reports a size",)


def _record_ahead(situation: Situation) -> Evidence:
    _, real, recorded = _sizes(situation)
    return _drift(real, recorded) if 0 < real < recorded else ()


def _request_not_met(situation: Situation) -> Evidence:
    requested, real, recorded = _sizes(situation)
    size = recorded or real
    if not 0 < size < requested:
        return ()
    return (f"capacity_min is {format_exact(requested)}, and the volume has {format_exact(size)}",)


_CAUSES = (
    Cause(
        id="record-unreadable",
        stages=(Stage.DONE,),
        summary="Nomad lists the volume and does not give its record, so nothing is known of its size or health.",
        clears_itself=None,
        rule=lambda situation: tuple(filter(None, [as_nomad(situation.view).unreadable])),
        remedy="See to what the error names. This asks Nomad for the same record:\n  {volume_status}",
    ),
    Cause(
        id="request-unanswered",
        stages=(Stage.DONE,),
        summary="Nomad has not answered a request for growth, so it may still take effect.",
        state=State.WAITING,
        clears_itself=True,
        rule=_unanswered,
        remedy="Nomad gives the driver two minutes for each call. Repeating the command is safe. To wait:\n  {watch}",
    ),
    Cause(
        id="record-ahead",
        stages=(Stage.DONE,),
        summary="Nomad records more space than the disk has.",
        rule=_record_ahead,
        remedy="Nomad calls the driver only for a size above its record. {one_step_more}",
    ),
    Cause(
        id="record-behind",
        stages=(Stage.DONE,),
        summary="The disk is larger than Nomad's record: a node step failed, or the disk was grown outside Nomad.",
        rule=_record_behind,
        remedy="{up_to_backend}",
    ),
    Cause(
        id="request-not-met",
        stages=(Stage.DONE,),
        summary="Nomad stored the request without reaching its size, and ignores the same request from now on.",
        rule=_request_not_met,
        remedy="Make Nomad ask the driver again:\n  {again}",
    ),
    Cause(
        id="claim-lost",
        summary="Nomad's write erased claims made during the resize: their filesystem was not grown, and nothing stops "
        "a second writer.",
        rule=lambda situation: tuple(
            f"allocation {user.name} has lost its claim" for user in as_nomad(situation.view).lost_users
        ),
        remedy="Replace those allocations, which claims the volume again:\n{stop_lost_users}",
    ),
    Cause(
        id="host-volume-in-use",
        summary="Nomad has no online growth for dynamic host volumes.",
        remedy="{once_unclaimed}",
    ),
    Cause(
        id="host-volume-pending",
        stages=(Stage.DONE,),
        summary="The plugin has run, and the client has yet to report the host volume, so no job can claim it.",
        state=State.WAITING,
        clears_itself=True,
        rule=_host_state("pending"),
        remedy="If it lasts more than a few seconds, check its node:\n  {node_status}",
    ),
    Cause(
        id="host-volume-unavailable",
        stages=(Stage.DONE,),
        summary="The host volume's node is down, or could not restore the volume when it started.",
        clears_itself=None,
        rule=_host_state("unavailable"),
        remedy="Delete nothing. Check its node, and the plugin's errors in that client's log:\n  {node_status}",
    ),
    Cause(
        id="size-ignored",
        summary="The host volume has no size of its own: its plugin ignores sizes, as mkdir does, or it has none.",
        state=State.READY,
        is_fault=False,
        rule=_size_ignored,
        remedy="It has whatever room its node's filesystem has. For more, grow that filesystem on the node.",
    ),
)
_REMEDIES = {
    "filesystem-not-grown": (
        "Nomad takes NotFound from a node for success, forgets the node step of a volume that is not in use, and runs "
        "one only for a larger size. {one_step_more}"
    ),
    "limit-reached": "Free some space, or {raise_limit}",
    "invalid-annotation": "Remove the variable, which also resets the volume's budget:\n  {purge_variable}",
    "resizer-down": "Repair the job that runs the plugin's controller:\n  {driver_log}",
    "no-resizer": "Upgrade the plugin {driver} to one that can expand volumes, or copy the data to a larger volume.",
    "backend-timeout": "Check that the plugin is healthy:\n  {driver_log}",
    "expand-secret-missing": (
        "Nomad never reveals secrets or mount flags, and a write replaces them. Name the volume's file with "
        "--spec, or --no-secrets if it has none."
    ),
    "offline-only": "Stop the jobs that use it (allocations: {users}). {then_retry}",
    "volume-not-found": (
        "Delete nothing; asking for less does not help. Look for its external ID in the backend:\n  {volume_status}"
    ),
    "filesystem-errors": (
        "Keep the job running: a new allocation may fail to mount the volume. Plan downtime: take a snapshot, "
        "unmount, and run e2fsck -f on the device. {then_retry}"
    ),
    "node-expansion-unsupported": "Upgrade or reconfigure {driver} so that its node plugin can expand. {then_retry}",
    "node-secret-missing": (
        "Nomad sends no secrets with the node step. Stop the jobs that use the volume, which closes it. {then_retry}"
    ),
    "read-only-mount": "Run a job that mounts {name} without read_only, once. {then_retry}",
    "node-offline-only": "Stop the jobs that use it (allocations: {users}). {then_retry}",
    "node-driver-error": (
        "The log of the plugin's allocation on that node should say more:\n  {driver_log}\n{then_retry}"
    ),
    "waiting-for-pod": (
        "Start a job that uses it. Nomad forgets the node step, so check there that the driver grew the filesystem "
        "while mounting it."
    ),
    "volume-abnormal": "See to what the driver reports:\n  {volume_status}",
}
_RULES = {
    "filesystem-not-grown": _not_grown,
    "retry-backoff": None,  # Nomad stores no errors, so any that we hold is the present answer
    # The code has other meanings too, and a fresh error about a volume that nothing uses must have one of them.
    "offline-only": replace(OFFLINE, unless=lambda situation: situation.view.users == ()),
}
RULEBOOK = Rulebook(UnrecordedSituation, NomadWording, causes=_CAUSES, remedies=_REMEDIES, rules=_RULES)
_HOST_REMEDIES = {
    "request-not-met": "Its plugin {driver} answered with less than it was asked for. Correct that. {then_retry}",
    "filesystem-not-grown": "Its plugin {driver} must grow the filesystem too. Correct that. {one_step_more}",
}
HOST_RULEBOOK = Rulebook(
    UnrecordedSituation, NomadWording, causes=_CAUSES, remedies=_REMEDIES | _HOST_REMEDIES, rules=_RULES
)
