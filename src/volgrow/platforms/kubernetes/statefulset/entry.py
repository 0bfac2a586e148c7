"""The way into StatefulSets."""

from contextlib import AbstractAsyncContextManager

from volgrow.core.errors import BadInput
from volgrow.core.sizes import SizeRequest
from volgrow.core.targets import Scope, Target
from volgrow.platforms.kubernetes.entry import KubernetesEntry
from volgrow.workflow.changes import Change
from volgrow.workflow.fleet import AutoscaleOptions, ServiceOptions
from volgrow.workflow.following import ChangeOptions
from volgrow.workflow.growing import ResizeOptions
from volgrow.workflow.platform import Dialogue, Platform, PlatformOptions
from volgrow.workflow.procedure import Aborted


class StatefulSetEntry(KubernetesEntry):
    def open(self, scope: Scope, options: PlatformOptions) -> AbstractAsyncContextManager[Platform]:
        from volgrow.platforms.kubernetes.statefulset.members import open_statefulsets

        return open_statefulsets(scope, options)

    async def resize(
        self, target: Target, size: SizeRequest, scope: Scope, options: ResizeOptions, dialogue: Dialogue
    ) -> list[Change]:
        from volgrow.platforms.kubernetes.procedures.resizing import check_procedure_options
        from volgrow.platforms.kubernetes.statefulset.resize import resize_statefulset

        check_procedure_options(target, options)
        if target.name is None:
            raise BadInput("grow one StatefulSet at a time: sts/NAME")
        return await resize_statefulset(target.name, size, scope, options, dialogue)

    async def abort(self, target: Target, scope: Scope, options: ChangeOptions, dialogue: Dialogue) -> list[Aborted]:
        from volgrow.platforms.kubernetes.pvc.platform import open_platform
        from volgrow.platforms.kubernetes.statefulset.aborting import abort_set

        async with open_platform(scope, options.platform) as platform:
            return await abort_set(
                platform, scope.namespace or platform.client.config.namespace, target.name or "", options, dialogue
            )

    def check_autoscaling(
        self, target: Target, scope: Scope, options: AutoscaleOptions, service: ServiceOptions
    ) -> None:
        raise BadInput("annotate the StatefulSet with volgrow.io/limit, and run `volgrow autoscale pvc`")


ENTRY = StatefulSetEntry()
