"""Nomad's table of causes: the ways in which its record and the disk part, and its own remedies."""

import shlex
from dataclasses import replace

from volgrow.core.sizes import format_exact
from volgrow.diagnosis.cause import Cause, Evidence
from volgrow.diagnosis.causes.controller import OFFLINE
from volgrow.diagnosis.rulebook import Rulebook
from volgrow.diagnosis.situation import Situation, Stage, UnrecordedSituation
from volgrow.diagnosis.wording import Wording
from volgrow.platforms.nomad.facts import as_nomad


class NomadWording(Wording):
    def _resize(self, size_bytes: int | None, *flags: str) -> str:
        return super()._resize(size_bytes, *flags, "--spec", "FILE")

    @property
    def driver_log(self) -> str:
        return f"nomad plugin status -verbose {self.driver}"

    @property
    def up_to_backend(self) -> str:
        return self._resize(max(self._view.volume_bytes or 0, self._view.requested_bytes or 0))

    @property
    def stop_lost_users(self) -> str:
        names = [shlex.quote(user.name) for user in as_nomad(self._view).lost_users] or ["ALLOCATION"]
        return "\n".join(f"  nomad alloc stop -namespace {self.namespace} {name}" for name in names)


def _sizes(situation: Situation) -> tuple[int, int, int]:
    """Requested, real and recorded size, with 0 for unknown."""
    view = situation.view
    return view.requested_bytes or 0, view.volume_bytes or 0, view.capacity_bytes or 0


def _drift(real: int, recorded: int) -> Evidence:
    return (f"the driver reports {format_exact(real)}, and Nomad records {format_exact(recorded)}",)


def _record_behind(situation: Situation) -> Evidence:
    _, real, recorded = _sizes(situation)
    return _drift(real, recorded) if 0 < recorded < real else ()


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
        id="record-ahead",
        stages=(Stage.DONE,),
        summary="Nomad records more space than the disk has.",
        rule=_record_ahead,
        remedy="Nomad calls the driver only for a size above its record, so ask for a little more:\n  {a_little_more}",
    ),
    Cause(
        id="record-behind",
        stages=(Stage.DONE,),
        summary="The disk is larger than Nomad's record: a node step failed, or the disk was grown outside Nomad.",
        rule=_record_behind,
        remedy="Ask for the disk's size, which repeats both steps and corrects the record:\n  {up_to_backend}",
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
)
_REMEDIES = {
    "resizer-down": "Repair the job that runs the plugin's controller:\n  {driver_log}",
    "no-resizer": "Upgrade the plugin {driver} to one that can expand volumes, or copy the data to a larger volume.",
    "backend-timeout": "Check that the plugin is healthy:\n  {driver_log}",
    "expand-secret-missing": (
        "Nomad never reveals secrets or mount flags, and a write replaces them. Pass --spec FILE with the volume's "
        "file, or --no-secrets if it has none."
    ),
    "offline-only": "Stop the jobs that use it (allocations: {users}). {then_retry}",
    "volume-not-found": (
        "Delete nothing; asking for less does not help. Look for its external ID in the backend:\n"
        "  nomad volume status -namespace {namespace} {name}"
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
    "volume-abnormal": "See to what the driver reports:\n  nomad volume status -namespace {namespace} {name}",
}
_RULES = {
    "retry-backoff": None,  # Nomad stores no errors, so any that we hold is the present answer
    # The code has other meanings too, and a fresh error about a volume that nothing uses must have one of them.
    "offline-only": replace(OFFLINE, unless=lambda situation: situation.view.users == ()),
}
RULEBOOK = Rulebook(UnrecordedSituation, NomadWording, causes=_CAUSES, remedies=_REMEDIES, rules=_RULES)
