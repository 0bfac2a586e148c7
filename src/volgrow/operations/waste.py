"""What could be given back, largest first."""

from dataclasses import replace

from volgrow.core.sizes import GIB
from volgrow.core.targets import Scope, Target
from volgrow.operations.flags import check_usage
from volgrow.platforms.kubernetes import entry as kubernetes
from volgrow.workflow.waste import WasteOptions, WasteSurvey


async def waste(target: Target, scope: Scope, options: WasteOptions) -> WasteSurvey:
    check_usage("waste", target, scope, options)
    found = await kubernetes.waste(target, scope, options)
    rows = sorted(found.rows, key=lambda row: (-(row.reclaimable_bytes or 0), row.namespace, row.target))
    if (price := options.price) is not None:
        rows = [
            row
            if row.reclaimable_bytes is None
            else replace(row, monthly_cost=round(row.reclaimable_bytes / GIB * price, 4))
            for row in rows
        ]
    return replace(found, rows=rows)
