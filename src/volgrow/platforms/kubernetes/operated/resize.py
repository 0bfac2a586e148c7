"""`resize --owner`: which PVCs a field covers, whether it may be raised, and the plan.

Where the field cannot be raised and a larger PVC does no harm, the PVCs grow alone: a full disk needs the room now.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from volgrow.core.errors import BadInput, Refused, VolgrowError
from volgrow.core.sizes import SizeRequest, format_exact, format_request
from volgrow.core.targets import Target
from volgrow.core.view import VolumeView
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.operator_facts import Operator, Setting
from volgrow.kube.cache import Lister
from volgrow.kube.errors import ApiError
from volgrow.kube.rbac import permissions, require_permissions
from volgrow.platforms.kubernetes.objects.full import PVCS, DetailedPvc
from volgrow.platforms.kubernetes.objects.owners import operator_of, source_of
from volgrow.platforms.kubernetes.operated.steps import OwnerDetails, PvcSteps, ResourceSteps, sets_of
from volgrow.platforms.kubernetes.procedures.lock import PvcRecord
from volgrow.platforms.kubernetes.pvc.operator_resource import PAUSED_BY_US, OperatorResource, OperatorResources
from volgrow.platforms.kubernetes.pvc.platform import PvcPlatform
from volgrow.platforms.kubernetes.pvc.preflight import find_operator, respect_locks, warn_of_drivers
from volgrow.platforms.kubernetes.pvc.records import (
    DamagedRecord,
    RecordHeader,
    StoredRecord,
    find_record,
    read_record,
    read_records,
    volgrow_command,
)
from volgrow.platforms.kubernetes.statefulset.manifest import WHOLE_SETS, SetManifest
from volgrow.platforms.kubernetes.statefulset.members import read_members, recast
from volgrow.platforms.kubernetes.statefulset.preflight import refuse_if_unsteady
from volgrow.platforms.kubernetes.statefulset.resize import MembersPlatform, has_succeeded, read_back
from volgrow.platforms.kubernetes.statefulset.size_plan import plan_members, resolve_size
from volgrow.workflow.changes import Change, Plan
from volgrow.workflow.checks import confirm_large
from volgrow.workflow.growing import ResizeOptions
from volgrow.workflow.platform import Dialogue
from volgrow.workflow.procedure import Overtaken, Procedure, Step
from volgrow.workflow.procedure_kinds import OWNER
from volgrow.workflow.runner import confirm_plan, run_procedure

_SAME_SIZE_BACK = (
    "the old size there would stop every replica at the next update, and under whenDeleted: Delete delete every PVC"
)


async def find_owner_record(platform: PvcPlatform, namespace: str, target: Target) -> StoredRecord | None:
    """It is kept on one PVC, and stands for every PVC of that field, and for their sets even while those are absent."""
    records = {}
    with suppress(ApiError):
        records = await read_records(Lister(platform.client), namespace)
    for config_map in records.values():
        with suppress(DamagedRecord):
            if (record := read_record(config_map)).header.kind == OWNER.name:
                details = record.details(OWNER.name, OwnerDetails)
                is_member = any(each.rpartition("-")[0].endswith(f"-{target.name}") for each in details.pvcs)
                if is_member if target.kind == "sts" else target.name in details.pvcs:
                    return record
    return None


async def operated_members(platform: PvcPlatform, name: str, options: ResizeOptions) -> list[DetailedPvc] | None:
    """The PVCs that `resize sts/NAME` means, if that is a job for the set's operator."""
    client, namespace = platform.client, platform.namespace
    if (fields := await client.find(WHOLE_SETS, name, namespace)) is None:
        record = await find_owner_record(platform, namespace, Target("sts", name))
        return [await platform.get(record.header.claim, namespace)] if record else None
    manifest = SetManifest(fields)
    operator = operator_of(manifest.metadata)
    if not options.owner and not (operator and operator.facts and operator.facts.growth):
        return None
    if not (members := await read_members(client, manifest, manifest.choose_template(options.template))):
        raise Refused(f"{manifest.target} has no PVC yet")
    return members


