"""Looking at the same volumes again and again, for `monitor`."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from volgrow.core.view import VolumeView
from volgrow.workflow.platform import Platform
from volgrow.workflow.waste import Waste

# What a monitor may be unable to see, on any platform.
VOLUMES, STATISTICS = "volumes", "statistics"


@dataclass(frozen=True, slots=True)
class Sighting:
    views: Iterable[VolumeView]  # may build each one when it is asked for, so that a large fleet is never held whole
    unseen: tuple[str, ...] = ()  # short names, such as "pods", for what could not be read of any volume
    has_forecasts: bool = False  # the views' own `seconds_until_full` comes from a longer history than a caller has
    waste: Sequence[Waste] = ()


class VolumeWatch(Protocol):
    async def look(self) -> Sighting:
        """Raises `VolgrowError` if the volumes themselves cannot be seen at present."""

    async def wait(self, seconds: float) -> None:
        """Return when something is known to have changed, or after that long."""


@dataclass(frozen=True, slots=True)
class PolledWatch:
    """For any platform. It stays open between looks, and so logs in once."""

    platform: Platform
    name: str | None

    async def look(self) -> Sighting:
        views = await self.platform.views(self.name)
        lacks_statistics = any(view.unseen and view.usage is None and not view.is_block for view in views)
        return Sighting(views, (STATISTICS,) if lacks_statistics else ())

    async def wait(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


@asynccontextmanager
async def polling(opening: AbstractAsyncContextManager[Platform], name: str | None) -> AsyncIterator[PolledWatch]:
    async with opening as platform:
        yield PolledWatch(platform, name)
