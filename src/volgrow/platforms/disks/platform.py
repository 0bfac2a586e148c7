"""This machine's mounts as a platform. A request is one that nobody watches, so it takes only a group's free space."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence

from volgrow.core.sizes import SizeRequest
from volgrow.core.view import VolumeView
from volgrow.platforms.disks.growing import MountResize
from volgrow.platforms.disks.looking import look, look_at_path
from volgrow.platforms.disks.mounts import disk_mounts
from volgrow.workflow.changes import Plan
from volgrow.workflow.following import ChangeOptions
from volgrow.workflow.platform import Dialogue, PlatformOptions

_SILENCE = Dialogue(lambda _question, _flag: None, lambda _line: None)


class DiskPlatform:
    def __init__(self, state_dir: str | None, options: PlatformOptions) -> None:
        self._state_dir, self._options = state_dir, options

    async def views(self, name: str | None) -> list[VolumeView]:
        if name is not None:
            return [await asyncio.to_thread(look_at_path, name, self._state_dir, thorough=True)]
        return [await asyncio.to_thread(look, mount, self._state_dir, thorough=False) for mount in disk_mounts()]

    async def check(self, view: VolumeView, size_bytes: int) -> None:
        await self._resize(view, size_bytes, dry_run=True)

    async def check_together(self, plans: Sequence[Plan], warn: Callable[[str], None]) -> None:
        """Each request is planned again under the machine's lock, with what the ones before it have left."""

    async def request(self, view: VolumeView, size_bytes: int) -> VolumeView:
        return await self._resize(view, size_bytes, dry_run=False)

    async def follow(self, view: VolumeView) -> AsyncGenerator[VolumeView]:
        """Nothing goes on once a request has returned."""
        yield view

    async def _resize(self, view: VolumeView, size_bytes: int, *, dry_run: bool) -> VolumeView:
        options = ChangeOptions(dry_run=dry_run, platform=self._options)
        resize = MountResize(view.name, self._state_dir, options, _SILENCE, unattended=True)
        return (await resize.run(SizeRequest(size_bytes))).report.view
