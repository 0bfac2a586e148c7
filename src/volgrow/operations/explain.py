"""Why volumes are stuck, on a live platform or in a dump, and the repairs that are safe."""

from collections.abc import Sequence
from dataclasses import replace

from volgrow.core.errors import BadInput
from volgrow.core.targets import Scope, Target
from volgrow.diagnosis.diagnose import admitting_unmeasured, diagnose
from volgrow.diagnosis.report import Report
from volgrow.operations.flags import PASTED, check_usage
from volgrow.operations.status import status, status_with_verdicts
from volgrow.operations.targets import entry_for
from volgrow.platforms.kubernetes import entry as kubernetes
from volgrow.workflow.platform import Dialogue, PlatformOptions

_DEFAULTS = PlatformOptions()


def default_target(dump_paths: Sequence[str]) -> Target:
    return Target("pvc" if dump_paths else "host")


async def explain(target: Target, scope: Scope, options: PlatformOptions = _DEFAULTS) -> list[Report]:
    # A sweep costs a fixed number of lists, and the kubelets' statistics would add a request for each node.
    options = replace(options, ask_drivers=True, read_usage=not scope.all_namespaces)
    if scope.all_namespaces:
        return await status(target, scope, options)
    reports = await status_with_verdicts(target, scope, options)
    return [replace(report, view=admitting_unmeasured(report.view)) for report in reports]


def sweep_summary(reports: Sequence[Report], target: Target, *, is_whole: bool) -> str:
    """`is_whole` says that nothing was left out for being costly, as in a dump or with Prometheus."""
    count = f"{sum(report.needs_attention for report in reports)} of {len(reports)} volumes need attention."
    return count if is_whole else f"{count} {entry_for(target).sweep_caveat}".rstrip()


def explain_dumps(paths: Sequence[str], target: Target, scope: Scope, options: PlatformOptions) -> list[Report]:
    check_usage("explain", PASTED, scope, options)
    if target.kind != "pvc":
        raise BadInput(f"a dump holds Kubernetes claims, and {target} is not one; write pvc/NAME, or no target")
    return [diagnose(view) for view in kubernetes.read_dumps(paths, target, scope)]


def check_fixable(target: Target, dump_paths: Sequence[str]) -> None:
    check_usage("fix", PASTED if dump_paths else target)


async def fix(reports: Sequence[Report], scope: Scope, dialogue: Dialogue) -> int:
    return await kubernetes.repair(reports, scope, dialogue)
