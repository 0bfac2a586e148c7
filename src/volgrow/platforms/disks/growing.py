"""One resize of a mount: check, rescan, plan, ask, and take the steps."""

import asyncio
import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from volgrow.core.errors import Refused
from volgrow.core.sizes import SizeRequest, format_size
from volgrow.core.view import VolumeView
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.refusals import refusal
from volgrow.diagnosis.report import Report, State
from volgrow.platforms.disks.devices import cause_of
from volgrow.platforms.disks.keys import checked_keys
from volgrow.platforms.disks.layers.blank import with_named_disk
from volgrow.platforms.disks.layers.filesystem import Btrfs, MountedFilesystem
from volgrow.platforms.disks.looking import look_at_path
from volgrow.platforms.disks.memo import TargetMemo
from volgrow.platforms.disks.mounts import is_point_of, mount_holding
from volgrow.platforms.disks.planning import moving_swap, on_same_disks, plan_growth, preparation, within_group
from volgrow.platforms.disks.running import machine_lock, require_tools, run_steps, save_table
from volgrow.platforms.disks.stack import LayerStep
from volgrow.platforms.disks.view import DiskView
from volgrow.workflow.changes import Action, Change, ChangeFailed, Plan
from volgrow.workflow.checks import confirm_large
from volgrow.workflow.following import ChangeOptions
from volgrow.workflow.platform import Dialogue


