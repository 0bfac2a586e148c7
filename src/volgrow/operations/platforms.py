"""From a target's kind to its platform. Each is imported when it is named, so a command loads only its own."""

from contextlib import AbstractAsyncContextManager
from importlib import import_module

from volgrow.core.errors import BadInput
from volgrow.core.targets import Scope, Target, TargetKind
from volgrow.workflow.platform import Platform, PlatformOptions

_MODULES = {
    TargetKind.HOST: "volgrow.platforms.host.platform",
    TargetKind.CLAIM: "volgrow.platforms.kubernetes.pvc.platform",
    TargetKind.NOMAD: "volgrow.platforms.nomad.platform",
}
_KUBERNETES = (TargetKind.CLAIM, TargetKind.STATEFULSET)


def open_platform(kind: TargetKind, scope: Scope, options: PlatformOptions) -> AbstractAsyncContextManager[Platform]:
    opened: AbstractAsyncContextManager[Platform] = import_module(_MODULES[kind]).open_platform(scope, options)
    return opened


def check_scope(target: Target, scope: Scope) -> None:
    """A filter that was silently ignored could grow volumes that the user meant to leave out."""
    if target.kind not in _KUBERNETES and (scope.selector is not None or scope.kubeconfig or scope.context):
        raise BadInput(f"-l, --kubeconfig and --context are for Kubernetes, but {target} is not; try pvc/NAME")
    if target.kind is TargetKind.HOST and (scope.namespace or scope.all_namespaces):
        raise BadInput(f"{target} is on this host, where ids have no namespace; try pvc/NAME or nomad/ID")
    if target.name and (scope.selector is not None or scope.all_namespaces):
        raise BadInput(f"{target} names one volume, so -l and -A do not apply; name its namespace with -n")
    if scope.selector is not None and not scope.selector.strip():
        raise BadInput("-l is empty, which would select everything")
