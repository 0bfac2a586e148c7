"""Adding interrupted procedures to the views of PVCs. A PVC that one left absent gets a view of its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec

from volgrow.core.view import VolumeView
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.platforms.kubernetes.facts import InterruptedProcedure, as_pvc
from volgrow.platforms.kubernetes.procedures import records
from volgrow.platforms.kubernetes.procedures.records import DamagedRecord, RecordConfigMap
from volgrow.platforms.kubernetes.pvc.objects import DetailedPvc
from volgrow.platforms.kubernetes.pvc.views import pvc_view

_Key = tuple[str, str]  # a PVC's namespace and name


def _describe(config_map: RecordConfigMap) -> InterruptedProcedure:
    try:
        command = records.read_record(config_map).header.command
    except DamagedRecord as error:
        return InterruptedProcedure((str(error),), ())
    where = f"the ConfigMap {config_map.metadata.name}"
    return InterruptedProcedure((f"{where} records `volgrow {' '.join(command)}`, and no run is renewing it",), command)


async def _read(client: ApiClient, namespace: str | None, name: str | None) -> dict[_Key, RecordConfigMap]:
    if name is None or namespace is None:
        found = await records.list_records(client, namespace)
    else:
        one = await client.find(records.RECORDS, records.record_name(name), namespace)
        found = [one] if one and one.metadata.labels.get(records.RECORD_LABEL) == records.PROCEDURE else []
    named = {(each.metadata.namespace, records.claim_named_by(each) or ""): each for each in found}
    return {key: each for key, each in named.items() if name in (None, key[1])}


async def with_interruptions(
    client: ApiClient,
    views: Sequence[VolumeView],
    namespace: str | None,
    name: str | None,
    command_flags: tuple[str, ...],
    shows_absent: Callable[[str, str], bool],
) -> list[VolumeView]:
    """One request, for the record of that PVC, or with no name for all. `shows_absent` takes a namespace and a name."""
    try:
        found = await _read(client, namespace, name)
    except ApiError as error:
        # It may matter only where a hold could be the reason that no pod runs.
        phrase = f"whether a procedure was interrupted: {error}"
        return [
            replace(each, unseen=(*each.unseen, phrase)) if each.users == () and not each.is_settled else each
            for each in views
        ]
    now, result = client.now(), list(views)
    for space, claim in sorted(found.keys() - {(each.namespace, each.name) for each in views if each.kind == "pvc"}):
        if shows_absent(space, claim):
            fields = {"metadata": {"name": claim, "namespace": space}, "status": {"phase": "absent"}}
            result.append(replace(pvc_view(msgspec.convert(fields, DetailedPvc), now), command_flags=command_flags))
    for place, view in enumerate(result):
        config_map = found.get((view.namespace or "", view.name)) if view.kind == "pvc" else None
        if config_map and not records.is_worked_on(config_map, now):
            result[place] = replace(
                as_pvc(view), cluster=replace(as_pvc(view).cluster, procedure=_describe(config_map))
            )
    return result
