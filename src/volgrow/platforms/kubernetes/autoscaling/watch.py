"""A cluster's claims for the monitor. Every object is watched, so a look asks for statistics and nothing else."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import timedelta

from volgrow.core.errors import NotFound
from volgrow.core.targets import Scope
from volgrow.diagnosis.causes.full import predates_expansion
from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.kubeconfig import load_config
from volgrow.kube.objects import Object
from volgrow.kube.resources import Resource
from volgrow.platforms.kubernetes.autoscaling.informers import named
from volgrow.platforms.kubernetes.autoscaling.last_logs import LastLogs
from volgrow.platforms.kubernetes.autoscaling.measuring import Measurement, ask_kubelets, ask_prometheus
from volgrow.platforms.kubernetes.facts import PvcView
from volgrow.platforms.kubernetes.pvc import objects
from volgrow.platforms.kubernetes.pvc.objects import DetailedPvc
from volgrow.platforms.kubernetes.pvc.prometheus import Prometheus, with_forecast
from volgrow.platforms.kubernetes.pvc.shared_lists import SharedLists
from volgrow.platforms.kubernetes.pvc.surroundings import Surroundings
from volgrow.platforms.kubernetes.pvc.views import pvc_key, pvc_view
from volgrow.platforms.kubernetes.situation import PvcSituation
from volgrow.workflow.fleet import taking_turns
from volgrow.workflow.platform import PlatformOptions
from volgrow.workflow.watching import STATISTICS, Sighting

log = logging.getLogger(__name__)

_LONGEST_RELIST_SECONDS = 60  # for a kind whose watch has failed, or is not allowed
_SOONEST_REMEASURE_SECONDS = 2  # times are whole seconds, so a sooner sample would be discarded too
# Leases change all the time and the rest seldom, so the next interval is soon enough for them.
_WORTH_A_LOOK = (objects.PVCS, objects.PVS, objects.PODS, objects.EVENTS)
_AROUND: tuple[tuple[Resource[Object], str | None], ...] = (
    (objects.PVS, None),
    (objects.PODS, None),
    (objects.EVENTS, "involvedObject.kind=PersistentVolumeClaim"),
    (objects.EVENTS, "involvedObject.kind=Pod,type=Warning"),
    (objects.LEASES, "metadata.namespace!=kube-node-lease"),
    (objects.STATEFULSETS, None),
    (objects.STORAGE_CLASSES, None),
    (objects.NODES, None),
    (objects.CSI_NODES, None),
    (objects.ATTACHMENTS, None),
)


class PvcWatch:
    def __init__(
        self, client: ApiClient, name: str | None, scope: Scope, options: PlatformOptions, interval: timedelta
    ) -> None:
        self._client, self._name, self._interval_seconds = client, name, interval.total_seconds()
        self._namespace, self._selector = scope.namespace_or(client.config.namespace), scope.selector
        self._prometheus = options.prometheus and Prometheus(options.prometheus)
        self._measured, self._measured_at, self._logs = Measurement(), -math.inf, LastLogs(client)
        self._changed, self._measure_at, self._is_failing = asyncio.Event(), -math.inf, False
        self.lists = SharedLists(client, min(self._interval_seconds, _LONGEST_RELIST_SECONDS), self._note_change)

    def _note_change(self, resource: Resource[Object]) -> None:
        if resource in _WORTH_A_LOOK:
            self._changed.set()

    async def wait(self, seconds: float) -> None:
        until_statistics = self._measure_at - time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds if self._is_failing else min(seconds, until_statistics)):
                await self._changed.wait()

    async def look(self) -> Sighting:
        self._is_failing = True
        await self._claims()  # without them, nothing else is worth asking for
        self._is_failing = False
        if time.monotonic() >= self._measure_at:
            await self._measure()  # before the objects, since it may be slow and they must be the newer
        self._changed.clear()
        around, unseen = await self._surroundings()
        claims, measured = await self._claims(), self._measured
        await self._logs.add_to(around, (key for key in map(pvc_key, claims) if key not in measured.usage))
        now = self._client.now()
        views = (
            with_forecast(self._remeasuring(pvc_view(claim, now, around)), measured.seconds_until_full)
            for claim in claims
        )
        unseen |= {STATISTICS} if measured.failures else set()
        return Sighting(views, tuple(sorted(unseen)), has_forecasts=self._prometheus is not None)

    def _remeasuring(self, view: PvcView) -> PvcView:
        """A discarded sample is replaced soon. The wait grows with the change's age, since kubelets cache."""
        if view.expanded_at and view.usage and predates_expansion(PvcSituation(view)):
            seconds = max(abs((view.now - view.expanded_at).total_seconds()), _SOONEST_REMEASURE_SECONDS)
            self._measure_at = min(self._measure_at, self._measured_at + seconds)
        return view

    async def _claims(self) -> list[DetailedPvc]:
        claims = list(await self.lists.read(objects.PVCS, self._namespace, named(self._name), self._selector))
        if self._name and not claims:
            raise NotFound(f"pvc/{self._name} does not exist in namespace {self._namespace}")
        return claims

    async def _surroundings(self) -> tuple[Surroundings, set[str]]:
        around, unseen = Surroundings(usage=self._measured.usage), set()
        for resource, fields in _AROUND:
            namespace = None if resource is objects.LEASES else self._namespace  # a resizer's is in its own
            try:
                async for found in taking_turns(list(await self.lists.read(resource, namespace, fields))):
                    around.add(found)
                around.complete.add(resource.kind)
            except ApiError as error:
                self._client.report(error)
                around.unseen[resource.kind] = f"{resource.plural}: {error}"
                unseen.add(resource.plural)
        return around, unseen

    async def _measure(self) -> None:
        self._measured_at, failed_before = time.monotonic(), self._measured.failures
        self._measure_at = self._measured_at + self._interval_seconds
        if self._prometheus:
            self._measured = await ask_prometheus(self._prometheus, self._namespace, self._name, with_history=True)
        else:
            self._measured = await self._ask_kubelets()
        for source, failure in self._measured.failures.items():
            if source not in failed_before:
                log.warning("No statistics", extra={"error": failure})

    async def _ask_kubelets(self) -> Measurement:
        """Those that have a claim mounted, or all of them for a role that may not see pods."""
        try:
            try:
                pods = await self.lists.read(objects.PODS, self._namespace)
                nodes = {pod.spec.node_name for pod in pods if pod.spec.volumes and not pod.has_ended} - {""}
            except ApiError:
                nodes = {node.metadata.name for node in await self.lists.read(objects.NODES, self._namespace)}
        except ApiError as error:
            return Measurement(failures={None: str(error)})
        return await ask_kubelets(self._client, nodes)


@asynccontextmanager
async def open_watch(
    name: str | None, scope: Scope, options: PlatformOptions, interval: timedelta
) -> AsyncIterator[PvcWatch]:
    async with ApiClient(load_config(scope.kubeconfig, scope.context)) as client:
        await client.check_login()
        watch = PvcWatch(client, name, scope, options, interval)
        async with aclosing(watch.lists):
            yield watch
