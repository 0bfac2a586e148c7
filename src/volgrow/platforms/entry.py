"""The way into a platform. The commands and the autoscaler know nothing else of one.

A platform's module `entry` has ENTRY, and imports the rest of the platform only when a method needs it. A command that
only one platform has is a function of that module. `operations/flags.py` has checked the flags by then.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING

from volgrow.core.sizes import SizeRequest
from volgrow.core.targets import Scope, Target
from volgrow.core.view import VolumeView
from volgrow.workflow.changes import Change
from volgrow.workflow.platform import Dialogue, Platform, PlatformOptions

if TYPE_CHECKING:  # these load asyncio, which reading a dump does without
    from volgrow.paste.intake import Paste
    from volgrow.paste.readings import TextReading
    from volgrow.paste.speakers import Speakers
    from volgrow.workflow.fleet import AutoscaleOptions, Fleet, ServiceOptions, Subject
    from volgrow.workflow.growing import ResizeOptions
    from volgrow.workflow.watching import VolumeWatch


@dataclass(frozen=True, slots=True)
class Pace:
    interval: timedelta
    timeout_seconds: float


class Entry(ABC):
    pace = Pace(timedelta(seconds=10), 300)  # long enough to finish a resize that nobody else would
    how_to_limit = ""  # what makes the autoscaler grow a volume

    @abstractmethod
    def open(self, target: Target, scope: Scope, options: PlatformOptions) -> AbstractAsyncContextManager[Platform]: ...

    @abstractmethod
    def open_fleet(
        self,
        target: Target,
        scope: Scope,
        options: AutoscaleOptions,
        dialogue: Dialogue,
        service: ServiceOptions | None,
    ) -> AbstractAsyncContextManager[Fleet]:
        """`service` is None for a single pass."""

    def open_watch(
        self, target: Target, scope: Scope, options: PlatformOptions, interval: timedelta
    ) -> AbstractAsyncContextManager[VolumeWatch]:
        """For the monitor, which looks at least once in each interval."""
        from volgrow.workflow.watching import polling

        return polling(self.open(target, scope, replace(options, keeps_looking=True)), target.name)

    async def resize(
        self, target: Target, size: SizeRequest, scope: Scope, options: ResizeOptions, dialogue: Dialogue
    ) -> list[Change]:
        from volgrow.workflow.growing import resize_views, views_to_grow

        async with self.open(target, scope, options.platform) as platform:
            return await resize_views(platform, await views_to_grow(platform, target), size, options, dialogue)

    def read_paste(
        self, paste: Paste, speakers: Speakers, name: str | None, namespace: str | None
    ) -> list[TextReading]:
        """What a text shows, with no look at this machine or any other. The name is for a text that gives none."""
        return []

    async def sweep(self, platform: Platform, target: Target) -> tuple[list[VolumeView], list[int]]:
        """The target's views, and the size of each volume in its scope that is left over."""
        return await platform.views(target.name), []

    async def subjects(self, platform: Platform, views: Sequence[VolumeView]) -> list[Subject]:
        """Those of the views that have a say in autoscaling, as the autoscaler sees them."""
        from volgrow.core.growth.policy import PolicySettings, combine
        from volgrow.workflow.fleet import Subject

        limited = (view for view in views if view.limit_bytes and not view.is_block)
        return [Subject(view.name, view, combine(PolicySettings(limit_bytes=view.limit_bytes))) for view in limited]
