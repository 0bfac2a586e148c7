"""Comparing declared sizes with real ones, which only Kubernetes needs: elsewhere `apply --dry-run` does it."""

from collections.abc import Callable

from volgrow.core.targets import Scope, Target
from volgrow.operations.flags import check_usage
from volgrow.platforms.kubernetes import entry as kubernetes
from volgrow.workflow.drifts import Drift, DriftOptions


async def drift(target: Target, scope: Scope, options: DriftOptions, note: Callable[[str], None]) -> list[Drift]:
    check_usage("drift", target, scope, options)
    return await kubernetes.drift(target, scope, options, note)
