"""Mounting, unmounting and deleting volumes on this host."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from volgrow.core.errors import Refused, VolgrowError
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.report import Report
from volgrow.platforms.host import deletion, kept_disks, mounting
from volgrow.platforms.host.machine import Held, Machine
from volgrow.platforms.host.rebuilding import require_unstaged
from volgrow.platforms.host.record import HostVolume
from volgrow.platforms.host.store import DamagedRow
from volgrow.platforms.host.views import view_of
from volgrow.workflow.patience import patiently
from volgrow.workflow.platform import Dialogue


@dataclass(frozen=True)
class HostVolumes:
    machine: Machine
    timeout_seconds: float | None
    dialogue: Dialogue

    async def _change(self, volume_id: str, step: Callable[[Held], Awaitable[None]]) -> Report:
        async def once() -> Report:
            async with self.machine.hold(volume_id) as held:
                await step(held)
                return diagnose(view_of(self.machine, held.volume))

        return await patiently(volume_id, once, self.timeout_seconds, self.dialogue)

    async def mount(self, volume_id: str, path: Path, *, read_only: bool) -> Report:
        return await self._change(
            volume_id, lambda held: mounting.mount(held, path, self.dialogue.note, read_only=read_only)
        )

    async def mount_all(self) -> list[Report | VolgrowError]:
        """Restore every recorded mount, outer paths first. One that fails stops only those inside it."""
        records = self.machine.store.records()
        places = {each.id: each.mount.place for each in records if isinstance(each, HostVolume) and each.mount}
        results: list[Report | VolgrowError] = [
            self.machine.refusal_of(each) for each in records if isinstance(each, DamagedRow)
        ]
        for volume_id, place in sorted(places.items(), key=lambda item: item[1].publish_path):
            try:
                results.append(await self.mount(volume_id, Path(place.publish_path), read_only=place.read_only))
            except VolgrowError as error:
                results.append(error)
        return results

    async def unmount(self, volume_id: str) -> Report:
        return await self._change(volume_id, partial(mounting.unmount, warn=self.dialogue.note))

    async def delete(self, volume_id: str, *, keep_data: bool) -> str:
        """Returns the driver's id for the volume, by which one that was kept can be registered again."""
        if keep_data and isinstance(damaged := self.machine.record(volume_id), DamagedRow):
            return await self._forget_damaged(damaged)
        volume = self.machine.volume(volume_id)
        if not keep_data:
            deletion.require_unmounted(self.machine, volume)
        effect = "forgotten, and its data kept" if keep_data else "deleted with all its data, which cannot be undone"
        self.dialogue.confirm(f"{volume_id} will be {effect}.", "--yes")

        async def step(held: Held) -> None:
            held.require_same(volume.uid)
            await (deletion.forget(held, self.dialogue.note) if keep_data else deletion.delete(held))

        await self._change(volume_id, step)
        return volume.external_id

    async def _forget_damaged(self, damaged: DamagedRow) -> str:
        require_unstaged(self.machine, damaged)
        self.dialogue.confirm(f"{damaged.id}, whose record is damaged, will be forgotten, and its data kept.", "--yes")
        async with self.machine.locks.exclusive(damaged.id):
            if self.machine.store.record(damaged.id) != damaged:
                raise Refused(f"the record of {damaged.id} has changed meanwhile, and was left alone")
            kept_disks.remember(self.machine, damaged.plugin_id, damaged.created_as, damaged.external_id)
            self.machine.store.forget(damaged.id)
        return damaged.external_id or ""
