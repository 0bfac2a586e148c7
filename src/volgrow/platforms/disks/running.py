"""Carrying out steps: under one lock, with the old table saved, and each size read back before the next."""

import asyncio
import fcntl
import os
import re
import shlex
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from volgrow.core.errors import Refused
from volgrow.linux.files import opened
from volgrow.linux.tools import ToolResult, find_tool, run_tool
from volgrow.platforms.disks.devices import RUN_FOLDER, ask
from volgrow.platforms.disks.layers.table import SFDISK_WRITE
from volgrow.platforms.disks.stack import LayerStep

_LOCK_POLL_SECONDS = 0.2
_READ_BACK_TRIES, _READ_BACK_SECONDS = 10, 0.1
_OLDEST_SFDISK = (2, 36)  # the first with --lock


@asynccontextmanager
async def machine_lock(note: Callable[[str], None]) -> AsyncIterator[int]:
    """One for all disks, since stacks share them. A tool that outlives a killed command keeps it."""
    with ExitStack() as files:
        try:
            RUN_FOLDER.mkdir(exist_ok=True)
            fd = files.enter_context(opened(RUN_FOLDER / "disks.lock", os.O_RDWR | os.O_CREAT))
        except OSError as error:
            raise Refused(f"cannot write to {RUN_FOLDER}: {error.strerror}; mount a tmpfs on /run") from error
        if not _try_lock(fd):
            note("Waiting for another volgrow, or a tool that it started, to finish with the disks.")
            while not _try_lock(fd):
                await asyncio.sleep(_LOCK_POLL_SECONDS)
        yield fd


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def require_tools(steps: Sequence[LayerStep]) -> None:
    """Each tool is there, and would take its step."""
    for step in steps:
        for command in filter(None, (step.wrapper, step.command)):
            find_tool(command[0])
    if any(step.table_of for step in steps):
        version = ask("sfdisk", "--version").stdout.strip()
        if tuple(map(int, re.findall(r"\d+", version)[:2] or _OLDEST_SFDISK)) < _OLDEST_SFDISK:
            raise Refused(f"{version} is too old; install util-linux 2.36 or later", cause="tool-missing")
    for step in steps:
        try:
            if step.probe:
                ask(*step.probe)
        except Refused as error:
            raise Refused(f"the step `{step.summary}` would fail: {error}", cause="step-failed") from error


def save_table(disk: str, steps: Sequence[LayerStep]) -> str:
    """Returns what to tell the user. That holds the table too, since a power cut also empties /run."""
    dump = ask("sfdisk", "--dump", disk).stdout
    path = RUN_FOLDER / f"{Path(disk).name}-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}.sfdisk"
    try:
        path.write_text(dump)
    except OSError as error:
        raise Refused(f"cannot save the partition table of {disk} as {path}: {error.strerror}") from error
    lines = [
        f"The partition table of {disk} is saved as {path}, until the next boot:",
        *(f"  {line}" for line in dump.splitlines() if line),
    ]
    if "label: gpt" in dump:
        # It names no size, so it is harmless at any later time, and on any other disk.
        repairs = [shlex.join([*SFDISK_WRITE, "--relocate", "gpt-bak-std", disk])]
        repairs += dict.fromkeys(step.command_line for step in steps if step.table_of == disk and step.reminder)
        lines += [
            "If the power fails during the write and the disk then shows no partitions, boot a rescue system.",
            "Run this, with the disk's name there:",
            *(f"  {repair}" for repair in repairs),
        ]
    return "\n".join(lines)


async def run_steps(
    steps: Sequence[LayerStep], keys: Mapping[str, bytes], lock_fd: int, done: Callable[[LayerStep], None]
) -> None:
    """In a thread, where Ctrl-C cannot cut a tool short, nor come before what has been turned off is on again."""
    owed = [step for step in steps if step.reminder]
    together = steps.index(owed[-1]) + 1 if owed else 0
    for batch in filter(None, (steps[:together], *([step] for step in steps[together:]))):
        await asyncio.to_thread(_run_batch, batch, keys, os.dup(lock_fd), done)


def _run_batch(
    steps: Sequence[LayerStep], keys: Mapping[str, bytes], lock_fd: int, done: Callable[[LayerStep], None]
) -> None:
    def take(step: LayerStep) -> None:
        _run(step, keys[step.key_of] if step.key_of else f"{step.stdin}\n".encode(), lock_fd)
        if step.reminder:
            step.reminder.unlink(missing_ok=True)

    try:
        for index, step in enumerate(steps):
            for reminder in filter(None, (later.reminder for later in steps[index:])):
                reminder.touch()
            take(step)
            done(step)
    finally:
        for step in steps:
            with suppress(Refused):  # the first failure is the one to report
                if step.reminder and step.reminder.exists():
                    take(step)
        os.close(lock_fd)


def _run(step: LayerStep, stdin: bytes, lock_fd: int) -> None:
    def call() -> ToolResult:
        command = (*step.wrapper, find_tool(step.command[0]), *step.command[1:]) if step.wrapper else step.command
        return run_tool(*command, lock_fd=lock_fd, stdin=stdin, environment={"LVM_SUPPRESS_FD_WARNINGS": "1"})

    if step.is_done and step.is_done():
        return
    result = call()
    time.sleep(step.settle_seconds)
    if step.is_done is None:
        if result.status:
            raise Refused(f"cannot {step.summary}: {result}", cause="step-failed")
        return
    # The size decides, not the exit status. A daemon or the kernel may apply it a moment after the tool has ended.
    for tries in range(1, _READ_BACK_TRIES + 1):
        if step.is_done():
            return
        time.sleep(_READ_BACK_SECONDS * (tries if step.is_repeated else 1))
        if step.is_repeated:
            result = call()
    raise Refused(f"the step `{step.summary}` did not take effect: {result}", cause="step-failed")
