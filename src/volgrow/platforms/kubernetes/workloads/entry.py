"""The way into a pod's, a Deployment's or a PV's claims."""

from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from volgrow.core.errors import BadInput
from volgrow.core.sizes import SizeRequest
from volgrow.core.targets import Scope, Target
from volgrow.platforms.kubernetes.entry import KubernetesEntry
from volgrow.platforms.kubernetes.pvc.entry import ENTRY as PVCS
from volgrow.workflow.changes import Change
from volgrow.workflow.fleet import AutoscaleOptions, ServiceOptions
from volgrow.workflow.growing import ResizeOptions
from volgrow.workflow.platform import Dialogue, Platform, PlatformOptions


class WorkloadEntry(KubernetesEntry):
    def __init__(self, kind: str) -> None:
        self._kind = kind

    def open(self, scope: Scope, options: PlatformOptions) -> AbstractAsyncContextManager[Platform]:
        from volgrow.platforms.kubernetes.workloads.platform import open_workloads

        return open_workloads(self._kind, scope, options)

    async def resize(
        self, target: Target, size: SizeRequest, scope: Scope, options: ResizeOptions, dialogue: Dialogue
    ) -> list[Change]:
        """Exactly as its claim would be, so every option of pvc/NAME applies."""
        async with self.open(scope, options.platform) as platform:
            views = await platform.views(target.name)
            if len(views) > 1 and (options.runs_procedure or not options.every):
                choices = ", ".join(view.target for view in views) + (
                    "" if options.runs_procedure else ", or give --all"
                )
                raise BadInput(f"{target} has several claims; name one of {choices}")
            if len(views) > 1:
                return await PVCS.grow(platform, target, views, size, options, dialogue)
        pvc, scope = Target(views[0].kind, views[0].name), replace(scope, namespace=views[0].namespace)
        return await PVCS.resize(pvc, size, scope, options, dialogue)

    def check_autoscaling(
        self, target: Target, scope: Scope, options: AutoscaleOptions, service: ServiceOptions
    ) -> None:
        raise BadInput(f"autoscaling is set on claims; `volgrow status {target}` lists them")


PODS, DEPLOYMENTS, PVS = map(WorkloadEntry, ("pod", "deploy", "pv"))
