"""This host's record, locks and drivers, opened together."""

import hashlib
import shlex
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from volgrow.core.errors import NotFound, Refused
from volgrow.linux.paths import state_directory
from volgrow.platforms.host.builtin import BUILTIN_PLUGIN
from volgrow.platforms.host.drivers import Drivers, HostDriver
from volgrow.platforms.host.ids import host_target
from volgrow.platforms.host.locks import Locks
from volgrow.platforms.host.record import HostVolume
from volgrow.platforms.host.store import DamagedRow, Store


@dataclass(frozen=True)
class Machine:
    directory: Path
    store: Store
    locks: Locks
    drivers: Drivers
    command_flags: tuple[str, ...]  # what a suggested command needs in order to find this state

    def command(self, verb: str, volume_id: str) -> str:
        return shlex.join(["volgrow", verb, host_target(volume_id), *self.command_flags])

    @property
    def staging_folder(self) -> Path:
        return self.directory / "staging"

    def staging_path(self, volume_id: str) -> Path:
        """An id may hold any character, so it is no file name."""
        return self.staging_folder / hashlib.sha256(volume_id.encode()).hexdigest()[:32]

    def image_of(self, volume: HostVolume) -> Path | None:
        """Where the built-in driver keeps it, which can be looked at without starting that driver."""
        has_image = volume.spec.plugin_id == BUILTIN_PLUGIN and volume.external_id
        return self.directory / "images" / f"{volume.external_id}.img" if has_image else None

    def record(self, volume_id: str) -> HostVolume | DamagedRow:
        found = self.store.record(volume_id)
        if found is None:
            raise NotFound(f"there is no volume {volume_id!r} in {self.directory}; `volgrow status` lists them")
        return found

    def volume(self, volume_id: str) -> HostVolume:
        found = self.record(volume_id)
        if isinstance(found, DamagedRow):
            raise self.refusal_of(found)
        return found

    def refusal_of(self, damaged: DamagedRow) -> Refused:
        return Refused(
            f"{damaged.id}: its record in {self.directory} is damaged: {damaged.problem} (record-damaged)\n"
            f"Apply its file to rebuild the record, or run `{self.command('delete', damaged.id)} --keep-data`.",
            cause="record-damaged",
        )

    @asynccontextmanager
    async def hold(self, volume_id: str) -> AsyncIterator["Held"]:
        self.volume(volume_id)  # a mistyped id must not create a state directory
        async with self.locks.exclusive(volume_id):
            yield Held(self, self.volume(volume_id))


@dataclass
class Held:
    """A volume under its lock: the only way to change its record or to call its driver."""

    machine: Machine
    volume: HostVolume

    def save(self, volume: HostVolume) -> None:
        if volume != self.volume:
            self.machine.store.save(volume)
            self.volume = volume

    def require_same(self, uid: str) -> None:
        if self.volume.uid != uid:
            raise Refused(f"{self.volume.id} was deleted and made again meanwhile; the new volume was left alone")

    async def driver(self) -> HostDriver:
        volume = self.volume
        driver = await self.machine.drivers.get(volume.spec.plugin_id)
        if volume.driver_name not in ("", driver.info.name):
            raise Refused(
                f"{volume.id} belongs to the driver {volume.driver_name}, but its plugin {volume.spec.plugin_id} now "
                f"leads to {driver.info.name}, where its id may be another disk's. Add the plugin with its old "
                f"endpoint, or register it again after `{self.machine.command('delete', volume.id)} --keep-data`"
            )
        return driver


@asynccontextmanager
async def open_machine(state_dir: str | None) -> AsyncIterator[Machine]:
    directory = state_directory(state_dir)
    async with AsyncExitStack() as resources:
        store = Store(directory)
        resources.callback(store.close)
        flags = ("--state-dir", str(directory)) if state_dir else ()
        yield Machine(directory, store, Locks(directory), Drivers(directory, store, resources), flags)
