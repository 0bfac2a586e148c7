"""`abort pvc/NAME`."""

from dataclasses import replace
from functools import partial
from importlib import import_module

from volgrow.core.errors import NotFound, Refused
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.platforms.kubernetes.objects.full import PODS, PVCS
from volgrow.platforms.kubernetes.procedures.helper_pod import remove_helper
from volgrow.platforms.kubernetes.procedures.holds import FinalizerHold, has_policy, release_holds
from volgrow.platforms.kubernetes.procedures.lock import PvcRecord
from volgrow.platforms.kubernetes.procedures.pods import HELPER_LABEL
from volgrow.platforms.kubernetes.procedures.retained_pvs import find_swap_annotation
from volgrow.platforms.kubernetes.pvc.platform import PvcPlatform
from volgrow.platforms.kubernetes.pvc.records import (
    DamagedRecord,
    RecordConfigMap,
    RecordHeader,
    StoredRecord,
    find_record,
)
from volgrow.workflow.following import ChangeOptions
from volgrow.workflow.platform import Dialogue
from volgrow.workflow.procedure import Aborted, Procedure, Step
from volgrow.workflow.procedure_kinds import MIGRATE, PROCEDURES, REBIND
from volgrow.workflow.runner import abort_procedure


async def _interrupted_kind(client: ApiClient, namespace: str, name: str) -> str | None:
    """The annotation on the PVs outranks the record, which could be made to release the pods with no PVC in place."""
    try:
        if annotation := await find_swap_annotation(client, namespace, name):
            return MIGRATE.name if annotation.kind == MIGRATE.name else REBIND.name
    except ApiError as error:
        if not error.missing_permission:  # otherwise, so is the permission to lift the hold of such a procedure
            raise
    found = await find_record(client, namespace, name)
    return found.header.kind if found else None


async def _from_leftovers(
    platform: PvcPlatform, namespace: str, name: str, damaged: RecordConfigMap | None
) -> Procedure | None:
    """Losing the record must not leave the pods held for good."""
    client = platform.client
    labelled = (await client.list(PODS, namespace, labels=HELPER_LABEL)).items
    helpers = [pod.metadata.name for pod in labelled if any(source.claim_name == name for source in pod.claims())]
    is_held = (
        await has_policy(client, namespace, name) or not await FinalizerHold(client, namespace, name).is_released()
    )
    if await client.find(PVCS, name, namespace) is None:
        if not (is_held or damaged):
            raise NotFound(f"pvc/{name} does not exist in namespace {namespace}, and neither does a record of it")
        raise Refused(
            f"pvc/{name} is absent and its record is {'damaged' if damaged else 'gone'}, so nothing was released: its "
            "pods could start on an empty volume. An administrator can create it on its retained PV, with "
            f"`volgrow rebind pvc/{name} --volume PV`."
        )
    if not (is_held or helpers or damaged):
        return None
    steps = [
        Step(sentence=f"keep new pods of pvc/{name} away", undo=partial(release_holds, client, namespace, name)),
        *(
            Step(sentence=f"start the pod {pod}", undo=partial(remove_helper, client, namespace, pod, lambda _: None))
            for pod in helpers
        ),
    ]
    header = RecordHeader("unknown", name, ("abort", f"pvc/{name}"))
    record = PvcRecord(client, namespace, header, None, StoredRecord(damaged, header) if damaged else None)
    return replace(record.procedure("procedure", steps, platform.command_flags), undo_only_releases=True)


async def abort_claim(
    platform: PvcPlatform, namespace: str, name: str, options: ChangeOptions, dialogue: Dialogue
) -> list[Aborted]:
    """Empty if nothing was interrupted."""
    procedure: Procedure | None
    try:
        if kind := await _interrupted_kind(platform.client, namespace, name):
            steps = import_module(f".{PROCEDURES[kind].module}", __package__)
            procedure = await steps.procedure_to_abort(platform, namespace, name, dialogue)
        else:
            procedure = await _from_leftovers(platform, namespace, name, None)
    except DamagedRecord as error:
        dialogue.note(f"warning: {error}. Only holds and helper pods can be found without it")
        procedure = await _from_leftovers(platform, namespace, name, error.config_map)
    return [await abort_procedure(procedure, options, dialogue)] if procedure else []
