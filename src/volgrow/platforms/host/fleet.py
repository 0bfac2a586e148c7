"""This host's volumes as a fleet. The limit is each one's capacity_max, and the rest of the policy is flags."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from volgrow.core.errors import NotFound, VolgrowError
from volgrow.core.expansion import ResizeState
from volgrow.core.growth.budget import GrowthRecord
from volgrow.core.growth.policy import PolicySettings, combine
from volgrow.core.sizes import MIB, SizeRequest
from volgrow.core.targets import Scope
from volgrow.core.view import VolumeView
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.report import Report
from volgrow.platforms.host.platform import HostPlatform, open_platform
from volgrow.workflow.changes import Change
from volgrow.workflow.fleet import AutoscaleOptions, Subject, Survey, Tone, Work
from volgrow.workflow.growing import plan_resize, resize_volume
from volgrow.workflow.platform import Dialogue, Platform

_STATISTICS_SECONDS = 10
_AT_ONCE = 32
_INFEASIBLE = (ResizeState.CONTROLLER_INFEASIBLE, ResizeState.NODE_INFEASIBLE)


class HostFleet:
    def __init__(self, platform: HostPlatform, name: str | None, options: AutoscaleOptions, dialogue: Dialogue) -> None:
        self._platform, self._name, self._dialogue = platform, name, dialogue
        self._options = replace(options, wait=False)
        self._asking = asyncio.Semaphore(_AT_ONCE)

    async def lead(self, work: Work) -> None:
        """Each volume's lock keeps two autoscalers apart."""
        await work()

    async def survey(self) -> Survey:
        failures: list[str] = []
        views = await self._platform.views(self._name)
        subjects = await asyncio.gather(*(self._subject(view, failures) for view in views if not view.is_block))
        is_blind = bool(failures) and not any(subject.policy and subject.view.usage for subject in subjects)
        return Survey(subjects, failures, is_blind)

    async def _subject(self, view: VolumeView, failures: list[str]) -> Subject:
        # Drivers round up, and must refuse a size that rounding would take past the limit.
        limit_bytes = view.limit_bytes and (view.limit_bytes // MIB * MIB or view.limit_bytes)
        policy = combine(PolicySettings(limit_bytes=limit_bytes), self._options.settings)
        if policy is None or not view.is_settled:
            return Subject(view.name, view, policy)
        try:
            async with self._asking, asyncio.timeout(_STATISTICS_SECONDS):
                usage = await self._platform.driver_usage(view)
            record = GrowthRecord(await self._platform.change_times(view), keeps_sample=False)
        except NotFound:  # deleted meanwhile
            return Subject(view.name, replace(view, usage=None), policy)
        except (VolgrowError, TimeoutError) as error:
            failures.append(f"{view.target}: {str(error) or 'no answer from its driver'}")
            return Subject(view.name, replace(view, usage=None), policy)
        return Subject(view.name, replace(view, usage=usage), policy, record)

    def platform(self, subject: Subject) -> Platform:
        return self._platform

    async def request(self, subject: Subject, size_bytes: int) -> Change | None:
        [present] = await self._platform.views(subject.view.name)
        if present.requested_bytes != subject.view.requested_bytes or not present.is_settled:
            return None
        return await self._resize(subject.view, size_bytes)

    async def attend(self, subject: Subject) -> Report:
        """The host has no daemon but this one, so a resize that was interrupted or may yet succeed is repeated."""
        [view] = await self._platform.views(subject.view.name)
        is_abandoned = not view.being_worked_on and not view.is_settled and view.state not in _INFEASIBLE
        if is_abandoned and view.requested_bytes and view.capacity_bytes:
            return (await self._resize(view, view.requested_bytes)).report
        return diagnose(view)

    async def _resize(self, view: VolumeView, size_bytes: int) -> Change:
        plan = await plan_resize(self._platform, view, SizeRequest(size_bytes))
        return await resize_volume(self._platform, plan, self._options, self._dialogue)

    def announce(self, subject: Subject, tone: Tone, reason: str, message: str) -> None:
        """The log, which has said it already, is all that a host has."""


@asynccontextmanager
async def open_fleet(
    name: str | None, scope: Scope, options: AutoscaleOptions, dialogue: Dialogue
) -> AsyncIterator[HostFleet]:
    async with open_platform(scope, options.platform) as platform:
        yield HostFleet(platform, name, options, dialogue)
