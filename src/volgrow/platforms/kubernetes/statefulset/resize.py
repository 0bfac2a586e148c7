"""`resize sts/NAME`: check everything, grow one claim, then the rest, and at last the template."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial

from volgrow.core.sizes import SizeRequest, format_size
from volgrow.core.targets import Scope
from volgrow.core.view import VolumeView
from volgrow.diagnosis.diagnose import diagnose
from volgrow.platforms.kubernetes.facts import as_pvc
from volgrow.platforms.kubernetes.pvc.objects import PVCS, DetailedPvc
from volgrow.platforms.kubernetes.pvc.platform import PvcPlatform, open_platform
from volgrow.platforms.kubernetes.pvc.quotas import check_quotas, read_quotas
from volgrow.platforms.kubernetes.statefulset import owners, planning
from volgrow.platforms.kubernetes.statefulset.members import find_for_resize, members_of, set_view
from volgrow.platforms.kubernetes.statefulset.records import Found, Pin, saved_copy_name
from volgrow.platforms.kubernetes.statefulset.recreation import Recreation, refuse_if_deleting
from volgrow.platforms.kubernetes.statefulset.rehearsal import Method, rehearse
from volgrow.workflow.changes import Action, Change, Plan
from volgrow.workflow.checks import VOLUMES_AT_ONCE, confirm_large
from volgrow.workflow.following import carry_out_all, without_raising
from volgrow.workflow.growing import ResizeOptions, resize_volume
from volgrow.workflow.platform import Dialogue


def _without_drift(claim: VolumeView) -> VolumeView:
    """Each claim differs from the template for a while. Only the set's own line should say so."""
    return replace(as_pvc(claim), cluster=replace(as_pvc(claim).cluster, template_bytes=None))


class _Members(PvcPlatform):
    async def views_of(self, claims: Sequence[DetailedPvc]) -> list[VolumeView]:
        return list(map(_without_drift, await super().views_of(claims)))

    async def request(self, view: VolumeView, size_bytes: int) -> VolumeView:
        return _without_drift(await super().request(view, size_bytes))

    async def follow(self, view: VolumeView) -> AsyncGenerator[VolumeView]:
        async with aclosing(super().follow(view)) as views:
            async for each in views:
                yield _without_drift(each)


@dataclass(frozen=True, slots=True)
class _SetPlan:
    size_bytes: int
    claims: list[Plan]
    template: Plan
    method: Method | None  # None if the set itself needs no change, or is to be left alone


@dataclass(frozen=True, slots=True)
class _Resize:
    platform: PvcPlatform
    template: str
    options: ResizeOptions
    dialogue: Dialogue

    async def read_members(self, found: Found) -> list[VolumeView]:
        definition = found.definition
        claims = (await self.platform.client.list(PVCS, definition.metadata.namespace)).items
        return await self.platform.views_of(members_of(definition, self.template, claims))

    async def plan(self, found: Found, pin: Pin) -> _SetPlan:
        definition = found.definition
        # In this order, a second run's progress cannot be counted twice, against the quota or as a base to add to.
        quotas = await read_quotas(self.platform.client, definition.metadata.namespace, self.dialogue.note)
        members = await self.read_members(found)
        pinned_bytes = await pin.read() if pin.request.is_relative else None

        whole_set = set_view(self.platform, found, self.template, members)
        size_bytes = planning.resolve(pin.request, whole_set, members, pinned_bytes)
        if size_bytes == pinned_bytes:
            self.dialogue.note(f"{definition.target}: carrying on with the same request, for {format_size(size_bytes)}")
        sizes, method = found.wanted({self.template: size_bytes}), None
        if not self.options.claims_only and not definition.covers(sizes):
            owners.refuse_if_operated(definition)
            method = Method.RECREATE  # a dry run can rehearse nothing on a set that is absent
            if not found.is_between_sets:
                method = await rehearse(self.platform.client, definition, definition.with_sizes(sizes))
        claims = await planning.plan_members(self.platform, members, size_bytes)
        check_quotas(quotas, claims, whole_set)
        template = Plan(whole_set, Action.GROWN, sizes[self.template]) if method else Plan(whole_set, Action.UNCHANGED)
        return _SetPlan(size_bytes, claims, template, method)

    def steps(self, plan: _SetPlan) -> list[str]:
        size = format_size(plan.size_bytes)
        steps = [
            f"grow {each.view.target} from {format_size(each.view.capacity_bytes or 0)} to {size}"
            for each in planning.in_trial_order(plan.claims)
        ]
        if len(steps) > 1 and self.options.wait:
            steps[0] += ", and stop if that fails"
        if plan.method is Method.IN_PLACE:
            steps.append(f"set the template {self.template} to {size}")
        elif plan.method:
            steps.append(f"save the set, delete it around its pods, and create it with {self.template} at {size}")
        if plan.method is Method.RECREATE_UNCOMPARED:
            steps.append("(whether admission would alter the pod template, and so restart the pods, could not be seen)")
        return [f"  {step}" for step in steps]

    async def grow_claims(self, plans: Sequence[Plan]) -> tuple[list[Change], bool]:
        """The changes made, and whether every claim is done. No batch starts after a failure."""
        waiting, changes = planning.in_trial_order(plans), []
        batch_size = 1 if self.options.wait else VOLUMES_AT_ONCE
        while waiting:
            batch, waiting, batch_size = waiting[:batch_size], waiting[batch_size:], VOLUMES_AT_ONCE
            changes += await carry_out_all([(plan, partial(self._grow_claim, plan)) for plan in batch])
            if any(map(_has_failed, changes)) or (self.options.wait and not all(map(_is_done, changes))):
                break
        return changes, all(map(_is_done, changes)) and not waiting

    async def _grow_claim(self, plan: Plan) -> Change:
        return await without_raising(plan, partial(resize_volume, self.platform, plan, self.options, self.dialogue))

    async def grow_latecomers(self, found: Found, plan: _SetPlan) -> list[Change]:
        """A replica that was added meanwhile got its claim from the old template."""
        planned = {each.view.name for each in plan.claims}
        late = [view for view in await self.read_members(found) if view.name not in planned and view.capacity_bytes]
        changes, _ = await self.grow_claims(await planning.plan_members(self.platform, late, plan.size_bytes))
        return changes

    async def outcome(self, found: Found, plan: _SetPlan, made: Sequence[Change], action: Action) -> list[Change]:
        """Every claim, and then the set."""
        members = await self.read_members(found)
        by_name = {change.report.view.name: change for change in made}
        changes = [by_name.get(view.name) or Change(diagnose(view), Action.UNCHANGED) for view in members]
        is_stopped = not all(map(_is_done, made))  # then the advice to bring all to one size would mislead
        whole_set = set_view(self.platform, found, self.template, [] if is_stopped else members)
        return [*changes, Change(diagnose(whole_set), action, plan.template)]


