"""One resize of a mount: check, rescan, plan, ask, and take the steps."""

import asyncio
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from volgrow.core.errors import Refused
from volgrow.core.sizes import SizeRequest, format_size
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.refusals import refusal
from volgrow.diagnosis.report import Report, State
from volgrow.linux.tools import find_tool
from volgrow.platforms.disks.devices import cause_of
from volgrow.platforms.disks.keys import checked_keys
from volgrow.platforms.disks.looking import look
from volgrow.platforms.disks.mounts import DiskMount
from volgrow.platforms.disks.planning import plan_growth, preparation, within_group
from volgrow.platforms.disks.running import RUN_FOLDER, machine_lock, run_step, save_table
from volgrow.platforms.disks.stack import LayerStep
from volgrow.platforms.disks.view import DiskView
from volgrow.workflow.changes import Action, Change, ChangeFailed, Plan
from volgrow.workflow.checks import confirm_large
from volgrow.workflow.following import ChangeOptions
from volgrow.workflow.platform import Dialogue


class MountResize:
    def __init__(
        self, mount: DiskMount, state_dir: str | None, options: ChangeOptions, dialogue: Dialogue, *, unattended: bool
    ) -> None:
        """An unattended resize takes only a group's free extents, and so never has a question."""
        self._mount, self._state_dir, self._unattended = mount, state_dir, unattended
        self._options, self._dialogue = options, dialogue
        self._view: DiskView | None = None
        self._plan: Plan | None = None
        self._is_rescanned = False

    async def run(self, size: SizeRequest) -> Change:
        """Raises `ChangeFailed`."""
        try:
            if os.geteuid() != 0:
                raise Refused("growing a disk needs root", cause="root-needed")
            if self._options.dry_run:
                return await self._rehearse(size)
            async with machine_lock(self._dialogue.note) as lock_fd:
                return await self._grow(size, lock_fd)
        except Refused as error:
            view = self._view or await self._look()
            cause = cause_of(error)
            message = str(refusal(cause, view, str(error))) if cause else f"{view.target}: {error}"
            change = Change(Report(view, State.FAILED, cause, ()), Action.FAILED, self._plan, message)
            raise ChangeFailed(change) from error

    async def _look(self) -> DiskView:
        view = await asyncio.to_thread(
            look, self._mount, self._state_dir, thorough=True, is_rescanned=self._is_rescanned
        )
        self._view = (
            replace(view, stack=replace(view.stack, below=within_group(view.stack))) if self._unattended else view
        )
        return self._view

    async def _first_look(self) -> tuple[DiskView, tuple[LayerStep, ...]]:
        view = await self._look()
        if view.owner:
            raise Refused(view.owner.description, cause="managed-elsewhere")
        if self._mount.read_only:
            raise Refused("it is mounted read-only", cause="read-only-mount")
        steps = preparation(view.stack)
        _require_tools(steps)
        return view, steps

    def _make_plan(self, view: DiskView, size: SizeRequest) -> tuple[Plan, tuple[LayerStep, ...]]:
        planned = plan_growth(view.stack, None if size.is_max else self._target_bytes(view, size))
        _require_tools(planned.steps)
        action = Action.UPDATED if planned.steps else Action.UNCHANGED
        self._plan = Plan(
            view, Action.GROWN if planned.size_bytes > view.stack.size_bytes else action, planned.size_bytes
        )
        for warning in filter(None, (step.warning for step in planned.steps)):
            self._dialogue.note(warning)
        return self._plan, planned.steps

    async def _rehearse(self, size: SizeRequest) -> Change:
        view, first = await self._first_look()
        plan, steps = self._make_plan(view, size)
        self._plan = replace(plan, commands=tuple(step.command_line for step in (*first, *steps)))
        checked_keys(steps, self._options.platform.key_file, self._dialogue.ask_secret)
        return Change(diagnose(view), plan.dry_run_action, self._plan)

    async def _grow(self, size: SizeRequest, lock_fd: int) -> Change:
        view, first = await self._first_look()
        for step in first:
            await run_step(step, {}, lock_fd)
        if first:
            self._is_rescanned = True
            view = await self._look()
        plan, steps = self._make_plan(view, size)
        if steps:
            keys = checked_keys(steps, self._options.platform.key_file, self._dialogue.ask_secret)
            if not (size.is_max or self._unattended):
                confirm_large([plan], self._dialogue)
            self._confirm_tables(steps)
            if size.is_relative:
                with suppress(OSError):
                    self._memo.write_text(json.dumps([repr(size), view.name, view.stack.size_bytes, plan.size_bytes]))
            view = await self._take(steps, keys, lock_fd)
        self._memo.unlink(missing_ok=True)
        return Change(diagnose(view), plan.action, plan)

    def _confirm_tables(self, steps: Sequence[LayerStep]) -> None:
        if disks := list(dict.fromkeys(step.table_of for step in steps if step.table_of)):
            self._dialogue.note("\n".join(["The plan:", *(f"  {step.command_line}" for step in steps)]))
            for disk in disks:
                self._dialogue.note(save_table(disk, steps))
            self._dialogue.confirm(f"This rewrites the partition table of {' and '.join(disks)}.", "--yes")

    async def _take(self, steps: Sequence[LayerStep], keys: dict[str, bytes], lock_fd: int) -> DiskView:
        self._view = None  # so that a failure is reported with the sizes that it left
        for reminder in filter(None, (step.reminder for step in steps)):
            reminder.touch()
        for step in steps:
            try:
                await run_step(step, keys, lock_fd)
            except asyncio.CancelledError:
                self._dialogue.interrupted(f"{self._mount.point}: stopped after the step `{step.summary}`")
                raise
            self._dialogue.note(f"Done: {step.summary}")
        return await self._look()

    @property
    def _memo(self) -> Path:
        return RUN_FOLDER / f"target-of-{self._mount.device_number}"

    def _target_bytes(self, view: DiskView, size: SizeRequest) -> int:
        """A tool can finish after its command was killed. The repeat of a `+SIZE` must not then add it twice."""
        present = view.stack.size_bytes
        with suppress(OSError, ValueError):
            request, point, before, target = json.loads(self._memo.read_text())
            if (request, point) == (repr(size), view.name) and before < present <= target:
                self._dialogue.note(f"{point}: finishing the interrupted growth to {format_size(target)}")
                return int(target)
        return size.resolve(present)


def _require_tools(steps: Sequence[LayerStep]) -> None:
    for step in steps:
        find_tool(step.command[0])
