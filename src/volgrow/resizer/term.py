"""One term of work: from having both the driver and the Lease until either is lost, or the process stops."""

import asyncio
import logging
from collections.abc import Coroutine
from http import HTTPStatus
from typing import Any

from volgrow.kube.client import ApiClient
from volgrow.kube.decoding import decode
from volgrow.kube.errors import ApiError
from volgrow.kube.events import EventRecorder
from volgrow.kube.objects import Part
from volgrow.kube.work_queue import QueueHooks
from volgrow.platforms.kubernetes.objects import ATTRIBUTES_CLASSES
from volgrow.resizer.bindings import Bindings
from volgrow.resizer.controller import Controller, ControllerContext
from volgrow.resizer.driver import ServedDriver
from volgrow.resizer.expand import ExpandController
from volgrow.resizer.modify import ModifyController
from volgrow.resizer.pods import PodWatches
from volgrow.resizer.settings import ResizerSettings
from volgrow.resizer.wake import WakeController

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 15  # with the Lease's release and the last events, within a pod's usual 30 s of grace


class _Served(Part, frozen=True):
    kind: str = ""


class _Discovery(Part, frozen=True):
    resources: tuple[_Served, ...] = ()


async def _serves_attributes_classes(client: ApiClient) -> bool:
    path = f"/apis/{ATTRIBUTES_CLASSES.api_version}"
    try:
        found = decode((await client.get_text(path)).encode(), _Discovery, f"get {path}")
    except ApiError as error:
        client.report(error)
        return error.status != HTTPStatus.NOT_FOUND
    return any(served.kind == ATTRIBUTES_CLASSES.kind for served in found.resources)


class Term:
    """Each term lists everything afresh and remembers nothing from the one before, like a restarted process."""

    def __init__(
        self,
        settings: ResizerSettings,
        client: ApiClient,
        driver: ServedDriver,
        events: EventRecorder,
        hooks: QueueHooks,
    ) -> None:
        self.bindings = Bindings(client, driver.info.name)
        self.is_working = False
        self._around = ControllerContext(settings, self.bindings, PodWatches(client), driver, events)
        self._hooks = hooks
        self._watches: list[asyncio.Task[Any]] = []
        self.expander = ExpandController(self._around, hooks)
        self.controllers: list[Controller] = []

    async def run(self, ending: asyncio.Event) -> None:
        """Work until `ending` is set, then finish the passes under way."""
        async with asyncio.TaskGroup() as self._tasks:
            self._watch(self.bindings.claims.run())
            self._watch(self.bindings.volumes.run())
            self._watch(self._start_controllers())
            await ending.wait()
            log.info("Finishing the work under way")
            for controller in self.controllers:
                controller.queue.shut_down(_DRAIN_SECONDS)
            # The caches stay usable without their watches, since every write is guarded and stores its reply.
            for task in self._watches:
                task.cancel()

    def _watch(self, endless: Coroutine[Any, Any, object]) -> None:
        self._watches.append(self._tasks.create_task(endless))

    def _start(self, controller: Controller) -> None:
        self.controllers.append(controller)
        self._tasks.create_task(controller.run(), name=type(controller).__name__)

    async def _start_controllers(self) -> None:
        settings, info = self._around.settings, self._around.driver.info
        await self.bindings.claims.synced.wait()
        await self.bindings.volumes.synced.wait()
        self.is_working = True
        log.info("Started work", extra={"claims": len(self.bindings.claims), "volumes": len(self.bindings.volumes)})
        if info.controller_expands or info.node_only:
            self._start(self.expander)
            if settings.wakes_kubelet:
                self._start(WakeController(self._around))
        if "MODIFY_VOLUME" in info.controller:
            self._watch(self._start_modifying())
        while settings.resync_seconds > 0:
            await asyncio.sleep(settings.resync_seconds)
            for controller in self.controllers:
                controller.resync()

    async def _start_modifying(self) -> None:
        """On its own, so that classes which cannot be listed hold up no expansion."""
        is_on = self._around.settings.gates.attributes_classes
        if is_on or (is_on is None and await _serves_attributes_classes(self.bindings.client)):
            modifier = ModifyController(self._around, self._hooks)
            self._watch(modifier.classes.run())
            await modifier.classes.synced.wait()
            self._start(modifier)
