"""The steps of `resize --owner`, for each way in which an operator grows its volumes.

field            raise the field, and follow the PVCs as the operator grows them
field-and-pvcs   raise the field, and grow the PVCs too
pause            grow the PVCs; pause; orphan-delete the StatefulSets; raise the field and resume in one patch
pvcs             grow the PVCs

An operator that needs the pause deletes, with its pods, any StatefulSet whose template differs from the field. In this
order the two never differ, so wherever a run is killed, anyone may lift the pause.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import msgspec

from volgrow.core.errors import Refused
from volgrow.core.size_changes import format_change
from volgrow.core.sizes import format_request, format_size
from volgrow.core.view import VolumeView
from volgrow.diagnosis.operator_facts import Setting
from volgrow.diagnosis.operator_fields import value_at
from volgrow.kube.client import ApiClient, Propagation
from volgrow.platforms.kubernetes.objects.full import PVCS
from volgrow.platforms.kubernetes.procedures.lock import PvcRecord
from volgrow.platforms.kubernetes.pvc.operator_resource import (
    PAUSED_BY_US,
    OperatorResource,
    OperatorResources,
    describe_setting,
)
from volgrow.platforms.kubernetes.pvc.platform import PvcPlatform
from volgrow.platforms.kubernetes.pvc.preflight import find_operator
from volgrow.platforms.kubernetes.pvc.records import require_record
from volgrow.platforms.kubernetes.statefulset.manifest import WHOLE_SETS, Before, SetManifest
from volgrow.platforms.kubernetes.statefulset.recreate import check_adoption, read_dependents, release_dependents
from volgrow.platforms.kubernetes.statefulset.resize import grow_in_turn
from volgrow.platforms.kubernetes.statefulset.size_plan import in_trial_order
from volgrow.workflow.changes import Change, Plan
from volgrow.workflow.following import ChangeOptions, carry_out, carry_out_all
from volgrow.workflow.platform import Dialogue
from volgrow.workflow.procedure import NotYet, Procedure, Step
from volgrow.workflow.procedure_kinds import OWNER


class OwnerDetails(msgspec.Struct, frozen=True):
    """The resource is found again from the PVC, so a record cannot point a run at another."""

    size_bytes: int
    pvcs: tuple[str, ...]
    sets: tuple[str, ...] = ()  # that the operator is to create again


async def sets_of(client: ApiClient, resource: OperatorResource) -> list[SetManifest]:
    owner = resource.metadata
    sets = map(SetManifest, (await client.list(WHOLE_SETS, owner.namespace)).items)
    return [each for each in sets if any(reference.uid == owner.uid for reference in each.metadata.owner_references)]


@dataclass(slots=True)
class PvcSteps:
    platform: PvcPlatform
    plans: Sequence[Plan]
    options: ChangeOptions
    dialogue: Dialogue
    changes: list[Change] = field(default_factory=list)

    def _sentence(self, verb: str) -> str:
        lines = [
            f"{plan.view.target} from {format_change(plan.view.capacity_bytes or 0, plan.size_bytes or 0, 'to')}"
            for plan in in_trial_order(self.plans)
        ]
        return f"{verb} {', '.join(lines)}" if lines else ""

    def growing(self) -> list[Step]:
        return [Step(sentence=self._sentence("grow"), act=self._grow, has_deadline=False)]

    def following(self) -> list[Step]:
        waiting = Step(sentence=self._sentence("wait for the operator to grow"), is_done=self._are_requested)
        return [waiting, Step(act=self._follow, has_deadline=False)]

    async def _grow(self) -> None:
        self.changes, all_done = await grow_in_turn(self.platform, self.plans, self.options, self.dialogue)
        if not all_done:
            raise Refused("not every PVC has grown; the same command carries on")

    async def _view(self, plan: Plan) -> VolumeView:
        return (await self.platform.views_of([await self.platform.get(plan.view.name, plan.view.namespace or "")]))[0]

    async def _are_requested(self) -> bool:
        for plan in in_trial_order(self.plans):
            pvc = await self.platform.get(plan.view.name, plan.view.namespace or "")
            if pvc.requested_bytes < (plan.size_bytes or 0):
                raise NotYet(f"the operator has not asked for {plan.view.target} to grow; if that lasts, see its log")
        return True

    async def _follow(self) -> None:
        async def follow(plan: Plan) -> Change:
            return await carry_out(self.platform, plan, partial(self._view, plan), self.options, self.dialogue)

        self.changes = await carry_out_all([(plan, partial(follow, plan)) for plan in in_trial_order(self.plans)])


@dataclass(slots=True)
class ResourceSteps:
    client: ApiClient
    planned: OperatorResource
    details: OwnerDetails
    dialogue: Dialogue
    switch: Setting | None = None
    _before: dict[str, Before] = field(default_factory=dict)

    @property
    def _raise_sentence(self) -> str:
        sizes = f"from {format_request(self.planned.size_bytes)} to {format_request(self.details.size_bytes)}"
        return f"raise {self.planned.field_title} {sizes}"

    def raising(self) -> list[Step]:
        orders = [self._raise_sentence] if self.planned.size_bytes < self.details.size_bytes else []
        if self.switch:
            orders.append(f"set {describe_setting(self.switch)}, without which it resizes nothing; that stays set")
        lasting = f"{self.planned.field_title} says {format_request(self.details.size_bytes)}"
        return [Step(sentence=", and ".join(orders), is_done=self._is_raised, act=self._raise, lasting=lasting)]

    def pausing(self) -> list[Step]:
        sets = ", ".join(f"sts/{name}" for name in self.details.sets) or "its StatefulSets"
        pause = describe_setting(self.planned.facts.pause or {})
        return [
            Step(
                sentence=f"pause the operator for {self.planned.title}, with {pause}",
                is_done=self._is_paused,
                act=self._pause,
                undo=partial(self._resume, 0),
            ),
            Step(is_done=self._is_pause_seen),
            Step(
                sentence=f"delete {sets} with --cascade=orphan; the pods keep running",
                act=self._delete_sets,
            ),
            Step(
                sentence=f"{self._raise_sentence}, and lift the pause",
                is_done=self._is_resumed,
                act=partial(self._resume, self.details.size_bytes),
                commits=True,
            ),
            Step(sentence=f"wait for the operator to create {sets} again, around the same pods", act=self._check_sets),
        ]

    async def _live(self) -> OperatorResource:
        if (live := await self.planned.read_again(self.client)) is None:
            raise Refused(f"{self.planned.field_title} was removed meanwhile; look at it, and ask again")
        return live

    async def _is_raised(self) -> bool:
        live = await self._live()
        return live.size_bytes >= self.details.size_bytes and (self.switch is None or live.has(self.switch))

    async def _unchanged(self) -> OperatorResource:
        """The plan was checked against one size, and against nothing being in the way."""
        live = await self._live()
        if live.size_bytes not in (self.planned.size_bytes, self.details.size_bytes):
            raise Refused(f"someone set {live.field_title} to {format_request(live.size_bytes)} meanwhile; ask again")
        if live.obstacle:
            raise Refused(live.obstacle)
        return live

    async def _raise(self) -> None:
        live = await self._unchanged()
        await live.write(self.client, self.details.size_bytes, add=[self.switch] if self.switch else [])

    async def _is_paused(self) -> bool:
        live = await self._live()
        return live.has(PAUSED_BY_US) and live.has(live.facts.pause)

    async def _pause(self) -> None:
        live = await self._unchanged()
        await live.write(self.client, add=[live.facts.pause or {}, PAUSED_BY_US])

    async def _is_pause_seen(self) -> bool:
        """This also shows that the operator runs, without which nothing would create the StatefulSets again."""
        if not value_at((await self._live()).body, ["status", "paused"]):
            raise NotYet("waiting for the operator to report status.paused; if that lasts, see whether it runs")
        return True

    async def _delete_sets(self) -> None:
        if not await self._is_paused():
            raise Refused(f"someone lifted the pause of {self.planned.title} meanwhile; ask again")
        await self._clear_way(await self._live(), self.details.size_bytes)

    async def _clear_way(self, live: OperatorResource, size_bytes: int) -> None:
        """Raises `NotYet` until the operator, on resuming, would find no StatefulSet of another size."""
        namespace, wanted = live.metadata.namespace, {max(size_bytes, live.size_bytes)}
        sets = await sets_of(self.client, live)
        in_the_way = [each for each in sets if set(each.sizes.values()) != wanted or each.metadata.deletion_timestamp]
        for each in in_the_way:
            name, uid = each.metadata.name, each.metadata.uid
            if not each.metadata.deletion_timestamp:
                self._before[name] = await read_dependents(self.client, each)
                await self.client.delete(WHOLE_SETS, name, namespace, uid=uid, propagation=Propagation.ORPHAN)
        if in_the_way:
            raise NotYet
        for name in self.details.sets:
            if await self.client.find(WHOLE_SETS, name, namespace) is None:
                await release_dependents(self.client, name, namespace, None)

    async def _is_resumed(self) -> bool:
        live = await self._live()
        return live.size_bytes >= self.details.size_bytes and not live.has(PAUSED_BY_US)

    async def _resume(self, size_bytes: int) -> None:
        live = await self._live()
        is_paused = live.has(PAUSED_BY_US) and live.has(live.facts.pause)
        if size_bytes and not is_paused:
            raise Refused(f"someone lifted the pause of {live.title} meanwhile; ask again")
        if is_paused:
            await self._clear_way(live, size_bytes)
        if live.has(PAUSED_BY_US):
            await live.write(self.client, size_bytes, remove=[live.facts.pause or {}, PAUSED_BY_US])

    async def _check_sets(self) -> None:
        sets = {each.metadata.name: each for each in await sets_of(self.client, await self._live())}
        if missing := [name for name in self.details.sets if name not in sets]:
            raise NotYet(f"the operator has not created sts/{missing[0]} yet")
        for name, before in list(self._before.items()):
            if name in sets:
                self.dialogue.note(await check_adoption(self.client, sets[name], before))
            del self._before[name]


async def procedure_to_abort(platform: PvcPlatform, namespace: str, name: str, dialogue: Dialogue) -> Procedure:
    client, found = platform.client, await require_record(platform.client, namespace, name)
    details, steps = found.details(OWNER.name, OwnerDetails, platform.command_flags), []
    pvc = (await platform.get(name, namespace)).metadata
    operator = await find_operator(client, pvc)
    facts = operator.facts if operator else None
    if facts and (resource := await OperatorResources(client, namespace).of(facts, pvc)):
        of_resource = ResourceSteps(client, resource, details, dialogue)
        steps = of_resource.pausing() if facts.growth == "pause" else of_resource.raising()

    async def is_requested() -> bool:
        pvcs = (await client.list(PVCS, namespace)).items
        return any(each.metadata.name in details.pvcs and each.requested_bytes >= details.size_bytes for each in pvcs)

    steps.insert(0, Step(is_done=is_requested, lasting=f"{format_size(details.size_bytes)} has been requested"))
    return PvcRecord(client, namespace, found.header, details, found).procedure(
        OWNER.title, steps, platform.command_flags
    )
