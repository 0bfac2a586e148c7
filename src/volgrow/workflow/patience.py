"""Repeating a step on this host while its driver's fault is a passing one."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from volgrow.core.errors import Refused, Unfinished
from volgrow.core.retry import COMMAND_BACKOFF
from volgrow.csi.terms import DriverError
from volgrow.workflow.platform import Dialogue

Result = TypeVar("Result")


async def patiently(
    name: str, step: Callable[[], Awaitable[Result]], timeout_seconds: float | None, dialogue: Dialogue
) -> Result:
    failures, last = 0, "no answer yet from its driver, or from another command that holds it"
    try:
        async with asyncio.timeout(timeout_seconds):
            while True:
                try:
                    return await step()
                except DriverError as error:
                    if not error.is_passing:
                        raise Refused(f"{name}: {error}") from error
                    failures, last = failures + 1, str(error)
                delay = COMMAND_BACKOFF.delay(failures)
                dialogue.note(f"{name}: {last}; trying again in {delay:.1f} s")
                await asyncio.sleep(delay)
    except TimeoutError as error:
        raise Unfinished(f"{name}: not finished after {timeout_seconds:g} s ({last}); run it again") from error