def _has_failed(change: Change) -> bool:
    return change.action is Action.FAILED


def _is_done(change: Change) -> bool:
    return not _has_failed(change) and planning.is_done(change.report)


async def _restore(found: Found, recreation: Recreation, options: ResizeOptions, dialogue: Dialogue) -> Found:
    """Before anything else, since nothing replaces a failed pod while the set is absent."""
    definition = found.definition
    copy = f"the ConfigMap {saved_copy_name(definition.metadata.name)}"
    message = f"{definition.target}: an earlier run deleted it, so it will be created again from {copy}."
    if options.dry_run:
        dialogue.note(message)
        return found
    dialogue.confirm(message, "--yes")
    return Found(await recreation.run({}), None)


async def resize_statefulset(
    name: str, size: SizeRequest, scope: Scope, options: ResizeOptions, dialogue: Dialogue
) -> list[Change]:
    async with open_platform(scope, options.platform) as platform:
        client, namespace = platform.client, scope.namespace or platform.client.config.namespace
        found = await find_for_resize(platform, name, namespace)
        refuse_if_deleting(found)
        template = found.definition.choose_template(options.template)
        resize = _Resize(_Members(client, scope, options.platform), template, options, dialogue)
        recreation = Recreation(client, name, namespace, dialogue, options.timeout_seconds, platform.command_flags)
        was_interrupted = found.saved is not None
        if found.is_between_sets:
            found = await _restore(found, recreation, options, dialogue)

        pin = Pin(client, found.definition, template, size)
        plan = await resize.plan(found, pin)
        steps = resize.steps(plan)
        heading = f"sts/{name} in {namespace}: these steps follow, and growth cannot be undone:"
        advice = owners.advice_after(found.definition, template, plan.size_bytes)
        if plan.method and (warning := owners.advice_before(found.definition)):
            dialogue.note(warning)
        if options.dry_run:
            for line in filter(None, [heading, *steps, plan.method and advice] if steps else []):
                dialogue.note(line)
            return [Change(diagnose(each.view), each.dry_run_action, each) for each in (*plan.claims, plan.template)]

        growing = planning.in_trial_order(plan.claims)
        confirm_large(growing[:1] or [plan.template], dialogue)
        if plan.method or len(steps) > 1:
            dialogue.confirm("\n".join([heading, *steps]), "--yes")
        if size.is_relative and steps:
            await pin.write(plan.size_bytes)
        made, all_done = await resize.grow_claims(plan.claims)
        action = Action.UNCHANGED
        if not all_done:
            dialogue.note(f"sts/{name}: left as it is until every claim has grown; resize sts/{name} again to carry on")
            return await resize.outcome(found, plan, made, action)
        if not options.claims_only and (plan.method or was_interrupted):
            found = Found(await recreation.run({template: plan.size_bytes}), None)
            action = Action.GROWN
            made += await resize.grow_latecomers(found, plan)
            if advice:
                dialogue.note(advice)
        changes = await resize.outcome(found, plan, made, action)
        await pin.clear()
        return changes
