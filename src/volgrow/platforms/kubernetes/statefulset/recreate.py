"""Giving a StatefulSet other claim templates: in place, or by deleting it with --cascade=orphan and creating it again.

A run creates the set from the manifest that it holds in memory. The saved copy is only for a later run, which validates
it. Each write is guarded by what was read, so there is no lock: of two runs at once, one deletes and one creates.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus

from volgrow.core.errors import NotFound, Refused, Unfinished
from volgrow.core.text import one_line
from volgrow.kube.client import ApiClient, PatchType, Propagation
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import FullObject
from volgrow.platforms.kubernetes.objects.full import OUR_MANAGER, PODS, PVCS
from volgrow.platforms.kubernetes.procedures.lock import is_passing
from volgrow.platforms.kubernetes.pvc.platform import PvcPlatform
from volgrow.platforms.kubernetes.pvc.records import RecordConfigMap, find_labelled, volgrow_command
from volgrow.platforms.kubernetes.statefulset.manifest import (
    SAVED_COPY,
    WHOLE_SETS,
    Before,
    DamagedCopy,
    Found,
    SetManifest,
    Sizes,
    TemplateChanges,
    find_set,
    read_saved_copy,
    remove_config_map,
    saved_copy_body,
    saved_copy_name,
    store_config_map,
)
from volgrow.platforms.kubernetes.statefulset.preflight import (
    Method,
    dry_run_change,
    harm_to_pod,
    ordinal_of,
    refuse_if_operated,
    refuse_if_unsteady,
    show_command,
    template_patch,
    unsteadiness,
    validate_copy,
)
from volgrow.workflow.following import ChangeOptions
from volgrow.workflow.platform import Dialogue
from volgrow.workflow.procedure import NotYet, Procedure, Step
from volgrow.workflow.procedure_kinds import RECREATE
from volgrow.workflow.runner import confirm_plan, run_procedure

_PODS = PODS.read_as(FullObject)
_CLAIMS = PVCS.read_as(FullObject)


def _is_owned(dependent: FullObject, uid: str) -> bool:
    return any(owner.uid == uid for owner in dependent.metadata.owner_references)


def _awaits_adoption(pod: FullObject, manifest: SetManifest) -> bool:
    metadata = pod.metadata
    is_free = not metadata.deletion_timestamp and not any(owner.controller for owner in metadata.owner_references)
    return ordinal_of(pod, manifest) is not None and is_free and manifest.parsed.spec.selector.matches(metadata.labels)


async def read_dependents(client: ApiClient, live: SetManifest) -> Before:
    uid, namespace = live.metadata.uid, live.metadata.namespace
    pods = [pod.metadata for pod in (await client.list(_PODS, namespace)).items if _is_owned(pod, uid)]
    claims = [claim.metadata for claim in (await client.list(_CLAIMS, namespace)).items]
    return Before(
        uid=uid,
        revision=live.status.get("updateRevision", ""),
        pods={pod.name: pod.uid for pod in pods},
        claims={claim.name: claim.uid for claim in claims if live.parsed.place_of(claim.name, claim.labels)},
        managed_fields=live.fields["metadata"].get("managedFields", []),
    )


async def release_dependents(client: ApiClient, name: str, namespace: str, uid: str | None) -> None:
    """The garbage collector orphans only the dependents that it knows of, and would later collect the others."""
    for resource in (_CLAIMS, _PODS):
        for each in (await client.list(resource, namespace)).items:
            # By name, since the set is absent, and a UID from a saved copy could be that of any other owner.
            old = [own for own in each.metadata.owner_references if (own.kind, own.name) == ("StatefulSet", name)]
            if references := [{"$patch": "delete", "uid": own.uid} for own in old if uid in (None, own.uid)]:
                patch = {"metadata": {"ownerReferences": references, "uid": each.metadata.uid}}
                await client.patch(resource, each.metadata.name, namespace, patch)


async def prepare_for_successor(client: ApiClient, manifest: SetManifest, before: Before) -> None:
    namespace = manifest.metadata.namespace
    await release_dependents(client, manifest.metadata.name, namespace, before.uid)
    for pod in (await client.list(_PODS, namespace)).items:
        if _awaits_adoption(pod, manifest) and (harm := harm_to_pod(before.revision, manifest, pod)):
            raise Refused(
                f"{manifest.target} is absent, and its saved copy is out of date: it would {harm}. "
                "Create the set from its own manifest."
            )


async def check_adoption(client: ApiClient, live: SetManifest, before: Before) -> str:
    """What differs from before, in a line. Raises `NotYet` until the new set has taken its pods."""
    if not live.is_observed:
        raise NotYet
    namespace = live.metadata.namespace
    pods = [pod for pod in (await client.list(_PODS, namespace)).items if not pod.metadata.deletion_timestamp]
    kept = [pod for pod in pods if before.pods.get(pod.metadata.name) == pod.metadata.uid]
    if any(_awaits_adoption(pod, live) for pod in kept):
        raise NotYet
    await _restore_field_owners(client, live, before)
    claims = {
        each.metadata.uid
        for each in (await client.list(_CLAIMS, namespace)).items
        if not each.metadata.deletion_timestamp
    }
    differences = [
        *(f"pod {name} was replaced" for name in sorted(before.pods.keys() - {pod.metadata.name for pod in kept})),
        *(f"pod {pod.metadata.name} left the set" for pod in kept if not _is_owned(pod, live.metadata.uid)),
        *(f"pvc/{name} was deleted" for name, uid in before.claims.items() if uid not in claims),
        *(["its revision changed"] if live.status.get("updateRevision") != before.revision else []),
    ]
    if differences:
        return f"warning: {live.target}: since it was saved, {one_line(', '.join(differences))}"
    return f"{live.target}: has the same pods, claims and revision"


async def _restore_field_owners(client: ApiClient, live: SetManifest, before: Before) -> None:
    """Its creator owns every field, with which the next server-side apply of the manifest would conflict."""
    entries = live.fields["metadata"].get("managedFields", [])
    if {each.get("manager") for each in entries if "subresource" not in each} == {
        OUR_MANAGER
    } and before.managed_fields:
        metadata = {"resourceVersion": live.metadata.resource_version, "managedFields": before.managed_fields}
        try:
            await client.patch(
                WHOLE_SETS, live.metadata.name, live.metadata.namespace, {"metadata": metadata}, PatchType.MERGE
            )
        except ApiError as error:
            if error.status not in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):  # as from a damaged copy
                raise


def refuse_if_deleting(found: Found) -> None:
    if found.live and found.live.metadata.deletion_timestamp and not found.is_between_sets:
        raise Refused(f"{found.live.target} is being deleted")


@dataclass(slots=True)
class Recreation:
    """The steps, and also the procedure's record: the saved copy, which exists only around the deletion."""

    client: ApiClient
    name: str
    namespace: str
    dialogue: Dialogue
    command_flags: Sequence[str]

    was_found: bool = False
    _manifest: SetManifest | None = None
    _before: Before | None = None
    _stored: RecordConfigMap | None = None
    _deleted_uid: str | None = None  # set from the moment that a deletion may take effect

    def changing(self, changes: TemplateChanges, method: Method) -> Procedure:
        """For a set that exists, and that `dry_run_change` has passed."""
        wanted = ", ".join(f"{template} {change}" for template, change in changes.items())

        async def has_changed() -> bool:
            live = await self._live()
            return live is not None and live.covers(changes) and not live.metadata.deletion_timestamp

        async def is_deleted() -> bool:
            return await self._is_deleted(changes)

        async def replace() -> None:
            await self._replace(changes)

        async def check_templates() -> None:
            if not await has_changed():
                raise Refused(
                    f"sts/{self.name} was created again by something else, without the new template. Put the change "
                    "wherever the set comes from, or pause that, and run the same command again."
                )

        if method is Method.IN_PLACE:
            return self._procedure([Step(sentence=f"set the template {wanted}", is_done=has_changed, act=replace)])
        delete = Step(
            sentence="save the StatefulSet, and delete it with --cascade=orphan; its pods keep running",
            is_done=is_deleted,
            act=replace,
            undo=self._refuse_if_in_doubt,
            commits=True,
        )
        is_unseen = method is Method.RECREATE_UNCOMPARED
        caveat = " (whether admission would alter the pod template, and so restart the pods, could not be seen)"
        return self._procedure(
            [
                delete,
                *self._creating(f"create it again with {wanted}{caveat if is_unseen else ''}"),
                Step(act=self._remove_copy),
                Step(act=check_templates),
            ]
        )

    async def resuming(self, found: Found, confirmed: Sizes) -> Procedure:
        """What is left of an earlier run's work. `confirmed` has the sizes that this run was asked for, if any."""
        saved = found.saved
        assert saved is not None
        self.was_found, self._stored = True, saved.record
        if found.live and not found.is_between_sets and found.live.metadata.uid == saved.before.uid:
            return self._procedure([])  # it was never deleted, so the copy is of no use
        self._before, self._deleted_uid = saved.before, saved.before.uid

        async def is_deleted() -> bool:
            return True

        deleted = Step(is_done=is_deleted, commits=True)
        if not found.is_between_sets:
            return self._procedure([deleted, self._checking()])
        holds = await validate_copy(self.client, saved, confirmed, self.command_flags)
        self._manifest = saved.manifest
        source = f"create it again from the ConfigMap {saved.record.metadata.name}"
        return self._procedure([deleted, *self._creating("\n    ".join([source, *holds]))])

    def _creating(self, sentence: str) -> list[Step]:
        return [Step(sentence=sentence, is_done=self._has_successor, act=self._create), self._checking()]

    def _checking(self) -> Step:
        return Step(sentence="check that it has the same pods, claims and revision", act=self._conclude)

    def _procedure(self, steps: Sequence[Step]) -> Procedure:
        abort = volgrow_command(("abort", f"sts/{self.name}"), self.namespace, self.command_flags)
        return Procedure(
            target=f"sts/{self.name}",
            title=RECREATE.title,
            steps=steps,
            record=self,
            ways_on=f"An absent set replaces no pod that fails. Run the same command again, or:\n  {abort}",
            is_passing=is_passing,
        )

    async def _live(self) -> SetManifest | None:
        fields = await self.client.find(WHOLE_SETS, self.name, self.namespace)
        return SetManifest(fields) if fields else None

    async def _is_deleted(self, changes: TemplateChanges) -> bool:
        """Also true once the set needs no deleting, and once another has taken its place: never delete twice."""
        live = await self._live()
        if live is None or live.metadata.deletion_timestamp:
            return self._before is not None and (live is None or self._is_going(live))
        return live.covers(changes) or self._deleted_uid not in (None, live.metadata.uid)

    def _is_going(self, live: SetManifest) -> bool:
        is_orphaning = "foregroundDeletion" not in live.metadata.finalizers
        return self._before is not None and live.metadata.uid == self._before.uid and is_orphaning

    async def _replace(self, changes: TemplateChanges) -> None:
        live = await self._live()
        if live is None or live.metadata.deletion_timestamp:
            found = await find_set(self.client, self.name, self.namespace)
            if found is None:
                raise NotFound(f"sts/{self.name} was deleted meanwhile, and not by volgrow")
            refuse_if_deleting(found)
            raise NotYet("another run is recreating it")
        if problem := unsteadiness(live):
            raise NotYet(problem)
        if missing := changes.keys() - live.sizes.keys():
            raise Refused(f"{live.target} no longer has the claim template {min(missing)}")
        manifest, uid, version = live.changed(changes), live.metadata.uid, live.metadata.resource_version
        if await dry_run_change(self.client, live, manifest) is Method.IN_PLACE:
            patch = template_patch(manifest) | {"metadata": {"resourceVersion": version}}
            await self.client.patch(WHOLE_SETS, self.name, self.namespace, patch, PatchType.MERGE)
            return
        await self._save(manifest, await read_dependents(self.client, live))
        was_in_doubt, self._deleted_uid = self._deleted_uid, uid
        try:
            await self.client.delete(
                WHOLE_SETS, self.name, self.namespace, uid=uid, version=version, propagation=Propagation.ORPHAN
            )
        except ApiError as error:
            if not error.may_have_applied:
                self._deleted_uid = was_in_doubt
            raise

    async def _refuse_if_in_doubt(self) -> None:
        if self._deleted_uid:
            raise Unfinished(f"the deletion of sts/{self.name} got no answer, and may yet take effect")

    async def _save(self, manifest: SetManifest, before: Before) -> None:
        """Whatever copy is there is written over."""
        body = saved_copy_body(manifest, before, await self._find_copy())
        self._stored = await store_config_map(self.client, self.namespace, body)
        self._manifest, self._before = manifest, before

    async def _find_copy(self) -> RecordConfigMap | None:
        return await find_labelled(self.client, saved_copy_name(self.name), self.namespace, SAVED_COPY)

    async def _has_successor(self) -> bool:
        live = await self._live()
        if live and live.metadata.deletion_timestamp:
            if not self._is_going(live):
                raise NotYet("it is being deleted again")
            copy = f"the ConfigMap {saved_copy_name(self.name)}"
            raise NotYet(f"it has not been recreated yet, since the old set is still going; it is saved in {copy}")
        return live is not None

    async def _create(self) -> None:
        if self._manifest is None or self._before is None:
            raise NotYet("another run is recreating it")
        await prepare_for_successor(self.client, self._manifest, self._before)
        try:
            await self.client.create(WHOLE_SETS, self._manifest.fields, self.namespace)
        except ApiError as error:
            if error.is_conflict or error.is_transient:
                raise
            show = show_command(saved_copy_name(self.name), self.namespace, self.command_flags)
            raise Refused(
                f"sts/{self.name} is absent, with its pods still running, and was refused: {error}. Remove that "
                f"obstacle. This shows the saved copy:\n  {show}"
            ) from error

    async def _conclude(self) -> None:
        live = await self._live()
        if live is None:
            raise NotFound(f"sts/{self.name} was deleted meanwhile, and not by this run")
        if self._before and self._before.uid != live.metadata.uid:
            self.dialogue.note(await check_adoption(self.client, live, self._before))

    async def check_free(self, note: Callable[[str], None]) -> None:
        """Nothing to do, here or in the next two methods: there is no lock, and a dry run checked the permissions."""

    async def take(self) -> None:
        pass

    async def renew(self) -> None:
        pass

    async def leave(self) -> None:
        """The copy may have been altered or deleted, and this is the last moment at which the truth is known."""
        live = await self._live()
        if self._manifest and self._before and (live is None or live.metadata.deletion_timestamp):
            await self._save(self._manifest, self._before)

    async def remove(self) -> None:
        await self._remove_copy()

    async def _remove_copy(self) -> None:
        """Never the copy that another run has since saved of the present set, which may be about to go."""
        if self._stored is None:
            return
        record, live = await self._find_copy(), await self._live()
        if record is None or live is None or live.metadata.deletion_timestamp:
            return
        try:
            is_of_present_set = read_saved_copy(record).before.uid == live.metadata.uid
        except DamagedCopy:
            is_of_present_set = False
        if not is_of_present_set or record.metadata.resource_version == self._stored.metadata.resource_version:
            await remove_config_map(self.client, record)


