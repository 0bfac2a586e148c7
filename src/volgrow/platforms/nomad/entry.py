"""The way into Nomad's volumes."""

from contextlib import AbstractAsyncContextManager

from volgrow.core.errors import Refused
from volgrow.core.targets import Scope, Target
from volgrow.platforms.entry import Entry
from volgrow.workflow.fleet import AutoscaleOptions, ServiceOptions
from volgrow.workflow.platform import Platform, PlatformOptions


class NomadEntry(Entry):
    has_namespaces = True

    def open(self, scope: Scope, options: PlatformOptions) -> AbstractAsyncContextManager[Platform]:
        from volgrow.platforms.nomad.platform import open_platform

        return open_platform(scope, options)

    def check_autoscaling(
        self, target: Target, scope: Scope, options: AutoscaleOptions, service: ServiceOptions
    ) -> None:
        raise Refused(
            "Nomad does not publish how full a volume is, so there is nothing to decide from; "
            "grow it with `volgrow resize nomad/ID SIZE`"
        )


ENTRY = NomadEntry()
