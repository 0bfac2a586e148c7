"""What every Kubernetes target shares."""

from collections.abc import Sequence

from volgrow.core.targets import Scope
from volgrow.diagnosis.report import Report
from volgrow.platforms.entry import Entry
from volgrow.workflow.platform import Dialogue


class KubernetesEntry(Entry):
    has_namespaces = uses_kubeconfig = has_repairs = True

    async def repair(self, reports: Sequence[Report], scope: Scope, dialogue: Dialogue) -> int:
        from volgrow.platforms.kubernetes.pvc.repairs import repair_all

        return await repair_all(reports, scope, dialogue)
