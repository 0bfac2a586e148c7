"""The way into a platform. The commands and the autoscaler know nothing else of one.

A platform's module `entry` has ENTRY, and imports the rest of the platform only when a method needs it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING

from volgrow.core.errors import BadInput, NotFound, Refused
from volgrow.core.sizes import SizeRequest
from volgrow.core.targets import Scope, Target
from volgrow.core.view import VolumeView
from volgrow.diagnosis.report import Report
from volgrow.spec.volume import VolumeFile
from volgrow.workflow.changes import Change
from volgrow.workflow.platform import Dialogue, Platform, PlatformOptions

if TYPE_CHECKING:  # these load asyncio, which reading a dump does without
    from volgrow.workflow.fleet import AutoscaleOptions, Fleet, ServiceOptions, Subject
    from volgrow.workflow.following import ChangeOptions
    from volgrow.workflow.growing import ResizeOptions
    from volgrow.workflow.moves import MigrateOptions, Move, RebindOptions
    from volgrow.workflow.procedure import Aborted
    from volgrow.workflow.watching import VolumeWatch


@dataclass(frozen=True, slots=True)
class Pace:
    interval: timedelta
    timeout_seconds: float


class Entry(ABC):
    has_namespaces = False
    uses_kubeconfig = False  # and label selectors
    has_repairs = False
    has_allocations = False  # and so takes --per-alloc
    has_layers = False  # it sees the devices themselves, and so takes `max` and --key-file
    sweep_caveat = ""  # what `explain -A` leaves out
    pace = Pace(timedelta(seconds=10), 300)  # long enough to finish a resize that nobody else would
    how_to_limit = ""  # what makes the autoscaler grow a volume

    @abstractmethod
    def open(self, scope: Scope, options: PlatformOptions) -> AbstractAsyncContextManager[Platform]: ...

    def check_scope(self, target: Target, scope: Scope) -> None:
        """A filter that was silently ignored could grow volumes that the user meant to leave out."""
        if not self.uses_kubeconfig and (scope.selector is not None or scope.kubeconfig or scope.context):
            raise BadInput(f"-l, --kubeconfig and --context are for Kubernetes, but {target} is not; try pvc/NAME")
        if not self.has_namespaces and (scope.namespace or scope.all_namespaces):
            raise BadInput(f"{target} is on this host, where ids have no namespace; try pvc/NAME or nomad/ID")
        if target.name and (scope.selector is not None or scope.all_namespaces):
            raise BadInput(f"{target} names one volume, so -l and -A do not apply; name its namespace with -n")
        if scope.selector is not None and not scope.selector.strip():
            raise BadInput("-l is empty, which would select everything")

    def check_looking(self, target: Target, scope: Scope, options: PlatformOptions) -> None:
        self.check_scope(target, scope)
        if options.prometheus and not self.uses_kubeconfig:
            raise BadInput(f"the --prometheus flags are for Kubernetes, but {target} is not; try pvc")

    async def resize(
        self, target: Target, size: SizeRequest, scope: Scope, options: ResizeOptions, dialogue: Dialogue
    ) -> list[Change]:
        if options.template or options.claims_only:
            raise BadInput(f"--template and --claims-only are for a StatefulSet, and {target} is not one")
        if options.platform.per_alloc and not (self.has_allocations and target.name):
            raise BadInput(f"--per-alloc is for nomad/ID, where ID[0] exists, and {target} is not that")
        if target.name is None and not (options.every or scope.selector):
            raise BadInput(f"{target} means every volume there; name one as {target}/NAME, or give -l or --all")
        async with self.open(scope, options.platform) as platform:
            if not (views := await platform.views(target.name)):
                raise NotFound(f"no volume matches; `volgrow status {target}` lists them")
            return await self.grow(platform, target, views, size, options, dialogue)

    async def grow(
        self,
        platform: Platform,
        target: Target,
        views: Sequence[VolumeView],
        size: SizeRequest,
        options: ResizeOptions,
        dialogue: Dialogue,
    ) -> list[Change]:
        """`views` are the volumes that the target was found to name."""
        from volgrow.workflow.growing import resize_views

        return await resize_views(platform, views, size, options, dialogue)

    async def move(
        self, target: Target, scope: Scope, options: RebindOptions | MigrateOptions, dialogue: Dialogue
    ) -> list[Move]:
        raise BadInput(f"rebind and migrate are for Kubernetes, and {target} is not there; try pvc/NAME")

    async def abort(self, target: Target, scope: Scope, options: ChangeOptions, dialogue: Dialogue) -> list[Aborted]:
        """Undo the procedures that were interrupted there."""
        raise BadInput(f"procedures are recorded for pvc/NAME and sts/NAME, so {target} has nothing to abort")

    def check_files(self, files: Sequence[VolumeFile]) -> None:  # noqa: B027
        """Raise if these volume files cannot be applied together."""

    def read_dumps(self, paths: Sequence[str], target: Target, scope: Scope) -> list[VolumeView]:
        raise BadInput(f"a dump holds Kubernetes claims, and {target} is not one; write pvc/NAME, or no target")

    async def repair(self, reports: Sequence[Report], scope: Scope, dialogue: Dialogue) -> int:
        """Show the safe repairs for these volumes, ask, and make them. Returns how many there were."""
        return 0

    def check_autoscaling(
        self, target: Target, scope: Scope, options: AutoscaleOptions, service: ServiceOptions
    ) -> None:
        self.check_looking(target, scope, options.platform)
        if not self.has_layers and options.platform.key_file:
            raise BadInput(f"--key-file is for a mount's path, and {target} is not one")
        if not self.uses_kubeconfig and (options.every_class or service.leader_election):
            raise BadInput(
                "--no-annotation-check and --leader-election are for Kubernetes; try `volgrow autoscale pvc`"
            )

    async def subjects(self, platform: Platform, views: Sequence[VolumeView]) -> list[Subject]:
        """Those of the views that have a say in autoscaling, as the autoscaler would see them with no flags."""
        from volgrow.core.growth.policy import PolicySettings, combine
        from volgrow.workflow.fleet import Subject

        limited = (view for view in views if view.limit_bytes and not view.is_block)
        return [Subject(view.name, view, combine(PolicySettings(limit_bytes=view.limit_bytes))) for view in limited]

    def open_watch(
        self, target: Target, scope: Scope, options: PlatformOptions, interval: timedelta
    ) -> AbstractAsyncContextManager[VolumeWatch]:
        """For the monitor, which looks at least once in each interval."""
        from volgrow.workflow.watching import polling

        return polling(self.open(scope, replace(options, keeps_looking=True)), target.name)

    def open_fleet(
        self,
        target: Target,
        scope: Scope,
        options: AutoscaleOptions,
        dialogue: Dialogue,
        service: ServiceOptions | None,
    ) -> AbstractAsyncContextManager[Fleet]:
        """`service` is None for a single pass."""
        raise Refused(f"{target} cannot be autoscaled")
