"""Nomad's CSI volumes as a fleet. The limit is each one's capacity_max, and the rest of the policy is flags.

There is no leader. Before a request, a copy must change the volume's variable from the state that its survey saw, and
only one can. So copies are safe whatever their targets, `--once` included, and none waits for a dead one's lock.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from volgrow.core.errors import NotFound, Refused, VolgrowError
from volgrow.core.growth.budget import GrowthRecord, Ledger, latest_changes
from volgrow.core.growth.policy import Policy, PolicySettings, combine
from volgrow.core.sizes import MIB, SizeRequest
from volgrow.core.targets import Scope
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.report import Report
from volgrow.platforms.nomad.client import ALL_NAMESPACES
from volgrow.platforms.nomad.facts import NomadView, as_nomad
from volgrow.platforms.nomad.per_alloc import member_index
from volgrow.platforms.nomad.platform import NomadPlatform, open_platform
from volgrow.platforms.nomad.reading import Reading, view_of
from volgrow.platforms.nomad.records import NomadVolume
from volgrow.platforms.nomad.writing import ChangedMeanwhile
from volgrow.workflow.changes import Action, Change, Plan
from volgrow.workflow.fleet import AutoscaleOptions, Subject, Survey, Tone, Work
from volgrow.workflow.following import carry_out
from volgrow.workflow.growing import plan_resize
from volgrow.workflow.platform import Dialogue, Platform

log = logging.getLogger("volgrow.autoscale.nomad")


def _identity(volume: NomadVolume) -> str:
    return f"{volume.namespace}/{volume.id}/{volume.create_index}"


class NomadFleet:
    def __init__(
        self, platform: NomadPlatform, name: str | None, options: AutoscaleOptions, dialogue: Dialogue
    ) -> None:
        self._platform, self._name, self._dialogue = platform, name, dialogue
        self._options = replace(options, wait=False)
        self._readings: dict[str, Reading] = {}
        self._ledgers: dict[str, Ledger] = {}
        self._warned: set[str] = set()
        self._may_store = options.dry_run or platform.namespace == ALL_NAMESPACES

    async def lead(self, work: Work) -> None:
        await work()

    async def survey(self) -> Survey:
        platform = self._platform
        platform.files.refresh()
        platform.survey.begin()
        stubs = await self._stubs()
        if not self._may_store:  # better learnt now than when a disk is full. A list would only leave variables out
            await platform.client.variable(platform.namespace, "volgrow/volumes")
            self._may_store = True
        # A listing of disks is a call to the provider, too dear for every pass. A request still makes one.
        readings = await platform.survey.every(platform.namespace, stubs, lists_disks=False)
        self._readings = {_identity(reading.volume): reading for reading in readings}
        self._ledgers = {identity: self._ledgers.get(identity, Ledger()) for identity in self._readings}
        warnings = [*platform.files.problems.values()]
        subjects = [self._subject(identity, reading, warnings) for identity, reading in self._readings.items()]
        self._warn_once(warnings)
        watched = [self._readings[subject.identity] for subject in subjects if subject.policy]
        failures = [*dict.fromkeys(filter(None, (each.measured.failure for each in watched)))]
        is_blind = bool(failures) and not any(each.measured.usage for each in watched)
        return Survey(
            [subject for subject in subjects if not subject.view.is_block], failures, is_blind, platform.client.now()
        )

    async def _stubs(self) -> list[NomadVolume]:
        platform, name = self._platform, self._name
        if name is None:
            return await platform.client.volume_stubs(platform.namespace)
        stubs = await platform.client.volume_stubs(platform.one_namespace(), name)
        named = [stub for stub in stubs if stub.id == name]
        if found := named or [stub for stub in stubs if member_index(stub.id, name) is not None]:
            return found
        if as_nomad((await platform.views(name))[0]).host_id:
            raise Refused(f"nomad/{name} is a dynamic host volume, and Nomad cannot grow one while a job uses it")
        raise NotFound(f"nomad/{name} has only just been made; run this again")

    def _subject(self, identity: str, reading: Reading, warnings: list[str]) -> Subject:
        view = view_of(reading)
        if reading.unreadable:
            warnings.append(f"{view.full_name}: left alone: {reading.unreadable}")
            return Subject(identity, view, None)
        if (policy := self._policy(view, warnings)) is None:
            return Subject(identity, view, None)
        if why := reading.history.damage or (not self._options.dry_run and reading.history.hidden):
            return Subject(identity, view, None, invalid=why)
        return Subject(identity, view, policy, self._record(identity, view))

    def _policy(self, view: NomadView, warnings: list[str]) -> Policy | None:
        # Drivers round up, and must refuse a size that rounding would take past the limit.
        limit_bytes = view.limit_bytes and (view.limit_bytes // MIB * MIB or view.limit_bytes)
        if (policy := combine(PolicySettings(limit_bytes=limit_bytes), self._options.settings)) is None:
            return None
        files, file = self._platform.files, None
        try:
            file = files.file_for(view.namespace or "", view.name)
            files.check_secrets(view.name, file)
        except VolgrowError as error:
            warnings.append(f"{view.full_name}: left alone: {str(error).removeprefix(f'{view.target}: ')}")
            if file is None:
                return None
        return policy  # one with a file is meant to grow, so its request is refused where an alert sees that

    def _record(self, identity: str, view: NomadView) -> GrowthRecord:
        stored = view.growth
        if not view.has_request_in_flight:  # whose change is given back if it fails
            self._ledgers[identity] = self._ledgers[identity].after(stored, view.requested_bytes or 0, view.now)
        return replace(stored, changes=latest_changes(*stored.changes, *self._ledgers[identity].changes))

    def _warn_once(self, warnings: list[str]) -> None:
        for warning in warnings:
            if warning not in self._warned:
                log.warning("A volume or its file needs attention", extra={"detail": warning})
                self._dialogue.note(warning)
        self._warned = set(warnings)

    def platform(self, subject: Subject) -> Platform:
        return self._platform

    async def request(self, subject: Subject, size_bytes: int) -> Change | None:
        view, seen = as_nomad(subject.view), self._readings.get(subject.identity)
        # A later pass may have replaced the reading while this request waited for its turn.
        is_same = seen and (seen.history.request, seen.capacity_bytes) == (view.last_request, view.capacity_bytes)
        if seen is None or not is_same or view.has_request_in_flight:
            return None
        if view.last_request and view.last_request.node_step_failed(view.capacity_bytes or 0):
            # The disk has that size already, and each retry with a larger one would grow it for nothing.
            size_bytes = min(size_bytes, max(view.last_request.requested_bytes, (view.capacity_bytes or 0) + 1))
        plan = Plan(view, Action.GROWN, size_bytes)
        if self._options.dry_run:
            plan = await plan_resize(self._platform, view, SizeRequest(size_bytes))
        send = partial(self._platform.csi.request_for_autoscaler, seen, size_bytes, subject.record_after(size_bytes))
        try:
            change = await carry_out(self._platform, plan, send, self._options, self._dialogue)
        except ChangedMeanwhile:
            return None
        if change.report.view.request_dropped:  # nothing is under way, so the autoscaler must back off and ask again
            finding = change.report.findings[0]
            message = f"{view.target}: {finding.summary} ({'; '.join(finding.evidence)}) {finding.remedy}"
            raise Refused(message, cause=finding.cause)
        return change

    async def attend(self, subject: Subject) -> Report:
        """Nomad has nothing under way, and a driver that gave too little is not asked again unattended."""
        return diagnose(subject.view)

    def announce(self, subject: Subject, tone: Tone, reason: str, message: str) -> None:
        """A volume has no events, so the log is all there is."""


@asynccontextmanager
async def open_fleet(
    name: str | None, scope: Scope, options: AutoscaleOptions, dialogue: Dialogue
) -> AsyncIterator[NomadFleet]:
    async with open_platform(scope, options.platform, is_unattended=True) as platform:
        yield NomadFleet(platform, name, options, dialogue)