@dataclass(slots=True)
class _OwnerResize:
    platform: PvcPlatform
    named: Sequence[DetailedPvc]
    operator: Operator
    options: ResizeOptions
    dialogue: Dialogue
    may_be_paused: bool = False  # by an earlier run, whose record must then stay

    @property
    def _namespace(self) -> str:
        return self.named[0].metadata.namespace

    def _command(self, size_bytes: int, flag: str) -> str:
        words = ("resize", f"pvc/{self.named[0].metadata.name}", format_exact(size_bytes), flag)
        return volgrow_command(words, self._namespace, self.platform.command_flags)

    def _leave_field(self, why: str) -> None:
        if self.may_be_paused:
            raise Refused(f"an earlier run may have left the operator paused, and this one cannot carry on: {why}")
        if self.operator.harm:
            raise Refused(f"pvc/{self.named[0].metadata.name} {self.operator.harm}\nNothing was changed: {why}")
        self.dialogue.note(f"warning: only PVCs will grow, and a new replica gets the old size: {why}")

    async def find_resource(self) -> OperatorResource | None:
        facts = self.operator.facts
        assert facts is not None
        if facts.growth == "pvcs":
            self.dialogue.note(f"{self.operator.title} cannot resize through its resource, so only PVCs will grow")
        try:
            resource = await OperatorResources(self.platform.client, self._namespace).of(facts, self.named[0].metadata)
            why = "no field of the operator's resource was found to size this PVC, which may be left to a default."
        except ApiError as error:
            if not error.missing_permission:
                raise
            resource, why = None, f"the operator's resource cannot be read: {error}"
        if resource is None and facts.growth != "pvcs":
            self._leave_field(why)
        return resource

    async def members(self, resource: OperatorResource | None) -> list[VolumeView]:
        """By name. A named PVC that was restored by hand may lack the labels, and is the set's all the same."""
        named = {each.metadata.uid for each in self.named}
        pvcs = (await self.platform.client.list(PVCS, self._namespace)).items
        covered = [each for each in pvcs if each.metadata.uid in named or (resource and resource.covers(each.metadata))]
        return await self.platform.views_of(sorted(covered, key=lambda each: each.metadata.name))

    async def _obstacle(self, resource: OperatorResource, members: Sequence[VolumeView], size_bytes: int) -> str | None:
        size, again = format_request(size_bytes), self._command(size_bytes, "--owner")
        if resource.obstacle:
            return resource.obstacle
        if resource.size_bytes == size_bytes:
            return None
        largest = max(members, key=lambda view: max(view.requested_bytes or 0, view.capacity_bytes or 0))
        floor = max(resource.size_bytes, largest.requested_bytes or 0, largest.capacity_bytes or 0)
        if size_bytes < floor:
            holder = resource.field_title if floor == resource.size_bytes else largest.target
            return (
                f"{holder} has {format_request(floor)}, and the field is never lowered, nor set below a PVC. "
                f"This brings all to that size:\n  {self._command(floor, '--owner')}"
            )
        if resource.limit_bytes and resource.limit_bytes < size_bytes:
            return f"the limit beside {resource.field_title} caps it at {format_request(resource.limit_bytes)}."
        if (deployer := await resource.reverting_deployer(self.platform.client)) is None:
            return None
        source = deployer.source
        lead = (
            f"{source.name} {'cannot be read, and may' if deployer.reverts is None else 'would'} put the old size back."
        )
        commit = f"commit {size} for {resource.field_title}" + (
            f" in {deployer.repository}" * bool(deployer.repository)
        )
        if resource.facts.growth == "pause":
            return (
                f"{lead} Do not commit a new size first. In this order: 1. {source.pause}; 2. run\n  {again}\n"
                f"3. {commit}; 4. only then let it sync again."
            )
        return f"{lead} First {commit}, and let it sync. Then this follows the PVCs:\n  {again}"

    async def _dry_run(self, resource: OperatorResource, size_bytes: int) -> Setting | None:
        """Returns the switch that is needed. A CRD drops a field that it does not have."""
        choices: Sequence[Setting | None] = resource.facts.switches if resource.needs_switch else [None]
        for switch in choices:
            try:
                stored = await resource.write(self.platform.client, size_bytes, add=[switch or {}], dry_run=True)
            except ApiError as error:
                if error.is_conflict and (live := await resource.read_again(self.platform.client)):
                    return await self._dry_run(live, size_bytes)  # its operator wrote the status
                raise
            if stored and stored.size_bytes >= size_bytes and (switch is None or stored.has(switch)):
                return switch
        raise Refused(f"{resource.title} does not keep that change; look for a mutating webhook, or an old CRD")

    async def resource_steps(
        self, resource: OperatorResource, members: Sequence[VolumeView], details: OwnerDetails
    ) -> ResourceSteps | None:
        """None if the resource is to be left alone."""
        client, facts, size_bytes = self.platform.client, resource.facts, details.size_bytes
        is_set = resource.size_bytes >= size_bytes and not resource.has(PAUSED_BY_US) and not details.sets
        if facts.growth == "pvcs" or (facts.growth == "pause" and is_set):
            return None
        self.may_be_paused |= resource.has(PAUSED_BY_US)
        why, switch = await self._obstacle(resource, members, size_bytes), None
        try:
            if not why and (resource.size_bytes < size_bytes or resource.needs_switch):
                switch = await self._dry_run(resource, size_bytes)
        except ApiError as error:
            if not error.missing_permission:
                raise Refused(f"{resource.field_title} cannot be raised: {error}", cause="operator-refuses") from error
            why = f"{resource.title} cannot be changed: {error}"
        if why:
            self._leave_field(why)
            return None
        if facts.growth == "pause":
            await require_permissions(client, self._namespace, permissions("delete", WHOLE_SETS), resource.title)
            sets = await sets_of(client, resource)
            for each in sets if not details.sets else ():
                refuse_if_unsteady(each)
            names = tuple(sorted({*details.sets, *(each.metadata.name for each in sets)}))
            details = OwnerDetails(size_bytes, details.pvcs, names)
        self._warn(resource, size_bytes)
        return ResourceSteps(client, resource, details, self.dialogue, switch)

    def _warn(self, resource: OperatorResource, size_bytes: int) -> None:
        facts = resource.facts
        if facts.restart:
            self.dialogue.note(f"warning: {self.operator.title}: {facts.restart}")
        if resource.size_bytes < size_bytes and (source := source_of(resource.metadata)):
            harm = _SAME_SIZE_BACK if facts.growth == "pause" else "its next update would otherwise fail or undo this"
            self.dialogue.note(
                f"warning: {resource.title} comes from {source.name}. Afterwards set {format_request(size_bytes)} "
                f"there too, which `volgrow drift` helps with: {harm}"
            )

    def steps(self, of_resource: ResourceSteps | None, of_pvcs: PvcSteps) -> list[Step]:
        if of_resource is None:
            return of_pvcs.growing()
        growth = of_resource.planned.facts.growth
        if growth == "pause":
            return [*of_pvcs.growing(), *of_resource.pausing()]
        return [*of_resource.raising(), *(of_pvcs.following() if growth == "field" else of_pvcs.growing())]

    def in_use(self, members: Sequence[VolumeView]) -> list[VolumeView]:
        """An operator may never grow what a scale-down left, so that is not waited for."""
        used = [view for view in members if view.users] or list(members)
        for view in members:
            if view not in used:
                self.dialogue.note(
                    f"{view.target}: the same field covers it, but no pod uses it, so it is not followed"
                )
        return used

    async def run(self, procedure: Procedure, of_pvcs: PvcSteps, size_bytes: int) -> list[Change]:
        try:
            await run_procedure(procedure, self.options, self.dialogue)
        except VolgrowError as error:
            if isinstance(error, Overtaken) or all(map(has_succeeded, of_pvcs.changes)):
                raise
            self.dialogue.note(str(error))
        names = {plan.view.name for plan in of_pvcs.plans}
        pvcs = [
            each
            for each in (await self.platform.client.list(PVCS, self._namespace)).items
            if each.metadata.name in names
        ]
        is_complete = all(map(has_succeeded, of_pvcs.changes))
        views = await self.platform.views_of(pvcs)
        return read_back(views, of_pvcs.plans, of_pvcs.changes, size_bytes if is_complete else None)


