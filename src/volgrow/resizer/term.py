"""One term of work: from having both the driver and the Lease until either is lost, or the process stops."""

import asyncio
import logging
from collections.abc import Coroutine
from dataclasses import replace
from functools import partial
from typing import Any

from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.events import EventRecorder
from volgrow.kube.resources import Resource
from volgrow.kube.work_queue import QueueHooks
from volgrow.platforms.kubernetes.objects.minimal import ATTRIBUTES_CLASSES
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


async def _attributes_classes(client: ApiClient) -> Resource[object] | None:
    """Kubernetes 1.31 to 1.33 have them only as v1beta1, if at all."""
    for resource in (ATTRIBUTES_CLASSES, replace(ATTRIBUTES_CLASSES, api_version="storage.k8s.io/v1beta1")):
        try:
            if await client.until_answered(partial(client.serves, resource)):
                return resource
        except ApiError as error:  # an account may be barred from discovery alone
            client.report(error)
            return resource
    return None


class Term:
    """Each term lists everything afresh and remembers nothing from the one before, like a restarted process."""

    def __init__(
        self,
        settings: ResizerSettings,
        bindings: Bindings,
        driver: ServedDriver,
        events: EventRecorder,
        hooks: QueueHooks,
    ) -> None:
        self.bindings = bindings
        self.is_working = False
        self._around = ControllerContext(settings, self.bindings, PodWatches(bindings.client), driver, events)
        self._hooks = hooks
        self._watches: list[asyncio.Task[Any]] = []
        self.expander = ExpandController(self._around, hooks)
        self.controllers: list[Controller] = []

    async def run(self, ending: asyncio.Event) -> None:
        """Work until `ending` is set, then finish the passes under way."""
        async with asyncio.TaskGroup() as self._tasks:
            self._watch(self.bindings.run())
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
        if "MODIFY_VOLUME" in info.controller and settings.gates.attributes_classes:
            self._watch(self._start_modifying())
        while settings.resync_seconds > 0:
            await asyncio.sleep(settings.resync_seconds)
            for controller in list(self.controllers):
                await controller.resync()

    async def _start_modifying(self) -> None:
        """On its own, so that classes which cannot be listed hold up no expansion."""
        classes = await _attributes_classes(self.bindings.client)
        if classes is None:
            log.warning("Modifying no volumes, since the API server has no VolumeAttributesClass in v1 or v1beta1")
            return
        modifier = ModifyController(self._around, self._hooks, classes)
        self._watch(modifier.classes.run())
        await modifier.classes.synced.wait()
        self._start(modifier)
