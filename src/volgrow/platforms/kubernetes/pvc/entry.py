"""The way into PVCs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from volgrow.core.sizes import SizeRequest
from volgrow.core.targets import Scope, Target
from volgrow.core.view import VolumeView
from volgrow.platforms.kubernetes.entry import KubernetesEntry
from volgrow.workflow.changes import Change
from volgrow.workflow.platform import Dialogue, Platform, PlatformOptions

if TYPE_CHECKING:  # these load asyncio, which reading a dump does without
    from volgrow.workflow.fleet import AutoscaleOptions, Fleet, ServiceOptions
    from volgrow.workflow.following import ChangeOptions
    from volgrow.workflow.growing import ResizeOptions
    from volgrow.workflow.procedure import Aborted
    from volgrow.workflow.watching import VolumeWatch


class PvcEntry(KubernetesEntry):
    sweep_caveat = "Filesystems are measured only with -n."

    def open(self, scope: Scope, options: PlatformOptions) -> AbstractAsyncContextManager[Platform]:
        from volgrow.platforms.kubernetes.pvc.platform import open_platform

        return open_platform(scope, options)

    async def resize(
        self, target: Target, size: SizeRequest, scope: Scope, options: ResizeOptions, dialogue: Dialogue
    ) -> list[Change]:
        if not options.runs_procedure:
            return await super().resize(target, size, scope, options, dialogue)
        from volgrow.platforms.kubernetes.procedures.resizing import check_procedure_options, resize_by_procedure

        check_procedure_options(target, options)
        return await resize_by_procedure(target.name or "", size, scope, options, dialogue)

    async def abort(self, target: Target, scope: Scope, options: ChangeOptions, dialogue: Dialogue) -> list[Aborted]:
        from volgrow.platforms.kubernetes.procedures.aborting import abort_claim
        from volgrow.platforms.kubernetes.pvc.platform import open_platform

        async with open_platform(scope, options.platform) as platform:
            namespace = scope.namespace or platform.client.config.namespace
            return await abort_claim(platform, namespace, target.name or "", options, dialogue)

    async def grow(
        self,
        platform: Platform,
        target: Target,
        views: Sequence[VolumeView],
        size: SizeRequest,
        options: ResizeOptions,
        dialogue: Dialogue,
    ) -> list[Change]:
        from volgrow.platforms.kubernetes.pvc.platform import PvcPlatform
        from volgrow.platforms.kubernetes.pvc.review import review
        from volgrow.workflow.growing import resize_views

        assert isinstance(platform, PvcPlatform)
        reviewing = partial(review, platform.client, dialogue=dialogue, dry_run=options.dry_run)
        return await resize_views(platform, views, size, options, dialogue, reviewing)

    def read_dumps(self, paths: Sequence[str], target: Target, scope: Scope) -> list[VolumeView]:
        from volgrow.platforms.kubernetes.pasted.dump import views_in_scope

        return views_in_scope(paths, target, scope)

    def open_watch(
        self, target: Target, scope: Scope, options: PlatformOptions, interval: timedelta
    ) -> AbstractAsyncContextManager[VolumeWatch]:
        from volgrow.platforms.kubernetes.autoscaling.watch import open_watch

        return open_watch(target.name, scope, options, interval)

    def open_fleet(
        self,
        target: Target,
        scope: Scope,
        options: AutoscaleOptions,
        dialogue: Dialogue,
        service: ServiceOptions | None,
    ) -> AbstractAsyncContextManager[Fleet]:
        from volgrow.platforms.kubernetes.autoscaling.fleet import open_fleet

        return open_fleet(target.name, scope, options, dialogue, service)


ENTRY = PvcEntry()