async def plan_recreation(
    platform: PvcPlatform, live: SetManifest, changes: TemplateChanges, dialogue: Dialogue, *, is_held: bool = False
) -> Procedure | None:
    """None if the set has those templates. `is_held` says that a replica is missing because a procedure holds it."""
    if live.covers(changes):
        return None
    refuse_if_operated(live)
    if not is_held:
        refuse_if_unsteady(live)
    method = await dry_run_change(platform.client, live, live.changed(changes))
    name, namespace = live.metadata.name, live.metadata.namespace
    return Recreation(platform.client, name, namespace, dialogue, platform.command_flags).changing(changes, method)


async def finish_recreation(
    platform: PvcPlatform, found: Found, confirmed: Sizes, options: ChangeOptions, dialogue: Dialogue
) -> Found:
    """Before anything else, since nothing replaces a failed pod while the set is absent. `found` has a saved copy."""
    name, namespace = found.manifest.metadata.name, found.manifest.metadata.namespace
    recreation = Recreation(platform.client, name, namespace, dialogue, platform.command_flags)
    procedure = await recreation.resuming(found, confirmed)
    heading = f"sts/{name} in {namespace}: an earlier run deleted it, so these steps come first:"
    if found.is_between_sets and not await confirm_plan(heading, [procedure], options, dialogue):
        return found
    await run_procedure(procedure, options, dialogue)
    if (fields := await platform.client.find(WHOLE_SETS, name, namespace)) is None:
        raise NotFound(f"sts/{name} was deleted meanwhile, and not by this run")
    return Found(SetManifest(fields), None)
