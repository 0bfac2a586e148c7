"""`abort sts/NAME`: its recreation, the procedures on its claims, and a pinned size."""

from volgrow.core.errors import VolgrowError
from volgrow.kube.cache import Lister
from volgrow.kube.client import ApiClient
from volgrow.platforms.kubernetes.objects.full import PODS
from volgrow.platforms.kubernetes.procedures.abort import abort_claim
from volgrow.platforms.kubernetes.procedures.holds import FINALIZER
from volgrow.platforms.kubernetes.pvc.platform import PvcPlatform
from volgrow.platforms.kubernetes.pvc.records import RECORD_LABEL, RECORDS, read_records
from volgrow.platforms.kubernetes.statefulset.manifest import WHOLE_SETS, SetManifest, remove_config_map
from volgrow.platforms.kubernetes.statefulset.members import find_for_resize, read_members
from volgrow.platforms.kubernetes.statefulset.recreate import Recreation
from volgrow.platforms.kubernetes.statefulset.size_plan import PINNED_SIZE, pin_name
from volgrow.workflow.following import ChangeOptions
from volgrow.workflow.platform import Dialogue
from volgrow.workflow.procedure import Aborted
from volgrow.workflow.runner import abort_procedure


async def _claims_in_doubt(client: ApiClient, manifest: SetManifest) -> list[str]:
    """Those that have a record, and those that may be held although theirs has gone."""
    namespace, labels = manifest.metadata.namespace, manifest.parsed.spec.selector.match_labels
    recorded = [name for _, name in await read_records(Lister(client), namespace)]
    claims = [claim for claim in recorded if manifest.parsed.place_of(claim, labels)]
    pods = [pod for pod in (await client.list(PODS, namespace)).items if FINALIZER not in pod.metadata.finalizers]
    used = {source.claim_name for pod in pods for source in pod.claims()}
    for template in manifest.sizes:
        members = await read_members(client, manifest, template)
        claims += [claim.metadata.name for claim in members if claim.metadata.name not in used]
    return list(dict.fromkeys(claims))


async def abort_set(
    platform: PvcPlatform, namespace: str, name: str, options: ChangeOptions, dialogue: Dialogue
) -> list[Aborted]:
    """One part that cannot be aborted keeps no other replica held."""
    client, aborted, errors = platform.client, [], []
    try:
        found = await find_for_resize(platform, name, namespace)
        if found.saved:  # first, since nothing replaces a released pod while the set is absent
            procedure = await Recreation(client, name, namespace, dialogue, platform.command_flags).resuming(found, {})
            aborted.append(await abort_procedure(procedure, options, dialogue))
        manifest = found.manifest
    except VolgrowError as error:
        if (fields := await client.find(WHOLE_SETS, name, namespace)) is None:
            raise
        errors.append(error)
        manifest = SetManifest(fields)

    for claim in await _claims_in_doubt(client, manifest):
        try:
            aborted += await abort_claim(platform, namespace, claim, options, dialogue)
        except VolgrowError as error:
            errors.append(error)
    for template in manifest.sizes:
        pin = await client.find(RECORDS, pin_name(name, template), namespace)
        if pin and pin.metadata.labels.get(RECORD_LABEL) == PINNED_SIZE and not options.dry_run:
            await remove_config_map(client, pin)
    if errors:
        errors[0].args = ("\n".join([*map(str, errors), *(each.summary for each in aborted)]),)
        raise errors[0]
    return aborted
