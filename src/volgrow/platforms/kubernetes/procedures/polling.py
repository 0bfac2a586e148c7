"""Waiting for the cluster. No wait here has a deadline: the procedure's timeout cancels it."""

import asyncio
from collections.abc import Awaitable, Callable

from volgrow.kube.errors import ApiError

Waiting = Callable[[str], None]  # told what is being waited for, each time that changes

_POLL_SECONDS = 0.2


async def until_clear(obstacle: Callable[[], Awaitable[str | None]], waiting: Waiting = lambda _: None) -> None:
    """Ask until nothing is in the way. `obstacle` may write, so long as it can be repeated."""
    last = None
    while True:
        try:
            found = await obstacle()
        except ApiError as error:
            if not (error.is_transient or error.is_race or error.is_other_object):
                raise
            found = str(error) if error.is_transient else last or "another writer"
        if found is None:
            return
        if found != last:
            waiting(last := found)
        await asyncio.sleep(_POLL_SECONDS)
