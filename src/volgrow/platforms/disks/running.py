"""Carrying out steps: under one lock, with the old table saved, and each size read back before the next."""

import asyncio
import fcntl
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path

from volgrow.core.errors import Refused
from volgrow.linux.files import opened
from volgrow.linux.tools import run_tool
from volgrow.platforms.disks.devices import ask
from volgrow.platforms.disks.stack import LayerStep

RUN_FOLDER = Path("/run/volgrow")  # in memory, so it has room when the root filesystem has none
_LOCK_POLL_SECONDS = 0.2
_READ_BACK_TRIES, _READ_BACK_SECONDS = 10, 0.1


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


def save_table(disk: str, steps: Sequence[LayerStep]) -> str:
    """Returns the way back. That holds the table too, since the power cut that calls for it also empties /run."""
    dump = ask("sfdisk", "--dump", disk).stdout
    path = RUN_FOLDER / f"{Path(disk).name}-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}.sfdisk"
    try:
        path.write_text(dump)
    except OSError as error:
        raise Refused(f"cannot save the partition table of {disk} as {path}: {error.strerror}") from error
    lines = [
        f"The partition table of {disk} is saved as {path}, until the next boot:",
        *(f"  {line}" for line in dump.splitlines() if line),
        "If the power fails during the write and the disk then shows no partitions, boot a rescue system. Run this,",
        "with the disk's name there:",
        *(f"  {step.command_line}" for step in steps if step.table_of == disk),
        "Until a layer above has grown, and never after, this restores the old table:",
        f"  sfdisk --no-reread --wipe never --wipe-partitions never {disk} < {path}",
    ]
    return "\n".join(lines)


async def run_step(step: LayerStep, keys: Mapping[str, bytes], lock_fd: int) -> None:
    # In a thread, where Ctrl-C cannot cut a tool short.
    await asyncio.to_thread(_run, step, keys[step.key_of] if step.key_of else f"{step.stdin}\n".encode(), lock_fd)
    if step.reminder:
        step.reminder.unlink(missing_ok=True)


def _run(step: LayerStep, stdin: bytes, lock_fd: int) -> None:
    if step.is_done and step.is_done():
        return
    result = run_tool(*step.command, lock_fd=lock_fd, stdin=stdin, environment={"LVM_SUPPRESS_FD_WARNINGS": "1"})
    time.sleep(step.settle_seconds)
    if step.is_done is None:
        if result.status:
            raise Refused(f"cannot {step.summary}: {result}", cause="step-failed")
        return
    # The size decides, not the exit status. A daemon or the kernel may apply it a moment after the tool has ended.
    for _ in range(_READ_BACK_TRIES):
        if step.is_done():
            return
        time.sleep(_READ_BACK_SECONDS)
    raise Refused(f"the step `{step.summary}` did not take effect: {result}", cause="step-failed")
