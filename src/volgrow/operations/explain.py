"""Why volumes are stuck, on a live platform or in a dump, and the repairs that are safe."""

from collections.abc import Sequence

from volgrow.core.errors import BadInput, NotFound
from volgrow.core.targets import Scope, Target, TargetKind
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.report import Report
from volgrow.operations.status import volume_views
from volgrow.workflow.platform import Dialogue, PlatformOptions


def default_target(dump_paths: Sequence[str]) -> Target:
    return Target(TargetKind.CLAIM if dump_paths else TargetKind.HOST)


async def explain(target: Target, scope: Scope) -> list[Report]:
    # A sweep costs a fixed number of lists, and statistics would add a request for each node.
    options = PlatformOptions(ask_drivers=True, read_usage=not scope.all_namespaces)
    return [diagnose(view) for view in await volume_views(target, scope, options)]


def sweep_summary(reports: Sequence[Report], target: Target, dump_paths: Sequence[str]) -> str:
    count = f"{sum(report.needs_attention for report in reports)} of {len(reports)} volumes need attention."
    skipped_kubelets = target.kind is TargetKind.CLAIM and not dump_paths
    return f"{count} Filesystems are measured only with -n." if skipped_kubelets else count


def explain_dumps(paths: Sequence[str], target: Target, scope: Scope) -> list[Report]:
    """The claims in those files, or in that namespace of them, or the one that the target names."""
    from volgrow.platforms.kubernetes.dumps.reader import read_dumps

    if target.kind is not TargetKind.CLAIM:
        raise BadInput(f"a dump holds Kubernetes claims, and {target} is not one; write pvc/NAME, or no target")
    if scope.selector is not None or scope.kubeconfig or scope.context:
        raise BadInput("-l, --kubeconfig and --context are for a live cluster, and -f reads none")
    namespace = None if scope.all_namespaces else scope.namespace
    views = [
        view for view in read_dumps(paths) if target.name in (None, view.name) and namespace in (None, view.namespace)
    ]
    if not views:
        raise NotFound(f"the input holds no {target}" + (f" in namespace {namespace}" if namespace else ""))
    return [diagnose(view) for view in views]


def check_fixable(target: Target, dump_paths: Sequence[str]) -> None:
    if dump_paths or target.kind not in (TargetKind.CLAIM, TargetKind.STATEFULSET):
        raise BadInput("--fix repairs claims in a live Kubernetes cluster; give pvc/NAME, and no -f")


async def fix(reports: Sequence[Report], scope: Scope, dialogue: Dialogue) -> int:
    """Show the safe repairs for these claims, ask, and make them. Returns how many there were."""
    from volgrow.kube.client import ApiClient
    from volgrow.kube.kubeconfig import load_config
    from volgrow.platforms.kubernetes.pvc.repairs import plan_repairs

    async with ApiClient(load_config(scope.kubeconfig, scope.context)) as client:
        # One pod may mount several claims, and its first patch would make the second's version stale.
        repairs = {
            (repair.resource.kind, repair.namespace, repair.name): repair
            for report in reports
            for repair in await plan_repairs(client, report)
        }.values()
        if not repairs:
            dialogue.note("There is nothing that --fix can safely repair.")
            return 0
        dialogue.note("\n".join(["Repairs:", *(f"  {repair.description}" for repair in repairs)]))
        dialogue.confirm("None of them changes a size or restarts a pod.", "--yes")
        for repair in repairs:
            await repair.apply(client)
            dialogue.note(f"Done: {repair.description}")
    return len(repairs)
