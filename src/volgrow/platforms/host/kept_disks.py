"""Disks that `delete --keep-data` has left with their drivers.

A driver hands such a disk to the next volume of the same name. That would pass for new, and be deleted as such.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from volgrow.core.errors import Refused
from volgrow.core.failures import Code
from volgrow.csi.terms import DriverError, VolumeRef
from volgrow.platforms.host.machine import Machine
from volgrow.platforms.host.record import HostVolume, usual_access
from volgrow.platforms.host.store import creation_name

WAY_OUT = "to use that disk and its data, give its id as external_id, and for a new disk choose another name"


def _note(machine: Machine, plugin_id: str, name: str) -> Path:
    """It holds the disk's id."""
    return machine.directory / "kept" / hashlib.sha256(f"{plugin_id}\0{name}".encode()).hexdigest()[:32]


def remember(machine: Machine, plugin_id: str, name: str | None, external_id: str | None) -> None:
    if not external_id:
        return
    note = _note(machine, plugin_id, name or external_id)  # many drivers use the name as the id
    try:
        note.parent.mkdir(exist_ok=True)
        note.write_text(external_id)
    except OSError as error:
        raise Refused(f"cannot write {note}: {error.strerror}") from error


def forget_deleted(machine: Machine, volume: HostVolume) -> None:
    for note in (machine.directory / "kept").glob("*"):
        with suppress(OSError):
            if note.read_text(errors="replace") == volume.external_id:
                note.unlink()


async def require_new(machine: Machine, volume: HostVolume) -> None:
    spec = volume.spec
    try:
        kept_id = _note(machine, spec.plugin_id, creation_name(volume) or "").read_text(errors="replace")
    except OSError:
        return
    try:
        driver = await machine.drivers.get(spec.plugin_id)
        await driver.look_up(VolumeRef(kept_id, usual_access(spec), spec.secrets))
    except DriverError as error:
        if error.code is Code.NOT_FOUND:
            return
    raise Refused(f"{spec.id} has the name of the disk {kept_id!r}, which `delete --keep-data` kept; {WAY_OUT}")
