"""Looking at the same volumes again and again, for `monitor` and `status --watch`."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from volgrow.core.view import VolumeView
from volgrow.workflow.platform import Platform


@dataclass(frozen=True, slots=True)
class Sighting:
    views: Iterable[VolumeView]  # may build each one when it is asked for, so that a large fleet is never held whole
    unseen: tuple[str, ...] = ()  # short names, such as "pods", for what could not be read of any volume
    has_forecasts: bool = False  # the views' own `seconds_until_full` comes from a longer history than a caller has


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
        return Sighting(await self.platform.views(self.name))

    async def wait(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
