"""The way into this host's volumes."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager

from volgrow.core.errors import BadInput
from volgrow.core.targets import Scope, Target
from volgrow.platforms.entry import Entry
from volgrow.spec.volume import VolumeFile
from volgrow.workflow.fleet import AutoscaleOptions, Fleet, ServiceOptions
from volgrow.workflow.platform import Dialogue, Platform, PlatformOptions


class HostEntry(Entry):
    how_to_limit = "give a filesystem volume a capacity_max in its file, and apply that"

    def open(self, scope: Scope, options: PlatformOptions) -> AbstractAsyncContextManager[Platform]:
        from volgrow.platforms.host.platform import open_platform

        return open_platform(scope, options)

    def check_files(self, files: Sequence[VolumeFile]) -> None:
        """The host has no namespaces to keep ids apart, and a driver knows a disk by its name."""
        seen: dict[tuple[str, ...], VolumeFile] = {}
        for file in files:
            spec = file.volume
            disk = ("external_id", spec.external_id) if spec.external_id else ("name", spec.name or spec.id)
            for key in (("id", spec.id), (*disk, spec.plugin_id)):
                if (other := seen.setdefault(key, file)) is not file:
                    raise BadInput(f"{other.source} and {file.source} both have the {key[0]} {key[1]!r}; change one")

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
