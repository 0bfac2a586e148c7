"""Giving a StatefulSet larger claim templates: in place, or by deleting it around its pods and creating it again.

Each step is chosen from the set and its saved copy as they are now, and each write is guarded by what was read. So
there is no lock to expire: a second run, at the same time or after a kill, just takes the next step.

    set          saved copy     step
    too small    any            save a copy of this very version, then delete that version, orphaning its pods
    going        of this set    wait
    absent       any            create the set from the copy
    another set  any            wait until it has adopted the pods, check them, and remove the copy
"""

import asyncio
import shlex
from dataclasses import dataclass

from volgrow.core.errors import NotFound, Refused, Unfinished
from volgrow.core.retry import Backoff
from volgrow.kube.client import ApiClient, PatchType, Propagation
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import FullObject
from volgrow.kube.resources import Resource
from volgrow.platforms.kubernetes.objects import PODS, PVCS
from volgrow.platforms.kubernetes.statefulset import records
from volgrow.platforms.kubernetes.statefulset.definition import WHOLE_SETS, Definition, Sizes
from volgrow.platforms.kubernetes.statefulset.records import Before, Found, SavedCopy
from volgrow.platforms.kubernetes.statefulset.rehearsal import Method, rehearse, template_patch
from volgrow.workflow.platform import Dialogue

_PODS = PODS.read_as(FullObject)
_CLAIMS = PVCS.read_as(FullObject)
_BETWEEN_STEPS = Backoff(0.01, 1)
_REVISION = "controller-revision-hash"
_OUR_MANAGER = "volgrow"  # the server takes it from the User-Agent


def _is_owned(dependent: FullObject, uid: str) -> bool:
    return any(owner.uid == uid for owner in dependent.metadata.owner_references)


def _awaits_adoption(pod: FullObject, definition: Definition) -> bool:
    metadata, (set_name, _, ordinal) = pod.metadata, pod.metadata.name.rpartition("-")
    is_named = set_name == definition.metadata.name and ordinal.isdecimal()
    is_free = not metadata.deletion_timestamp and not any(owner.controller for owner in metadata.owner_references)
    return is_named and is_free and definition.parsed.spec.selector.match_labels.items() <= metadata.labels.items()


def _refuse_if_outdated(saved: SavedCopy, pods: list[FullObject]) -> None:
    """After an interrupted run, someone may have changed the set and then deleted it themselves."""
    for pod in (each.metadata for each in pods if _awaits_adoption(each, saved.manifest)):
        is_surplus = int(pod.name.rpartition("-")[2]) not in saved.manifest.parsed.ordinals
        if is_surplus or pod.labels.get(_REVISION, saved.before.revision) != saved.before.revision:
            raise Refused(
                f"{saved.manifest.target} is absent, and its saved copy is out of date: it would "
                f"{'remove' if is_surplus else 'restart'} pod {pod.name}. Create the set from its own manifest, "
                "and run the same command again."
            )


def refuse_if_deleting(found: Found) -> None:
    if found.live and found.live.metadata.deletion_timestamp and not found.is_between_sets:
        raise Refused(f"{found.live.target} is being deleted")


