"""Why volumes are stuck, on a live platform or in a dump, and the repairs that are safe."""

from collections.abc import Sequence
from dataclasses import replace

from volgrow.core.errors import BadInput
from volgrow.core.targets import Scope, Target
from volgrow.diagnosis.diagnose import admitting_unmeasured, diagnose
from volgrow.diagnosis.report import Report
from volgrow.operations.status import status, status_with_verdicts
from volgrow.operations.targets import entry_for
from volgrow.workflow.platform import Dialogue, PlatformOptions
from volgrow.workflow.statistics import PrometheusSource


def default_target(dump_paths: Sequence[str]) -> Target:
    return Target("pvc" if dump_paths else "host")


async def explain(
    target: Target,
    scope: Scope,
    prometheus: PrometheusSource | None = None,
    spec_paths: Sequence[str] = (),
    *,
    no_secrets: bool = False,
) -> list[Report]:
    # A sweep costs a fixed number of lists, and the kubelets' statistics would add a request for each node.
    options = PlatformOptions(
        ask_drivers=True,
        read_usage=not scope.all_namespaces,
        prometheus=prometheus,
        spec_paths=tuple(spec_paths),
        no_secrets=no_secrets,
    )
    if scope.all_namespaces:
        return await status(target, scope, options)
    reports = await status_with_verdicts(target, scope, options)
    return [replace(report, view=admitting_unmeasured(report.view)) for report in reports]


def sweep_summary(reports: Sequence[Report], target: Target, *, is_whole: bool) -> str:
    """`is_whole` says that nothing was left out for being costly, as in a dump or with Prometheus."""
    count = f"{sum(report.needs_attention for report in reports)} of {len(reports)} volumes need attention."
    return count if is_whole else f"{count} {entry_for(target).sweep_caveat}".rstrip()


def explain_dumps(paths: Sequence[str], target: Target, scope: Scope) -> list[Report]:
    return [diagnose(view) for view in entry_for(target).read_dumps(paths, target, scope)]


def check_fixable(target: Target, dump_paths: Sequence[str]) -> None:
    if dump_paths or not entry_for(target).has_repairs:
        raise BadInput("--fix repairs claims in a live Kubernetes cluster; give pvc/NAME, and no -f")


async def fix(reports: Sequence[Report], target: Target, scope: Scope, dialogue: Dialogue) -> int:
    return await entry_for(target).repair(reports, scope, dialogue)
