"""This host as a platform. It has no daemon, so a request is carried out by the command that makes it."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from datetime import datetime

from volgrow.core.errors import Refused
from volgrow.core.failures import Code
from volgrow.core.retry import COMMAND_BACKOFF
from volgrow.core.sizes import format_exact
from volgrow.core.targets import Scope
from volgrow.core.view import Usage, VolumeView
from volgrow.csi.terms import DriverError
from volgrow.diagnosis.refusals import refusal
from volgrow.platforms.host import kernel
from volgrow.platforms.host.declared import plan_declared, require_expansion
from volgrow.platforms.host.drivers import ANSWER_SECONDS
from volgrow.platforms.host.facts import HostView
from volgrow.platforms.host.machine import Held, Machine, open_machine
from volgrow.platforms.host.reconciler import advance, refresh_health, with_request
from volgrow.platforms.host.record import HostVolume, Setback
from volgrow.platforms.host.store import DamagedRow
from volgrow.platforms.host.views import as_missing, view_of, view_of_damaged
from volgrow.spec.volume import VolumeFile
from volgrow.workflow.changes import Plan
from volgrow.workflow.platform import PlatformOptions


class HostPlatform:
    def __init__(self, machine: Machine, options: PlatformOptions) -> None:
        self._machine, self._options = machine, options
        # By id: the record that a file's plan started from, and the one that carries it out.
        self._planned: dict[str, tuple[HostVolume | DamagedRow | None, HostVolume]] = {}

    async def views(self, name: str | None) -> list[VolumeView]:
        machine, table = self._machine, kernel.mount_table()
        silent: dict[str, str] = {}
        views: list[VolumeView] = []
        for found in machine.store.records() if name is None else [machine.record(name)]:
            if isinstance(found, DamagedRow):
                views.append(view_of_damaged(machine, found))
                continue
            view = view_of(machine, found, worked_on=machine.locks.is_worked_on(found.id), table=table)
            views.append(await self._with_health(view, found, silent) if self._options.ask_drivers else view)
        return views

    async def _with_health(self, view: HostView, volume: HostVolume, silent: dict[str, str]) -> HostView:
        """`silent` remembers the drivers that did not answer, so that each is waited for once."""
        plugin_id = volume.spec.plugin_id
        if not volume.external_id or view.being_worked_on:
            return view
        try:
            if plugin_id not in silent:
                async with asyncio.timeout(ANSWER_SECONDS):
                    driver = await self._machine.drivers.get(plugin_id)
                    found = await driver.look_up(volume.ref)
                if not {"GET_VOLUME", "VOLUME_CONDITION"} <= driver.info.controller:
                    view = replace(view, unseen=(*view.unseen, "its health (its driver reports no volume condition)"))
                return replace(view, driver_warning=found.abnormal) if found else view
        except TimeoutError:
            silent[plugin_id] = "no answer"
        except Refused as error:
            if isinstance(error, DriverError) and error.code is Code.NOT_FOUND:
                return as_missing(view, error.failure)
            return replace(view, unseen=(*view.unseen, f"what its driver says of it ({error})"))
        return replace(view, unseen=(*view.unseen, f"what its driver says of it ({silent[plugin_id]})"))

    async def check(self, view: VolumeView, size_bytes: int) -> None:
        if view.limit_bytes and size_bytes > max(view.limit_bytes, view.capacity_bytes or 0):
            detail = f"{format_exact(size_bytes)} is above its capacity_max of {format_exact(view.limit_bytes)}"
            raise refusal("size-over-limit", view, detail)
        volume = self._machine.volume(view.name)
        if isinstance(view, HostView) and view.image_damage:  # growth would fill what is lost with zeros, and hide it
            raise refusal("image-cut-short", view, view.image_damage)
        if size_bytes > volume.claim.capacity_bytes:
            with suppress(DriverError, TimeoutError):  # an absent driver is a passing fault, so the request is taken
                async with asyncio.timeout(ANSWER_SECONDS):
                    require_expansion(await self._machine.drivers.get(volume.spec.plugin_id), view)

    async def check_together(self, plans: Sequence[Plan], warn: Callable[[str], None]) -> None:
        """Only a driver knows what room its volumes share."""

    @asynccontextmanager
    async def _turn_to_ask(self, volume_id: str) -> AsyncIterator[None]:
        """A command that runs out of time while it waits for the lock has recorded nothing, and must say so."""
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(self._machine.locks.exclusive(volume_id))
            except asyncio.CancelledError:
                message = "is busy with another command, so nothing was requested; run this one again"
                raise Refused(f"{volume_id} {message}") from None
            yield

    def _held(self, view: VolumeView) -> Held:
        assert isinstance(view, HostView)
        held = Held(self._machine, self._machine.volume(view.name))
        held.require_same(view.uid)
        return held

    async def request(self, view: VolumeView, size_bytes: int) -> VolumeView:
        async with self._turn_to_ask(view.name):
            held = self._held(view)
            claim = held.volume.claim
            raised_meanwhile = claim.requested_bytes > max(size_bytes, view.requested_bytes or 0)
            if not raised_meanwhile or held.volume.setback is Setback.REFUSED:
                held.save(with_request(held.volume, max(size_bytes, claim.capacity_bytes)))
            return await self._advance(held)

    async def follow(self, view: VolumeView) -> AsyncGenerator[VolumeView]:
        with self._machine.locks.presence(view.name):
            for failures in itertools.count(1):
                if not view.being_worked_on:
                    return
                await asyncio.sleep(COMMAND_BACKOFF.delay(failures))
                async with self._machine.locks.exclusive(view.name):
                    view = await self._advance(self._held(view))
                yield view

    async def plan_file(self, file: VolumeFile) -> Plan:
        stored = self._machine.store.record(file.volume.id)
        plan, wanted = await plan_declared(self._machine, stored, file.volume)
        self._planned[wanted.id] = stored, wanted
        return plan

    async def apply_file(self, file: VolumeFile) -> VolumeView:
        store = self._machine.store
        planned_from, wanted = self._planned.pop(file.volume.id)
        async with self._turn_to_ask(wanted.id):
            stored = store.record(wanted.id)
            if stored != planned_from or store.other_id_for(wanted):  # another command came in between
                _, wanted = await plan_declared(self._machine, stored, file.volume)
            self._machine.drivers.require_known(wanted.spec.plugin_id)
            if wanted != stored:
                store.save(wanted)
            return await self._advance(Held(self._machine, wanted))

    async def _advance(self, held: Held) -> VolumeView:
        await advance(held)
        if held.volume.driver_warning:  # growth may have cured it
            await refresh_health(held)
        return view_of(self._machine, held.volume, worked_on=held.volume.setback is Setback.PASSING)

    async def driver_usage(self, view: VolumeView) -> Usage | None:
        """A mounted filesystem's use, from its driver if that keeps statistics and else from the kernel."""
        async with self._machine.hold(view.name) as held:
            mount, table = held.volume.mount, kernel.mount_table()
            if (
                mount is None
                or mount.access.is_block
                or not kernel.is_live(mount, table)
                or kernel.is_covered(mount, table)
            ):
                return None
            driver = await held.driver()
            if "GET_VOLUME_STATS" not in driver.info.node:
                return kernel.measure(mount)
            return await driver.client.usage(held.volume.ref, mount.place)

    def growth_history(self, view: VolumeView) -> tuple[tuple[datetime, ...], str | None]:
        """When growth was last asked for, oldest first, and the autoscaler's record."""
        volume = self._machine.volume(view.name)
        return volume.request_times, volume.growth_record

    async def save_growth_record(self, view: VolumeView, record: str) -> None:
        async with self._machine.locks.exclusive(view.name):
            held = self._held(view)
            held.save(replace(held.volume, growth_record=record))


@asynccontextmanager
async def open_platform(scope: Scope, options: PlatformOptions) -> AsyncIterator[HostPlatform]:
    async with open_machine(scope.state_dir) as machine:
        yield HostPlatform(machine, options)