@dataclass(slots=True)
class Recreation:
    client: ApiClient
    name: str
    namespace: str
    dialogue: Dialogue
    timeout_seconds: float | None
    command_flags: tuple[str, ...]
    _deleted_uid: str | None = None

    async def run(self, sizes: Sizes) -> Definition:
        """Return the set once its templates have at least those sizes and no saved copy remains."""
        kept = f"any saved copy is in the ConfigMap {records.saved_copy_name(self.name)}"
        trouble, turns = "its controllers have not finished", 0
        try:
            async with asyncio.timeout(self.timeout_seconds):
                while True:
                    try:
                        if done := await self._step(sizes):
                            return done
                    except ApiError as error:
                        if not (error.is_race or error.is_transient):
                            raise
                        trouble = str(error)
                    turns += 1
                    await asyncio.sleep(_BETWEEN_STEPS.delay(turns))
        except TimeoutError:
            raise Unfinished(
                f"sts/{self.name} has not been recreated yet: {trouble}. Run the same command again; {kept}."
            ) from None
        except asyncio.CancelledError:
            self.dialogue.interrupted(f"sts/{self.name} may be absent, with nothing to replace a failed pod; {kept}")
            raise

    async def _step(self, sizes: Sizes) -> Definition | None:
        found = await records.find_set(self.client, self.name, self.namespace)
        if found is None:
            raise NotFound(f"sts/{self.name} was deleted meanwhile, and not by volgrow")
        refuse_if_deleting(found)
        live, saved = found.live, found.saved
        if live is None or found.is_between_sets:
            if live is None and saved:
                await self._create(saved)
        elif saved and saved.before.uid != live.metadata.uid:
            await self._conclude(live, saved)
        elif not live.covers(found.wanted(sizes)):
            return await self._replace(live, saved, found.wanted(sizes))
        elif saved:
            await records.remove(self.client, saved.record)
        else:
            return live
        return None

    async def _replace(self, live: Definition, saved: SavedCopy | None, sizes: Sizes) -> Definition | None:
        uid, version, manifest = live.metadata.uid, live.metadata.resource_version, live.with_sizes(sizes)
        if self._deleted_uid not in (None, uid):
            raise Refused(
                f"{live.target} was created again by something else, with a smaller template. Its claims have grown. "
                "Put the new size wherever the set comes from, or pause that, and run the same command again."
            )
        if not live.is_observed:
            return None
        if await rehearse(self.client, live, manifest) is Method.IN_PLACE:
            patch = template_patch(manifest) | {"metadata": {"resourceVersion": version}}
            edited = await self.client.patch(WHOLE_SETS, self.name, self.namespace, patch, PatchType.MERGE)
            return None if saved else Definition(edited)
        await records.store(
            self.client, self.namespace, records.saved_copy_body(manifest, await self._note(live), saved)
        )
        self._deleted_uid = uid
        try:
            await self.client.delete(
                WHOLE_SETS, self.name, self.namespace, uid=uid, version=version, propagation=Propagation.ORPHAN
            )
        except ApiError as error:
            if not error.may_have_applied:
                self._deleted_uid = None
            raise
        self.dialogue.note(f"{live.target}: saved, and deleted around its pods")
        return None

    async def _list(self, resource: Resource[FullObject]) -> list[FullObject]:
        return (await self.client.list(resource, self.namespace)).items

    async def _note(self, live: Definition) -> Before:
        uid = live.metadata.uid
        pods = [pod.metadata for pod in await self._list(_PODS) if _is_owned(pod, uid)]
        claims = [claim.metadata for claim in await self._list(_CLAIMS)]
        return Before(
            uid=uid,
            revision=live.status.get("updateRevision", ""),
            pods={pod.name: pod.uid for pod in pods},
            claims={claim.name: claim.uid for claim in claims if live.parsed.place_of(claim.name, claim.labels)},
            managed_fields=live.fields["metadata"].get("managedFields", []),
        )

    async def _create(self, saved: SavedCopy) -> None:
        # The garbage collector orphans only the dependents that it knows of, and would later collect the others.
        release = {"ownerReferences": [{"$patch": "delete", "uid": saved.before.uid}]}
        for resource in (_CLAIMS, _PODS):
            for held in (each.metadata for each in await self._list(resource) if _is_owned(each, saved.before.uid)):
                await self.client.patch(resource, held.name, self.namespace, {"metadata": release | {"uid": held.uid}})
        _refuse_if_outdated(saved, await self._list(_PODS))
        try:
            await self.client.create(WHOLE_SETS, saved.manifest.fields, self.namespace)
        except ApiError as error:
            if error.is_conflict or error.is_transient:
                raise
            name = saved.record.metadata.name
            show = shlex.join(["kubectl", *self.command_flags, "get", "configmap", name, "-n", self.namespace])
            raise Refused(
                f"sts/{self.name} is absent, with its pods still running, and was refused: {error}. Remove that "
                f"obstacle and run the same command again. This shows the saved copy:\n  {show} -o yaml"
            ) from error
        self.dialogue.note(f"sts/{self.name}: created again")

    async def _conclude(self, live: Definition, saved: SavedCopy) -> None:
        before = saved.before
        pods = [pod for pod in await self._list(_PODS) if not pod.metadata.deletion_timestamp]
        kept = [pod for pod in pods if before.pods.get(pod.metadata.name) == pod.metadata.uid]
        if not live.is_observed or any(_awaits_adoption(pod, live) for pod in kept):
            return
        await self._restore_field_owners(live, before)
        claims = {claim.metadata.uid for claim in await self._list(_CLAIMS) if not claim.metadata.deletion_timestamp}
        differences = [
            *(f"pod {name} was replaced" for name in sorted(before.pods.keys() - {pod.metadata.name for pod in kept})),
            *(f"pod {pod.metadata.name} left the set" for pod in kept if not _is_owned(pod, live.metadata.uid)),
            *(f"pvc/{name} was deleted" for name, uid in before.claims.items() if uid not in claims),
            *(["its revision changed"] if live.status.get("updateRevision") != before.revision else []),
        ]
        await records.remove(self.client, saved.record)
        if differences:
            self.dialogue.note(f"warning: {live.target}: since it was saved, {', '.join(differences)}")
        else:
            self.dialogue.note(f"{live.target}: has the same pods, claims and revision")

    async def _restore_field_owners(self, live: Definition, before: Before) -> None:
        """Its creator owns every field, with which the next server-side apply of the manifest would conflict."""
        managers = {
            each["manager"] for each in live.fields["metadata"].get("managedFields", []) if "subresource" not in each
        }
        if managers == {_OUR_MANAGER} and before.managed_fields:
            metadata = {"resourceVersion": live.metadata.resource_version, "managedFields": before.managed_fields}
            await self.client.patch(WHOLE_SETS, self.name, self.namespace, {"metadata": metadata}, PatchType.MERGE)
