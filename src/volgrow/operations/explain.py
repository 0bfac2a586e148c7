"""Why volumes are stuck, on a live platform or in a dump, and the repairs that are safe."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from volgrow.core.errors import BadInput, NotFound
from volgrow.core.targets import MOUNTS, Scope, Target
from volgrow.diagnosis.diagnose import admitting_unmeasured
from volgrow.diagnosis.report import Report, State
from volgrow.operations.flags import PASTED, check_usage
from volgrow.operations.status import status, status_with_verdicts
from volgrow.operations.targets import entry_for
from volgrow.platforms.kubernetes import entry as kubernetes
from volgrow.workflow.platform import Dialogue, PlatformOptions

_DEFAULTS = PlatformOptions()

if TYPE_CHECKING:
    from volgrow.paste.intake import Paste

_PASTED_KINDS = {"kubernetes": "pvc", "nomad": "nomad", "disks": MOUNTS.kind}


async def explain(target: Target, scope: Scope, options: PlatformOptions = _DEFAULTS) -> list[Report]:
    options = replace(options, ask_drivers=True)
    if target.kind == "pv":
        check_usage("explain", target, scope, options)
        if released := await kubernetes.explain_released(target, scope):
            return [released]
    if scope.all_namespaces:
        return await status(target, scope, options)
    reports = await status_with_verdicts(target, scope, options)
    return [replace(report, view=admitting_unmeasured(report.view)) for report in reports]


def sweep_summary(reports: Sequence[Report]) -> str:
    count = f"{sum(report.needs_attention for report in reports)} of {len(reports)} volumes need attention."
    unmeasured = sum(report.state_in_words != report.state for report in reports)
    return f"{count} Unmeasured, and so perhaps full: {unmeasured}." if unmeasured else count


def explain_files(paths: Sequence[str], target: Target, scope: Scope, options: PlatformOptions) -> list[Report]:
    from volgrow.paste.intake import read_paste

    check_usage("explain", PASTED, scope, options)
    try:
        return explain_paste(read_paste(paths), target, None if scope.all_namespaces else scope.namespace)
    except MemoryError:
        raise BadInput("there is not enough memory to read the input; dump one namespace at a time") from None


def explain_paste(paste: "Paste", target: Target, namespace: str | None = None) -> list[Report]:
    """Of the platforms that the text may come from, the first on which it shows a cause."""
    from volgrow.paste.readings import report_of, unplaced
    from volgrow.paste.speakers import Speakers

    speakers = Speakers(paste.text)
    if target.kind not in _PASTED_KINDS.values() or (target.kind != "pvc" and paste.dumps):
        raise BadInput(f"the input says nothing of {target}; write pvc/NAME, nomad/ID, /PATH or no target")
    is_told = bool(target.name or target.kind != "pvc" or paste.dumps)
    reports: list[Report] = []
    for kind in [target.kind] if is_told else map(_PASTED_KINDS.get, speakers.platforms()):
        if kind:
            readings = entry_for(Target(kind)).read_paste(paste, speakers, target.name, namespace)
        else:
            readings = unplaced(speakers.statements("none"))
        found = [report_of(each, is_abridged=paste.is_abridged) for each in readings]
        reports = found if any(report.cause for report in found) else reports or found
        if any(report.cause or report.state is State.READY for report in reports):
            break
    return _in_scope(reports, target, namespace)


def _in_scope(reports: list[Report], target: Target, namespace: str | None) -> list[Report]:
    if not reports:
        raise BadInput(
            "the input holds no PersistentVolumeClaim, and no event or error about growing a volume. Give the output "
            "of kubectl describe pvc, of lsblk and df -h, or of: kubectl get "
            "pvc,pv,storageclass,pod,event,csinode,volumeattachment -o yaml"
        )
    if namespace and reports[0].view.kind == MOUNTS.kind:
        raise BadInput("-n is for Kubernetes or Nomad, and the input shows a plain disk")
    reports = [each for each in reports if target.name in (None, each.view.name)]
    reports = [each for each in reports if namespace is None or each.view.namespace in (None, namespace)]
    if not reports:
        raise NotFound(f"the input holds no {target}" + (f" in namespace {namespace}" if namespace else ""))
    return reports


def check_fixable(target: Target, dump_paths: Sequence[str]) -> None:
    check_usage("fix", PASTED if dump_paths else target)


async def fix(reports: Sequence[Report], scope: Scope, dialogue: Dialogue) -> int:
    return await kubernetes.repair(reports, scope, dialogue)
