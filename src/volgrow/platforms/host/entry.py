"""The way into this host's volumes."""

from contextlib import AbstractAsyncContextManager

from volgrow.core.targets import Scope, Target
from volgrow.platforms.entry import Entry
from volgrow.workflow.fleet import AutoscaleOptions, Fleet, ServiceOptions
from volgrow.workflow.platform import Dialogue, Platform, PlatformOptions


class HostEntry(Entry):
    how_to_limit = "give a filesystem volume a capacity_max in its file, and apply that"

    def open(self, target: Target, scope: Scope, options: PlatformOptions) -> AbstractAsyncContextManager[Platform]:
        from volgrow.platforms.host.platform import open_platform

        return open_platform(scope, options)

    def open_fleet(
        self,
        target: Target,
        scope: Scope,
        options: AutoscaleOptions,
        dialogue: Dialogue,
        service: ServiceOptions | None,
    ) -> AbstractAsyncContextManager[Fleet]:
        from volgrow.platforms.host.fleet import open_fleet

        return open_fleet(target.name, scope, options, dialogue)


ENTRY = HostEntry()
