"""StatefulSets whose template and PVCs disagree, or whose recreation is unfinished."""

from volgrow.core.sizes import format_exact
from volgrow.diagnosis.cause import Cause, Evidence
from volgrow.diagnosis.report import State
from volgrow.platforms.kubernetes.situation import PvcSituation


def _template_drift(situation: PvcSituation) -> Evidence:
    view, cluster, template = situation.view, situation.cluster, situation.cluster.template_bytes
    requests = cluster.member_requests or (view.requested_bytes or 0,)
    was_rounded_up = (view.requested_bytes or 0) < (template or 0) <= (view.capacity_bytes or 0)
    if template is None or was_rounded_up or situation.request_is_in_doubt or set(requests) == {template}:
        return ()
    who = "its claims request" if cluster.member_requests else "the claim requests"
    says = f"the template in StatefulSet {cluster.statefulset} says {format_exact(template)}"
    return (f"{says}, and {who} {', '.join(map(format_exact, requests))}",)


def _recreation_unfinished(situation: PvcSituation) -> Evidence:
    cluster = situation.cluster
    return (f"a saved copy of StatefulSet {cluster.statefulset} remains",) if cluster.recreation_unfinished else ()


CAUSES = (
    Cause(
        id="saved-copy-damaged",
        summary="The copy that was saved to recreate a StatefulSet cannot be read, so its resize cannot go on.",
        rule=lambda situation: situation.cluster.saved_copy_damage,
        remedy="Repair the copy if you can:\n  {kubectl} edit {saved_copy}\n"
        "Otherwise, if the set is absent, first create it from its own manifest, with the replicas and pod template "
        "that it had. Once the set exists, remove the copy and run the resize again:\n  {kubectl} delete {saved_copy}",
    ),
    Cause(
        id="recreation-interrupted",
        summary="The recreation of a StatefulSet was interrupted, so nothing may be replacing its pods.",
        state=State.WAITING,
        rule=_recreation_unfinished,
        remedy="Run the same resize again, which carries on from the saved copy:\n  {resize_statefulset}",
    ),
    Cause(
        id="template-drift",
        before="size-rounded",
        summary="A StatefulSet's claims and their template differ in size, so new replicas will not match.",
        state=State.READY,
        rule=_template_drift,
        remedy="{match_template}",
    ),
)
