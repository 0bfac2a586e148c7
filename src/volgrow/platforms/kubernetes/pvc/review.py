"""What a person should hear before PVCs grow: who owns them, and what may keep the request from being served."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from volgrow.core.durations import format_age
from volgrow.core.sizes import format_request
from volgrow.diagnosis.drivers import driver_facts
from volgrow.diagnosis.operator_facts import Operator
from volgrow.kube.cache import Lister
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import FullMetadata, FullObject
from volgrow.kube.resources import STATEFULSETS, Resource
from volgrow.platforms.kubernetes.facts import as_pvc
from volgrow.platforms.kubernetes.ownership import operator_of, source_of
from volgrow.platforms.kubernetes.procedures.records import read_records
from volgrow.platforms.kubernetes.pvc.objects import LEASES, PVCS, parse_time
from volgrow.platforms.kubernetes.pvc.resizers import LEASE_LAPSE
from volgrow.platforms.kubernetes.resizer_lease import resizer_lease_name
from volgrow.platforms.kubernetes.statefulsets import StatefulSet
from volgrow.workflow.changes import Plan
from volgrow.workflow.platform import Dialogue


async def review(
    client: ApiClient, plans: Sequence[Plan], dialogue: Dialogue, *, dry_run: bool, is_offline: bool = False
) -> None:
    growing = [plan for plan in plans if plan.size_bytes]
    await warn_of_drivers(client, growing, dialogue, is_offline=is_offline)
    if not is_offline:
        await _warn_of_procedures(client, growing, dialogue)
    sets = set()
    for plan in growing:
        view, size, facts = plan.view, format_request(plan.size_bytes or 0), as_pvc(plan.view).cluster
        for pod in sorted({crash.pod for crash in facts.crashes}):
            dialogue.note(f"{view.target}: the kubelet restarts pod {pod} by itself, at most five minutes apart")
        if facts.operator or (view.namespace, facts.statefulset) in sets:
            continue  # a chart's size for an operator's volume ends up in the operator's resource
        if name := facts.statefulset:
            sets.add((view.namespace, name))
            if source := source_of(await _metadata(client, STATEFULSETS, name, view.namespace)):
                dialogue.note(
                    f"sts/{name} comes from {source.name}, whose claim template keeps the old size; "
                    f"change it to {size} there only after resizing sts/{name}, since a template cannot be edited"
                )
        elif source := source_of(await _metadata(client, PVCS.read_as(FullObject), view.name, view.namespace)):
            where = "the chart's value for its size, often persistence.size," if source.is_chart else "its request"
            dialogue.note(f"{view.target}: in {source.name}, set {where} to {size}; the old size fails the next update")
    review_operators(growing, dialogue, dry_run=dry_run)


def review_operators(plans: Sequence[Plan], dialogue: Dialogue, *, dry_run: bool) -> None:
    """What is known is a note, so that --yes does not hide it. A request that stands already does no new harm."""
    notes, questions = {}, []
    for plan in plans:
        view, facts = plan.view, as_pvc(plan.view).cluster
        if (operator := facts.operator) is None or (plan.size_bytes or 0) <= (view.requested_bytes or 0):
            continue
        notes[operator.title] = f"{'warning: ' if operator.harm else ''}{view.target} {operator.description}"
        if operator.harm:
            questions.append(f"Growing {view.target} breaks {operator.title}, and cannot be undone.")
        elif operator.facts is None and not facts.statefulset:
            questions.append(f"Growing {view.target} may break {operator.title}, and cannot be undone.")
    for note in notes.values():
        dialogue.note(note)
    if questions and not dry_run:
        dialogue.confirm("\n".join(questions), "--yes")


async def find_operator(client: ApiClient, pvc: FullMetadata) -> Operator | None:
    """For a command that has no view of the PVC."""
    sets = []
    with suppress(ApiError):
        sets = (await client.list(STATEFULSETS.read_as(StatefulSet), pvc.namespace)).items
    return operator_of(pvc, *(each.metadata for each in sets if each.place_of(pvc.name, pvc.labels)))


async def _warn_of_procedures(client: ApiClient, plans: Sequence[Plan], dialogue: Dialogue) -> None:
    """No refusal: a full disk may need the room now, and anyone in the namespace can write a record."""
    for namespace in {plan.view.namespace for plan in plans}:
        with suppress(ApiError):
            busy = {name for _, name in await read_records(Lister(client), namespace)}
            for view in (plan.view for plan in plans if plan.view.namespace == namespace and plan.view.name in busy):
                dialogue.note(
                    f"warning: {view.target} has an unfinished procedure, which may be about to replace the PV that "
                    "this grows; `volgrow explain` says more"
                )


async def _metadata(
    client: ApiClient, resource: Resource[FullObject], name: str, namespace: str | None
) -> FullMetadata:
    with suppress(ApiError):
        return (await client.get(resource, name, namespace)).metadata
    return FullMetadata()


async def warn_of_drivers(
    client: ApiClient, plans: Sequence[Plan], dialogue: Dialogue, *, is_offline: bool = False
) -> None:
    """Once for each driver."""
    for driver in sorted({plan.view.driver for plan in plans if plan.size_bytes and plan.view.driver}):
        if silence := await _resizer_silence(client, driver):
            dialogue.note(
                f"warning: the resizer of {driver} is down, unless it has stopped using leader election: "
                f"its Lease was last renewed {format_age(silence)} ago (resizer-down)"
            )
        if (known := driver_facts(driver)) is None:
            continue
        is_used = any(plan.view.users for plan in plans if plan.view.driver == driver)
        if known.expansion == "offline" and is_used and not is_offline:
            dialogue.note(f"warning: {driver} grows a disk only while it is detached, which --offline sees to")
        if known.expansion == "unenforced":
            dialogue.note(f"warning: {driver} does not enforce sizes, so a larger one gives no more room")
        if known.budget:
            dialogue.note(f"{known.title} allows a disk {known.budget.changes} changes in {known.budget.hours} hours")


async def _resizer_silence(client: ApiClient, driver: str) -> timedelta | None:
    """None too where there is no Lease to tell by, or it may not be read."""
    try:
        leases = (await client.list(LEASES, None, fields=f"metadata.name={resizer_lease_name(driver)}")).items
    except ApiError:
        return None
    renewed = max(filter(None, (parse_time(lease.spec.renew_time) for lease in leases)), default=None)
    return client.now() - renewed if renewed and client.now() - renewed > LEASE_LAPSE else None
