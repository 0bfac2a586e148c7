"""Waiting for a condition, in place of sleeping."""

import asyncio
import inspect
import time

_POLL_SECONDS = 0.05


def wait_for(condition, what=None, timeout=60):
    """Call `condition` until it returns something true, and return that. An AssertionError counts as "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if seen := condition():
                return seen
        except AssertionError as error:
            seen = error
        _give_up_after(deadline, timeout, what or condition, seen)
        time.sleep(_POLL_SECONDS)


async def async_wait_for(condition, what=None, timeout=60):
    """The same without blocking the event loop. `condition` may be a plain or an async function."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            seen = condition()
            if inspect.isawaitable(seen):
                seen = await seen
            if seen:
                return seen
        except AssertionError as error:
            seen = error
        _give_up_after(deadline, timeout, what or condition, seen)
        await asyncio.sleep(_POLL_SECONDS)


def _give_up_after(deadline, timeout, what, seen):
    if time.monotonic() > deadline:
        raise AssertionError(f"waited {timeout} s for {what}; last saw {seen!r}")
