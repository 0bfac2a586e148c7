"""Brings one held volume towards its request: creation, the controller step, then the node step."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from volgrow.core.attempt import run_attempt
from volgrow.core.expansion import Backing, Claim, Grown, ResizeState, Rules, can_withdraw, choose_target
from volgrow.core.failures import Code, Failure, FailureClass
from volgrow.core.growth.budget import MAX_CHANGES
from volgrow.core.node_step import after_node_step, before_node_step, node_target
from volgrow.core.sizes import MIB, format_size
from volgrow.csi.terms import DriverError, DriverInfo
from volgrow.diagnosis.situation import filesystem_falls_short
from volgrow.platforms.host import kernel
from volgrow.platforms.host.builtin import BUILTIN_PLUGIN
from volgrow.platforms.host.creation import ensure_created
from volgrow.platforms.host.drivers import ANSWER_SECONDS, HostDriver
from volgrow.platforms.host.machine import Held
from volgrow.platforms.host.record import HostVolume, RecordedMount, Setback

HOST_RULES = Rules(record_pre_resize=False, node_finishes_first=False, sees_node_calls=True)
# It may be node-only, and a node call's size must then stay fixed.
ABSENT_DRIVER_RULES = replace(HOST_RULES, node_finishes_first=True)
_HIDDEN_BYTES = 32 * MIB  # a driver's LUKS header, and a tail that the filesystem cannot use
_SECTOR_BYTES = 4096
_SETBACKS = {
    FailureClass.UNCERTAIN: Setback.PASSING,
    FailureClass.UNSENT: Setback.PASSING,
    FailureClass.IN_USE: Setback.IN_USE,
    FailureClass.INFEASIBLE: Setback.REFUSED,
    FailureClass.DEFINITE: Setback.REFUSED,
}
_HELD_BACK = Failure(
    FailureClass.UNSENT,
    Failure.from_status(
        Code.FAILED_PRECONDITION, "the driver only supports offline expansion and the volume is in use"
    ).message,
)


def with_request(volume: HostVolume, size_bytes: int) -> HostVolume:
    """Ask for a size. Asking again for one that was refused permits another try."""
    times = volume.request_times
    if size_bytes != volume.claim.requested_bytes and size_bytes > volume.backing.size_bytes:
        times = (*times, datetime.now(UTC))[-MAX_CHANGES:]
    return replace(volume, claim=replace(volume.claim, requested_bytes=size_bytes), setback=None, request_times=times)


def is_unfinished(volume: HostVolume) -> bool:
    claim = volume.claim
    return not volume.external_id or claim.state is not None or claim.requested_bytes > claim.capacity_bytes


def rules_for(volume: HostVolume, info: DriverInfo) -> Rules:
    # Only our own driver is known to look at the filesystem before it says "no node step".
    grows_filesystem = info.name == BUILTIN_PLUGIN and not (info.node_only or kernel.is_live(volume.mount))
    return replace(
        HOST_RULES,
        node_only=info.node_only,
        node_can_expand=info.node_expands,
        controller_grows_filesystem=grows_filesystem,
    )


async def advance(held: Held) -> None:
    """Take every step that can be taken now, and record how the last one ended. A refused size is left alone."""
    if not is_unfinished(held.volume) or held.volume.setback is Setback.REFUSED:
        return
    failure = await _take_steps(held)
    if failure is None:
        # A node that still waits for its turn keeps the reason why.
        kept_error = held.volume.claim.node_error is not None
        held.save(held.volume if kept_error else replace(held.volume, setback=None, failed_at=None))
        return
    setback = Setback.IN_USE if failure is _HELD_BACK else _SETBACKS[failure.kind]
    if setback is Setback.REFUSED and held.volume.claim.state is ResizeState.NODE_PENDING:
        setback = Setback.IN_USE  # the disk has the size, so this step is owed and the next mount tries it again
    if setback is Setback.PASSING:
        held.machine.drivers.doubt_all()
    held.save(replace(held.volume, setback=setback, failed_at=datetime.now(UTC)))


async def _take_steps(held: Held) -> Failure | None:
    driver: HostDriver | Failure
    try:
        await ensure_created(held)
        driver = await held.driver()
    except DriverError as error:
        driver = Failure(FailureClass.UNSENT, error.failure.message)
        if not held.volume.external_id:
            return driver
    steps = _Expansion(held, driver)
    while True:
        attempted = await run_attempt(steps, steps.rules)
        failure = attempted.failure or await steps.grow_on_node()
        if not steps.has_new_target():
            return failure


class _Expansion:
    """The state machine's I/O. The lock is held throughout, so no write can conflict."""

    def __init__(self, held: Held, driver: HostDriver | Failure) -> None:
        self._held, self._driver = held, driver
        self._mounted = kernel.is_live(held.volume.mount)
        self.rules = rules_for(held.volume, driver.info) if isinstance(driver, HostDriver) else ABSENT_DRIVER_RULES

    @property
    def claim(self) -> Claim:
        return self._held.volume.claim

    @property
    def backing(self) -> Backing:
        return self._held.volume.backing

    def has_new_target(self) -> bool:
        """The size just tried was an earlier request's, and the present one is now free to be served."""
        claim = self.claim
        if claim.outcome_unknown or claim.requested_bytes == claim.allocated_bytes:
            return False
        if can_withdraw(claim, self.backing, self.rules):
            return True
        return choose_target(claim, self.backing, self.rules) not in (None, claim.allocated_bytes)

    async def write_claim(self, claim: Claim) -> None:
        volume = self._held.volume
        expanded_at = datetime.now(UTC) if claim.capacity_bytes > self.claim.capacity_bytes else volume.expanded_at
        self._held.save(replace(volume, claim=claim, expanded_at=expanded_at))

    async def write_backing(self, backing: Backing) -> None:
        self._held.save(replace(self._held.volume, backing=backing))

    async def expand(self, size_bytes: int) -> Grown | Failure:
        volume, driver = self._held.volume, self._driver
        if isinstance(driver, Failure):
            return driver
        if not driver.info.controller_expands:
            return Failure(FailureClass.DEFINITE, f"the driver {driver.info.name} cannot expand volumes")
        if driver.info.offline_only and volume.mount and not volume.mount.released:
            return _HELD_BACK
        answer = await driver.client.expand(volume.ref, size_bytes, volume.limit_for(size_bytes))
        if isinstance(answer, Grown) and not answer.node_step and "GET_VOLUME" in driver.info.controller:
            # With no node step, nothing else will measure it.
            with suppress(DriverError, TimeoutError):
                async with asyncio.timeout(ANSWER_SECONDS):
                    real_bytes = (await driver.client.get_volume(volume.ref)).size_bytes
                if real_bytes and real_bytes < size_bytes:
                    return replace(answer, size_bytes=real_bytes)
        return answer

    async def grow_on_node(self) -> Failure | None:
        size, mount = node_target(self.claim), self._held.volume.mount
        if size is None or mount is None or not self._mounted or mount.place.read_only:
            return None
        await self.write_claim(before_node_step(self.claim))
        failure = await self._call_node(mount, size)
        await self.write_claim(after_node_step(self.claim, failure))
        return failure

    async def _call_node(self, mount: RecordedMount, size_bytes: int) -> Failure | None:
        driver = self._driver
        if isinstance(driver, Failure):
            return driver
        if not driver.info.node_expands:
            return Failure(FailureClass.DEFINITE, f"NodeExpand is not supported by the CSI driver {driver.info.name}")
        try:
            await driver.client.expand_on_node(self._held.volume.ref, mount.place, size_bytes)
        except DriverError as error:
            return error.failure
        if (device_bytes := kernel.raw_device_bytes(mount)) and device_bytes + _SECTOR_BYTES <= size_bytes:
            sizes = f"it has {format_size(device_bytes)} of {format_size(size_bytes)}"
            return Failure(FailureClass.DEFINITE, f"the driver answered OK, but the device did not grow: {sizes}")
        usage = kernel.measure(mount)
        has_bytes = (
            usage.filesystem_bytes if usage and filesystem_falls_short(usage.filesystem_bytes, size_bytes) else 0
        )
        exact_bytes = kernel.exact_filesystem_bytes(mount)
        if exact_bytes and exact_bytes <= min(self.claim.capacity_bytes, size_bytes - _HIDDEN_BYTES):
            has_bytes = exact_bytes
        if has_bytes:
            sizes = f"it has {format_size(has_bytes)} of {format_size(size_bytes)}"
            return Failure(FailureClass.DEFINITE, f"the driver answered OK, but the filesystem did not grow: {sizes}")
        return None


async def refresh_health(held: Held) -> None:
    """Keep what the driver says of the volume's condition, because `status` asks no driver."""
    try:
        driver = await held.driver()
        if held.volume.external_id and "GET_VOLUME" in driver.info.controller:
            found = await driver.client.get_volume(held.volume.ref)
            held.save(replace(held.volume, driver_warning=found.abnormal))
    except DriverError:
        return  # the step before this one has reported the driver's absence