def _size(
    size: SizeRequest, resource: OperatorResource | None, members: Sequence[VolumeView], earlier: OwnerDetails | None
) -> int:
    """A relative size does not compound on a rerun, even when the operator has grown only some of the PVCs."""
    is_pending = resource and resource.size_bytes > min(view.capacity_bytes or 0 for view in members)
    pinned = earlier.size_bytes if earlier else resource.size_bytes if resource and is_pending else None
    size_bytes = resolve_size(size, members[0], members, pinned)
    return resource.rounded(size_bytes) if resource else size_bytes


async def _known_operator(platform: PvcPlatform, pvc: DetailedPvc) -> Operator:
    operator, target = await find_operator(platform.client, pvc.metadata), f"pvc/{pvc.metadata.name}"
    if operator is None:
        raise Refused(f"{target} belongs to no operator; leave out --owner")
    if operator.facts is None or operator.facts.growth is None:
        raise Refused(
            f"{target} {operator.description}\nvolgrow does not know how to resize through that operator, so it "
            "leaves its resource alone. --claims-only grows only the PVCs."
        )
    return operator


def _all_but(views: Sequence[VolumeView], name: str) -> list[VolumeView]:
    return [view for view in views if view.name != name]


def _is_idle(procedure: Procedure) -> bool:
    return not any(step.sentence for step in procedure.steps)


