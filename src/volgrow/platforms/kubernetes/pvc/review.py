"""What a person should hear before PVCs grow: who owns them, and what may keep the request from being served."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta

from volgrow.core.durations import format_age
from volgrow.core.sizes import format_request
from volgrow.diagnosis.drivers import driver_facts
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import FullMetadata, FullObject
from volgrow.kube.resources import STATEFULSETS, Resource
from volgrow.platforms.kubernetes.facts import as_pvc
from volgrow.platforms.kubernetes.ownership import operator_of, source_of
from volgrow.platforms.kubernetes.procedures.records import claim_named_by, list_records
from volgrow.platforms.kubernetes.pvc.objects import LEASES, PVCS, parse_time
from volgrow.platforms.kubernetes.pvc.resizers import LEASE_LAPSE
from volgrow.platforms.kubernetes.resizer_lease import resizer_lease_name
from volgrow.workflow.changes import Plan
from volgrow.workflow.platform import Dialogue


async def review(
    client: ApiClient, plans: Sequence[Plan], dialogue: Dialogue, *, dry_run: bool, is_offline: bool = False
) -> None:
    growing = [plan for plan in plans if plan.size_bytes]
    await warn_of_drivers(client, growing, dialogue, is_offline=is_offline)
    if not is_offline:
        await _warn_of_procedures(client, growing, dialogue)
    fights, sets = [], {}
    for plan in growing:
        view, size = plan.view, format_request(plan.size_bytes or 0)
        own = await _metadata(client, PVCS.read_as(FullObject), view.name, view.namespace)
        for pod in sorted({crash.pod for crash in as_pvc(view).cluster.crashes}):
            dialogue.note(f"{view.target}: the kubelet restarts pod {pod} by itself, at most five minutes apart")
        set_name = as_pvc(view).cluster.statefulset
        if set_name and (view.namespace, set_name) not in sets:
            sets[view.namespace, set_name] = await _metadata(client, STATEFULSETS, set_name, view.namespace)
            for advice in _about_set(sets[view.namespace, set_name], size):
                dialogue.note(advice)
        if operator := operator_of(own) or (not set_name and _labelled_operator(own)):
            fights.append(
                f"{view.target} belongs to the operator of {operator}, which may undo or fight this. "
                f"Set its storage size to {size} there instead, if it can resize."
            )
        elif not set_name and (source := source_of(own)):
            where = "the chart's value for its size, often persistence.size," if source.is_chart else "its request"
            dialogue.note(f"{view.target}: in {source.name}, set {where} to {size}; the old size fails the next update")
    if fights and dry_run:
        dialogue.note("\n".join(fights))
    elif fights:
        dialogue.confirm("\n".join(fights), "--yes")


async def _warn_of_procedures(client: ApiClient, plans: Sequence[Plan], dialogue: Dialogue) -> None:
    """No refusal: a full disk may need the room now, and anyone in the namespace can write a record."""
    for namespace in {plan.view.namespace for plan in plans}:
        with suppress(ApiError):
            busy = set(map(claim_named_by, await list_records(client, namespace)))
            for view in (plan.view for plan in plans if plan.view.namespace == namespace and plan.view.name in busy):
                dialogue.note(
                    f"warning: {view.target} has an unfinished procedure, which may be about to replace the PV that "
                    "this grows; `volgrow explain` says more"
                )


def _labelled_operator(metadata: FullMetadata) -> str | None:
    """Some leave out the owner reference, so that the PVC outlives its cluster."""
    manager = metadata.labels.get("app.kubernetes.io/managed-by", "")
    return f"{metadata.labels.get('app.kubernetes.io/instance', 'it')} ({manager})" if "operator" in manager else None


def _about_set(metadata: FullMetadata, size: str) -> Iterator[str]:
    if operator := operator_of(metadata):
        yield f"sts/{metadata.name} is run by the operator of {operator}; set its storage size to {size} there too"
    elif source := source_of(metadata):
        yield (
            f"sts/{metadata.name} comes from {source.name}, whose claim template keeps the old size; "
            f"change it to {size} there only after resizing sts/{metadata.name}, since a template cannot be edited"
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
