"""Making a change and staying with it until the space is usable, or until waiting is pointless."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace

from volgrow.core.errors import Unfinished, VolgrowError
from volgrow.core.sizes import format_exact, format_size
from volgrow.core.view import VolumeView
from volgrow.diagnosis.causes.controller import BACKEND_TIMEOUT
from volgrow.diagnosis.diagnose import admitting_unmeasured, diagnose
from volgrow.diagnosis.report import Report, State
from volgrow.diagnosis.situation import filesystem_falls_short
from volgrow.workflow.changes import Action, Change, Plan
from volgrow.workflow.checks import VOLUMES_AT_ONCE
from volgrow.workflow.platform import Dialogue, Platform, PlatformOptions


@dataclass(frozen=True, slots=True, kw_only=True)
class ChangeOptions:
    dry_run: bool = False
    wait: bool = True
    timeout_seconds: float | None = 300
    platform: PlatformOptions = field(default_factory=PlatformOptions)


def _progress(report: Report) -> str:
    view = report.view
    layers = {"requested": view.requested_bytes, "disk": view.volume_bytes, "usable": view.capacity_bytes}
    sizes = ", ".join(f"{name} {format_size(size)}" for name, size in layers.items() if size)
    return f"{view.target}: {sizes}: {report.findings[0].summary if report.cause else report.state}"


async def _follow(platform: Platform, reports: list[Report], dialogue: Dialogue) -> None:
    """Keeps the latest report in `reports`, where it survives a timeout."""
    dialogue.note(_progress(reports[0]))
    async with aclosing(platform.follow(reports[0].view)) as views:
        async for view in views:
            shown, reports[0] = _progress(reports[0]), diagnose(view)
            if reports[0].settled:
                return
            if _progress(reports[0]) != shown:
                dialogue.note(_progress(reports[0]))


def _action(plan: Plan, report: Report) -> Action:
    if plan.action in (Action.CREATED, Action.REGISTERED) and report.view.capacity_bytes:
        return plan.action
    if plan.action is Action.WITHDRAWN:  # which comes too late once the disk has grown
        before, after = plan.view, report.view
        if (after.capacity_bytes or 0) > (before.capacity_bytes or 0):
            return Action.GROWN
        if after.allocated_bytes != before.allocated_bytes:
            return Action.WITHDRAWN
    if report.state is State.READY or plan.action in (Action.UNCHANGED, Action.UPDATED):
        return plan.action
    return Action.FAILED if report.state is State.FAILED else Action.REQUESTED


async def carry_out(
    platform: Platform,
    plan: Plan,
    request: Callable[[], Awaitable[VolumeView]],
    options: ChangeOptions,
    dialogue: Dialogue,
) -> Change:
    if options.dry_run:
        return Change(diagnose(plan.view), plan.dry_run_action, plan)
    target = plan.view.target
    reports: list[Report] = []
    timed_out = False
    try:
        async with asyncio.timeout(options.timeout_seconds):
            reports.append(diagnose(await request()))
            if options.wait and not reports[0].settled:
                await _follow(platform, reports, dialogue)
    except TimeoutError:
        timed_out = True
        dialogue.note(f"{target}: not finished after {options.timeout_seconds:g} s; run the command again to go on")
    except VolgrowError:
        # A platform that is stopped before it has asked anything says so with an error. After Ctrl-C that is exit 130.
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError from None
        raise
    except asyncio.CancelledError:
        if plan.size_bytes and plan.action is not Action.UNCHANGED:
            sent = "was already asked for" if reports else "may already have been asked for"
            fate = "failed" if reports and reports[0].view.request_dropped else "stands"
            dialogue.interrupted(f"{target}: {format_size(plan.size_bytes)} {sent}, and that request {fate}")
        raise
    view = reports[0].view if reports else await _look_again(platform, plan.view)
    view = _admitting_small_step(plan.view, admitting_unmeasured(view)) if plan.action is Action.GROWN else view
    report = diagnose(replace(view, being_worked_on=False) if view.being_worked_on else view)
    if error := _shortfall(plan, report):
        return Change(report, Action.FAILED, plan, error)
    return Change(report, _action(plan, report), plan, timed_out=timed_out)


def _admitting_small_step(before: VolumeView, view: VolumeView) -> VolumeView:
    """Metadata hides several percent of any disk, so only a sample from before can show that such a step arrived."""
    old_bytes, new_bytes, usage = before.capacity_bytes or 0, view.capacity_bytes or 0, view.usage
    if usage is None or not 0 < old_bytes < new_bytes or usage.filesystem_bytes > old_bytes or not view.is_settled:
        return view
    has_gained = before.usage is not None and usage.filesystem_bytes > before.usage.filesystem_bytes
    if has_gained or filesystem_falls_short(usage.filesystem_bytes, new_bytes):  # which the diagnosis reports
        return view
    sizes = f"{format_size(new_bytes - old_bytes)}; it has {format_size(usage.filesystem_bytes)}"
    doubt = f"that the filesystem has grown, which is unmeasured: df shows no sign of the added {sizes}"
    return replace(view, unseen=(*view.unseen, doubt))


def _shortfall(plan: Plan, report: Report) -> str | None:
    """A volume is also ready when its request has been lowered or erased meanwhile."""
    capacity, asked = report.view.capacity_bytes, plan.size_bytes
    if plan.action is not Action.GROWN or report.state is not State.READY or not capacity or capacity >= (asked or 0):
        return None
    sizes = f"{format_exact(asked or 0)} was asked for, and it has {format_exact(capacity)}"
    return f"{report.view.target}: {sizes}; something changed the request meanwhile"


async def _look_again(platform: Platform, before: VolumeView) -> VolumeView:
    """After a timeout within the request itself, which may or may not have been recorded."""
    found = []
    with suppress(VolgrowError):  # it may not exist yet
        found = [view for view in await platform.views(before.name) if view.full_name == before.full_name]
    if not found or _shows_no_request(found[0], before):
        raise Unfinished(f"{before.target}: no answer to the request yet, so it may still take effect")
    return found[0]


def _shows_no_request(view: VolumeView, before: VolumeView) -> bool:
    report = diagnose(view)
    is_old_failure = report.state is State.FAILED and report.cause == diagnose(before).cause
    return view.requested_bytes == before.requested_bytes and (report.state is State.READY or is_old_failure)


async def without_raising(plan: Plan, run: Callable[[], Awaitable[Change]]) -> Change:
    """A predictable error becomes part of the change."""
    try:
        return await run()
    except Unfinished as error:
        return Change(Report(plan.view, State.WAITING, BACKEND_TIMEOUT.id, ()), Action.REQUESTED, plan, str(error))
    except VolgrowError as error:
        return Change(Report(plan.view, State.FAILED, error.cause, ()), Action.FAILED, plan, str(error))


async def carry_out_all(work: Sequence[tuple[Plan, Callable[[], Awaitable[Change]]]]) -> list[Change]:
    """Work on volumes concurrently. Where there are several, one that is refused stops no other."""
    room = asyncio.Semaphore(VOLUMES_AT_ONCE)

    async def one(plan: Plan, run: Callable[[], Awaitable[Change]]) -> Change:
        async with room:
            return await without_raising(plan, run)

    if len(work) == 1:
        return [await work[0][1]()]
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(one(plan, run), name=plan.view.target) for plan, run in work]
    return [task.result() for task in tasks]
