"""The way into plain disks, whose targets are absolute paths."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING

from volgrow.core.errors import BadInput
from volgrow.core.sizes import SizeRequest
from volgrow.core.targets import Scope, Target
from volgrow.platforms.entry import Entry
from volgrow.workflow.changes import Change
from volgrow.workflow.platform import Dialogue, Platform, PlatformOptions

if TYPE_CHECKING:  # these load asyncio, which reading pasted text does without
    from volgrow.paste.intake import Paste
    from volgrow.paste.readings import TextReading
    from volgrow.paste.speakers import Speakers
    from volgrow.workflow.fleet import AutoscaleOptions, Fleet, ServiceOptions
    from volgrow.workflow.growing import ResizeOptions


class DiskEntry(Entry):
    how_to_limit = "give --limit SIZE"

    def open(self, target: Target, scope: Scope, options: PlatformOptions) -> AbstractAsyncContextManager[Platform]:
        from volgrow.platforms.disks.platform import DiskPlatform

        return nullcontext(DiskPlatform(scope.state_dir, options))

    async def resize(
        self, target: Target, size: SizeRequest, scope: Scope, options: ResizeOptions, dialogue: Dialogue
    ) -> list[Change]:
        from volgrow.platforms.disks.growing import MountResize

        assert target.name is not None
        return [await MountResize(target.name, scope.state_dir, options, dialogue, unattended=False).run(size)]

    def read_paste(
        self, paste: Paste, speakers: Speakers, name: str | None, namespace: str | None
    ) -> list[TextReading]:
        from volgrow.platforms.disks.listed_stack import read_disk_text

        return read_disk_text(paste.text, speakers.statements("disks"), name)

    def open_fleet(
        self,
        target: Target,
        scope: Scope,
        options: AutoscaleOptions,
        dialogue: Dialogue,
        service: ServiceOptions | None,
    ) -> AbstractAsyncContextManager[Fleet]:
        from volgrow.platforms.disks.fleet import DiskFleet

        if target.name is None or options.settings.limit_bytes is None:
            raise BadInput(f"{target} never grows without a limit; {self.how_to_limit}")
        if options.platform.key_file == "-":
            raise BadInput("autoscale reads the key at each growth, so --key-file must name a file")
        if service is None and options.settings.budgets:
            raise BadInput(f"nothing is stored about {target}, so --once cannot keep a --budget")
        return nullcontext(DiskFleet(target.name, scope.state_dir, options))


ENTRY = DiskEntry()