class MountResize:
    def __init__(
        self, path: str, state_dir: str | None, options: ChangeOptions, dialogue: Dialogue, *, unattended: bool
    ) -> None:
        """An unattended resize takes only a group's free extents, and so never has a question."""
        self._path, self._state_dir, self._unattended = path, state_dir, unattended
        self._options, self._dialogue = options, dialogue
        self._mount = mount_holding(path)
        self._memo = TargetMemo(self._mount.point, state_dir)
        self._view: DiskView | None = None
        self._plan: Plan | None = None
        self._is_rescanned = False

    async def run(self, size: SizeRequest) -> Change:
        """Raises `ChangeFailed`."""
        try:
            if os.geteuid() != 0:
                raise Refused("growing a disk needs root", cause="root-needed")
            async with machine_lock(self._dialogue.note) as lock_fd:
                return await (self._dry_run(size) if self._options.dry_run else self._grow(size, lock_fd))
        except Refused as error:
            view = self._view or await self._look()
            cause = cause_of(error)
            message = str(refusal(cause, view, str(error))) if cause else f"{view.target}: {error}"
            change = Change(Report(view, State.FAILED, cause, ()), Action.FAILED, self._plan, message)
            raise ChangeFailed(change) from error

    async def _look(self) -> DiskView:
        self._view = await asyncio.to_thread(
            look_at_path, self._path, self._state_dir, thorough=True, is_rescanned=self._is_rescanned
        )
        return self._view

    async def _first_look(self) -> tuple[DiskView, tuple[LayerStep, ...]]:
        view = await self._look()
        if view.unmounted:
            raise Refused(f"{view.unmounted} is in /etc/fstab, and is not mounted", cause="not-mounted")
        if view.mount != self._mount or (self._unattended and not is_point_of(self._path, view.mount)):
            raise Refused(f"what was mounted at {self._path} is no longer there")
        if view.owner:
            raise Refused(view.owner.description, cause="managed-elsewhere")
        if view.stack.is_read_only:
            raise Refused("it is mounted read-only", cause="read-only-mount")
        if barrier := view.stack.barrier():
            raise barrier.refusal()
        if Path(self._path).resolve() != Path(view.stack.name):
            self._dialogue.note(f"{self._path} is in the filesystem at {view.stack.name}")
        steps = preparation(view.stack)
        require_tools(steps)
        return view, steps

    def _allowed(self, stack: MountedFilesystem) -> MountedFilesystem:
        if self._unattended:
            return within_group(stack)
        options = self._options.platform
        for path in options.new_disks:
            stack = with_named_disk(stack, path)
        stack = moving_swap(stack) if options.move_swap else stack
        return on_same_disks(stack) if options.same_disks else stack

    def _make_plan(self, view: DiskView, size: SizeRequest) -> tuple[Plan, tuple[LayerStep, ...]]:
        planned = plan_growth(self._allowed(view.stack), None if size.is_max else self._target_bytes(view, size))
        require_tools(planned.steps)
        action = Action.UPDATED if planned.steps else Action.UNCHANGED
        self._plan = Plan(
            view, Action.GROWN if planned.size_bytes > view.stack.size_bytes else action, planned.size_bytes
        )
        for warning in filter(None, (step.warning for step in planned.steps)):
            self._dialogue.note(warning)
        return self._plan, planned.steps

    async def _dry_run(self, size: SizeRequest) -> Change:
        view, first = await self._first_look()
        plan, steps = self._make_plan(view, size)
        self._plan = replace(plan, commands=tuple(step.command_line for step in (*first, *steps)))
        checked_keys(steps, self._options.platform.key_file, self._dialogue.ask_secret)
        return Change(diagnose(view), plan.dry_run_action, self._plan)

    async def _grow(self, size: SizeRequest, lock_fd: int) -> Change:
        view, first = await self._first_look()
        if first:
            await run_steps(first, {}, lock_fd, lambda _: None)
            self._is_rescanned = True
            view = await self._look()
        plan, steps = self._make_plan(view, size)
        if steps:
            keys = checked_keys(steps, self._options.platform.key_file, self._dialogue.ask_secret)
            if not (size.is_max or self._unattended):
                confirm_large([plan], self._dialogue)
            self._confirm(view, steps)
            if size.is_relative:
                self._memo.write(size, view.stack.size_bytes, plan.size_bytes or 0)
            view = await self._take(steps, keys, lock_fd)
            _require_gain(plan.view, view)
        self._memo.remove()
        return Change(diagnose(view), plan.action, plan)

    def _confirm(self, view: DiskView, steps: Sequence[LayerStep]) -> None:
        questions = [step.question for step in steps if step.question]
        if not is_point_of(self._path, view.mount):
            questions.insert(0, f"{self._path} is not a mount point, so this grows {view.name}.")
        if disks := list(dict.fromkeys(step.table_of for step in steps if step.table_of)):
            questions.append(f"This rewrites the partition table of {' and '.join(disks)}.")
        if questions:
            self._dialogue.note("\n".join(["The plan:", *(f"  {step.command_line}" for step in steps)]))
            for disk in disks:
                self._dialogue.note(save_table(disk, steps))
            self._dialogue.confirm("\n".join(questions), "--yes")

    async def _take(self, steps: Sequence[LayerStep], keys: dict[str, bytes], lock_fd: int) -> DiskView:
        self._view = None  # so that a failure is reported with the sizes that it left
        try:
            await run_steps(steps, keys, lock_fd, lambda step: self._dialogue.note(f"Done: {step.summary}"))
        except asyncio.CancelledError:
            self._dialogue.interrupted(f"{self._mount.point}: stopped after the last step that is shown as done")
            raise
        return await self._look()

    def _target_bytes(self, view: DiskView, size: SizeRequest) -> int:
        if target := self._memo.target_bytes(size, view.stack.size_bytes):
            self._dialogue.note(f"{view.name}: finishing the interrupted growth to {format_size(target)}")
        return target or size.resolve(view.stack.size_bytes)


def _require_gain(before: VolumeView, after: DiskView) -> None:
    """Whether btrfs can pair up its devices' new space also depends on where its data already lies."""
    stack = after.stack
    if isinstance(stack, Btrfs) and stack.is_redundant and stack.size_bytes > (before.capacity_bytes or 0):
        old, new = (view.usage.used_bytes + view.usage.available_bytes if view.usage else 0 for view in (before, after))
        if new <= old:
            balance = shlex.join(["btrfs", "balance", "start", "--full-balance", stack.name])
            raise Refused(f"its devices have grown, but no more is available until `{balance}` has spread its data")
