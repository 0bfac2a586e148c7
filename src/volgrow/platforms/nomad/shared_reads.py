"""Replies that describe many volumes at once, such as a driver's disks, fetched once for all who need them."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from volgrow.core.errors import CannotLook

Key = TypeVar("Key", bound=Hashable)
Reply = TypeVar("Reply")


class SharedReads(Generic[Key, Reply]):
    def __init__(self) -> None:
        self._turns: defaultdict[Key, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._replies: dict[Key, tuple[float, Reply | CannotLook]] = {}

    async def get(self, key: Key, since: float, fetch: Callable[[], Awaitable[Reply]]) -> Reply | CannotLook:
        """The outcome of a fetch that began after `since`, by the monotonic clock."""
        async with self._turns[key]:
            if key not in self._replies or self._replies[key][0] < since:
                began = time.monotonic()
                try:
                    self._replies[key] = began, await fetch()
                except CannotLook as error:
                    self._replies[key] = began, error
            return self._replies[key][1]
