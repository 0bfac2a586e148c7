"""The life of the process: meet the driver, serve HTTP, win the Lease, and work until told to stop.

When the driver goes away the term ends and the Lease is released, so that a replica whose driver is well takes over.
The process then waits for its own driver to come back.
"""

import asyncio
import contextlib
import gc
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

from volgrow.core.errors import Refused
from volgrow.csi.channel import FinishedCall
from volgrow.csi.client import CsiClient
from volgrow.csi.terms import DriverError, DriverInfo
from volgrow.kube.client import ApiClient
from volgrow.kube.config import pod_namespace
from volgrow.kube.events import EventRecorder
from volgrow.kube.kubeconfig import load_sidecar_config
from volgrow.kube.lease import Election, LeaseSettings
from volgrow.kube.throttle import Limits
from volgrow.platforms.kubernetes.objects.minimal import resizer_lease_name
from volgrow.resizer.bindings import Bindings
from volgrow.resizer.counts import CallLabels, Counts
from volgrow.resizer.driver import ServedDriver, call_is_migrated, first_contact, regain_contact
from volgrow.resizer.settings import ResizerSettings
from volgrow.resizer.term import Term
from volgrow.service.logs import TRACE
from volgrow.service.signals import stop_requests

T = TypeVar("T")
log = logging.getLogger(__name__)


async def _unless(stop: asyncio.Event, work: Coroutine[Any, Any, T]) -> T | None:
    """The work's result, or None if it was cancelled because `stop` came first."""
    tasks = working, _ = asyncio.create_task(work), asyncio.create_task(stop.wait())
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    return None if working.cancelled() else working.result()


def _lease_settings(settings: ResizerSettings, driver_name: str) -> LeaseSettings | None:
    given = settings.election
    if given is None:
        return None
    return LeaseSettings(
        name=resizer_lease_name(driver_name),
        namespace=given.namespace or pod_namespace(),
        duration_seconds=given.duration_seconds,
        renew_deadline_seconds=given.renew_deadline_seconds,
        retry_period_seconds=given.retry_period_seconds,
        labels=given.labels,
        release_on_exit=settings.gates.release_lease,
    )


class Sidecar:
    def __init__(self, settings: ResizerSettings, stop: asyncio.Event) -> None:
        self.driver_name = "unknown-driver"
        self.counts = Counts()
        self.election: Election | None = None
        self.driver: ServedDriver | None = None
        self.term: Term | None = None
        self._settings = settings
        self._stop = stop

    @property
    def has_driver(self) -> bool:
        return self.driver is not None and self.driver.is_connected

    async def run(self) -> None:
        settings, address = self._settings, self._settings.csi_address
        _lease_settings(settings, self.driver_name)  # refuses bad durations before anything is waited for
        config = load_sidecar_config(settings.kubeconfig, settings.master)
        async with contextlib.AsyncExitStack() as stack:
            api = await stack.enter_async_context(ApiClient(config, Limits(qps=settings.qps, burst=settings.burst)))
            await api.check_login()
            csi = await stack.enter_async_context(CsiClient(address, settings.timeout_seconds, self._observe))
            info = await _unless(self._stop, first_contact(csi, address))
            if info is None:
                return
            self.driver_name = info.name
            events = await stack.enter_async_context(EventRecorder(api, f"external-resizer {info.name}"))
            if lease := _lease_settings(settings, info.name):
                self.election = Election(api, lease, events)
            if settings.http_address:
                await stack.enter_async_context(self._serve_http())
            while info is not None:
                await self._work_with(csi, info, api, events)
                if self._stop.is_set():
                    break
                gc.collect()  # the last term's caches are in a cycle, and must go before the next term fills its own
                info = await _unless(self._stop, regain_contact(csi, address, info.name))

    async def _work_with(self, csi: CsiClient, info: DriverInfo, api: ApiClient, events: EventRecorder) -> None:
        """Until the connection is lost, or the process is to stop."""
        driver = self.driver = ServedDriver(csi, info, api, self.election.check if self.election else lambda: None)
        ending = asyncio.Event()

        async def watch_for_the_end() -> None:
            await _unless(self._stop, csi.channel.wait_until_lost())
            if not self._stop.is_set():
                log.error("Lost the connection to the driver", extra={"driver": info.name})
                driver.is_connected = False
            ending.set()
            if self.term is None:  # a standby has nothing to finish
                leading.cancel()

        async def work() -> None:
            bindings = await self._bindings(csi, info, api)
            self.term = Term(self._settings, bindings, driver, events, self.counts.queue_hooks())
            await self.term.run(ending)

        leading = asyncio.create_task(self.election.run(work) if self.election else work(), name="lead")
        tasks = leading, asyncio.create_task(watch_for_the_end(), name="watch for the end")
        try:
            await asyncio.wait([leading])
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            self.term = None
        if not leading.cancelled():
            leading.result()

    async def _bindings(self, csi: CsiClient, info: DriverInfo, api: ApiClient) -> Bindings:
        if self._settings.node_name is None:
            return Bindings(api, info.name)
        from volgrow.resizer.node_bindings import NodeBindings  # most sidecars never pay for these
        from volgrow.resizer.node_volumes import OwnNode

        try:
            topology = await csi.node_topology()
        except DriverError as error:
            raise Refused(f"--node-deployment needs the driver's node service on --csi-address: {error}") from error
        return NodeBindings(api, info.name, OwnNode(self._settings.node_name, topology))

    def _observe(self, call: FinishedCall) -> None:
        labels = CallLabels(self.driver_name, call.path, call.code.label, call_is_migrated.get())
        self.counts.calls[labels].observe(call.seconds)
        log.log(TRACE, "Called the driver", extra={"method": call.path, "code": labels.code, "seconds": call.seconds})

    def _serve_http(self) -> contextlib.AbstractAsyncContextManager[None]:
        # A sidecar that serves nothing saves the time and memory of these imports.
        from volgrow.resizer.metrics import registry_for
        from volgrow.service.http import HealthCheck, serve_http

        checks: dict[str, HealthCheck] = {}
        if self._settings.serves_health:
            checks["/healthz"] = lambda: None if self.has_driver else "not connected to the driver"
            if self.election:
                checks["/healthz/leader-election"] = self.election.health_problem
        return serve_http(self._settings.http_address, registry_for(self), checks, self._settings.metrics_path)


async def run_sidecar(settings: ResizerSettings) -> None:
    with stop_requests() as stop:
        await Sidecar(settings, stop).run()
    log.info("Stopped")