def _confirm_size(plans: Sequence[Plan], options: ResizeOptions, dialogue: Dialogue) -> None:
    if not options.dry_run:
        confirm_large([min(plans, key=lambda plan: plan.view.capacity_bytes or 0)], dialogue)


async def resize_owner(
    platform: PvcPlatform, named: Sequence[DetailedPvc], size: SizeRequest, options: ResizeOptions, dialogue: Dialogue
) -> list[Change]:
    """`named` are the PVCs that the target stands for."""
    if not options.wait:
        raise BadInput("--no-wait does not go with a resize through an operator; add --claims-only, or leave it out")
    platform, namespace = recast(platform, MembersPlatform), named[0].metadata.namespace
    work = _OwnerResize(platform, named, await _known_operator(platform, named[0]), options, dialogue)
    found = await find_owner_record(platform, namespace, Target("pvc", named[0].metadata.name))
    work.may_be_paused = bool(found and found.details(OWNER.name, OwnerDetails).sets)
    resource = await work.find_resource()
    members = await work.members(resource)
    found = found or await find_record(platform.client, namespace, members[0].name)
    earlier = found.details(OWNER.name, OwnerDetails, platform.command_flags) if found else None
    size_bytes, anchor = _size(size, resource, members, earlier), found.header.claim if found else members[0].name
    await respect_locks(platform.client, _all_but(members, anchor), dialogue)

    details = OwnerDetails(size_bytes, tuple(view.name for view in members), earlier.sets if earlier else ())
    of_resource = await work.resource_steps(resource, members, details) if resource else None
    if of_resource and of_resource.planned.facts.growth == "field":
        members = work.in_use(members)
    plans = await plan_members(platform, members, size_bytes)
    await platform.check_together(plans, dialogue.note)
    await warn_of_drivers(platform.client, plans, dialogue)
    of_pvcs = PvcSteps(platform, plans, options, dialogue)
    header = RecordHeader(OWNER.name, anchor, ("resize", f"pvc/{anchor}", format_exact(size_bytes), "--owner"))
    record = PvcRecord(platform.client, namespace, header, of_resource.details if of_resource else details, found)
    procedure = record.procedure(OWNER.title, work.steps(of_resource, of_pvcs), platform.command_flags)
    if not found and _is_idle(procedure):
        return [Change(diagnose(plan.view), plan.action, plan) for plan in plans]

    _confirm_size(plans, options, dialogue)
    title = resource.title if resource else work.operator.title
    heading = f"{title} in {namespace}: these steps follow, and growth cannot be undone:"
    if not await confirm_plan(heading, [procedure], options, dialogue):
        return [Change(diagnose(plan.view), plan.dry_run_action, plan) for plan in plans]
    return await work.run(replace(procedure, target=title), of_pvcs, size_bytes)
