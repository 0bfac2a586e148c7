"""The autoscaler as one pass, and as a service."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn

from volgrow.autoscale.metrics import Metrics
from volgrow.autoscale.samples import Doubt
from volgrow.autoscale.scaler import NO_POLICY, Scaler
from volgrow.core.errors import BadInput, CannotLook, Refused, VolgrowError
from volgrow.core.targets import Scope, Target, TargetKind
from volgrow.operations.platforms import check_scope
from volgrow.service.http import serve_http
from volgrow.service.signals import stop_requests
from volgrow.workflow.changes import Change
from volgrow.workflow.fleet import AutoscaleOptions, Fleet
from volgrow.workflow.platform import Dialogue

log = logging.getLogger(__name__)

LEASE_NAME = "volgrow-autoscale"
_SLOWEST_PASS_SECONDS = 600
_FAILURES_SHOWN = 5
_HOW_TO_LIMIT = {
    TargetKind.HOST: "give a filesystem volume a capacity_max in its file, and apply that",
    TargetKind.CLAIM: "give a Bound filesystem claim the annotation volgrow.io/limit",
}

Work = Callable[[], Coroutine[Any, Any, None]]


@dataclass(frozen=True, slots=True, kw_only=True)
class ServiceOptions:
    http_endpoint: str | None = None
    leader_election: bool = False
    lease_namespace: str | None = None


@dataclass(frozen=True, slots=True)
class Pace:
    interval: timedelta
    timeout_seconds: float


def default_pace(target: Target) -> Pace:
    """On the host we do the work ourselves. A cluster finishes a resize whether we wait or not."""
    return Pace(timedelta(seconds=10), 300) if target.kind is TargetKind.HOST else Pace(timedelta(minutes=1), 30)


def check_target(target: Target, scope: Scope, options: AutoscaleOptions, service: ServiceOptions) -> None:
    if target.kind is TargetKind.NOMAD:
        raise Refused(
            "Nomad does not publish how full a volume is, so there is nothing to decide from; "
            "grow it with `volgrow resize nomad/ID SIZE`"
        )
    if target.kind is TargetKind.STATEFULSET:
        raise BadInput("annotate the StatefulSet with volgrow.io/limit, and run `volgrow autoscale pvc`")
    check_scope(target, scope)
    if target.kind is TargetKind.HOST and (options.prometheus_url or options.every_class or service.leader_election):
        raise BadInput(
            "--prometheus-url, --no-annotation-check and --leader-election are for Kubernetes; "
            "try `volgrow autoscale pvc`"
        )


@asynccontextmanager
async def _unwrapped() -> AsyncIterator[None]:
    """A task group wraps errors, and a predictable one must reach the user as itself."""
    try:
        yield
    except ExceptionGroup as group:
        first: Exception = group
        while isinstance(first, ExceptionGroup):
            first = first.exceptions[0]
        if isinstance(first, VolgrowError):
            raise first from first.__cause__
        raise


@asynccontextmanager
async def _open_fleet(
    target: Target, scope: Scope, options: AutoscaleOptions, dialogue: Dialogue, service: ServiceOptions | None
) -> AsyncIterator[tuple[Fleet, Callable[[Work], Coroutine[Any, Any, None]]]]:
    """The fleet, and the way to run work on it once this process may. `service` is None for a single pass."""

    async def at_once(work: Work) -> None:
        await work()

    # Each platform is imported when it is named, so that the cluster's autoscaler does not load gRPC.
    if target.kind is TargetKind.HOST:
        from volgrow.platforms.host import fleet as host

        async with host.open_fleet(target.name, scope, options, dialogue) as fleet:
            yield fleet, at_once
        return

    from volgrow.kube.client import ApiClient
    from volgrow.kube.config import pod_namespace
    from volgrow.kube.events import EventRecorder
    from volgrow.kube.kubeconfig import load_config
    from volgrow.kube.lease import Election, LeaseSettings
    from volgrow.platforms.kubernetes.autoscaling.fleet import PvcFleet
    from volgrow.platforms.kubernetes.autoscaling.informers import ClusterInformers

    async with ApiClient(load_config(scope.kubeconfig, scope.context)) as client:
        await client.check_login()
        cluster = ClusterInformers(client, target.name, scope, None if service else _give_up)
        async with EventRecorder(client, LEASE_NAME) as events:
            claims = PvcFleet(client, cluster, events, target.name, scope, options, dialogue)
            async with cluster.watching():
                # A dry run that took the Lease would stop the real autoscaler.
                if service and service.leader_election and not options.dry_run:
                    lease = LeaseSettings(name=LEASE_NAME, namespace=service.lease_namespace or pod_namespace())
                    yield claims, Election(client, lease, events).run
                else:
                    yield claims, at_once


def _give_up(error: VolgrowError) -> None:
    raise error


async def autoscale_once(target: Target, scope: Scope, options: AutoscaleOptions, dialogue: Dialogue) -> list[Change]:
    """One pass, followed to its end."""
    async with _unwrapped(), _open_fleet(target, scope, options, dialogue, None) as (fleet, _):
        scaler = Scaler(fleet, options, Metrics(), dialogue)
        async with asyncio.TaskGroup() as tasks:
            survey = await scaler.run_pass(tasks)
    volumes = sorted(scaler.tracked.values(), key=lambda tracked: tracked.labels)
    if not any(tracked.verdict != NO_POLICY for tracked in volumes):
        if target.name:
            raise Refused(f"{target} is not set to grow, and never grows without a limit; {_HOW_TO_LIMIT[target.kind]}")
        dialogue.note(f"no volume is set to grow; {_HOW_TO_LIMIT[target.kind]}")
    elif survey.is_blind and not any(tracked.change or tracked.problem for tracked in volumes):
        raise CannotLook(f"no statistics could be read: {survey.failures[0]}")
    for failure in survey.failures[:_FAILURES_SHOWN]:
        dialogue.note(f"no statistics: {failure}")
    for tracked in volumes:
        if tracked.verdict in (NO_POLICY, *Doubt) and not tracked.problem:
            dialogue.note(f"{tracked.subject.view.target}: left alone: {tracked.verdict}")
    return [tracked.outcome for tracked in volumes]


class _Service:
    def __init__(self, target: Target, scope: Scope, options: AutoscaleOptions, service: ServiceOptions) -> None:
        self.metrics = Metrics()
        self._target, self._scope, self._options, self._service = target, scope, options, service
        self._interval_seconds = options.interval.total_seconds()
        self._dialogue = Dialogue(self._never_asked, lambda text: log.debug("Progress", extra={"detail": text}))
        self._active_at: float | None = time.monotonic()  # None on a standby

    @staticmethod
    def _never_asked(question: str, _flag: str) -> None:
        raise Refused(question)

    def health_problem(self) -> str | None:
        silent_seconds = 0 if self._active_at is None else time.monotonic() - self._active_at
        is_late = silent_seconds > self._interval_seconds + _SLOWEST_PASS_SECONDS
        return f"no pass has finished for {silent_seconds:.0f} s" if is_late else None

    async def run(self) -> None:
        async with _open_fleet(self._target, self._scope, self._options, self._dialogue, self._service) as (
            fleet,
            lead,
        ):
            self._active_at = None
            await lead(partial(self._passes, Scaler(fleet, self._options, self.metrics, self._dialogue)))

    async def _passes(self, scaler: Scaler) -> NoReturn:
        log.info("Autoscaling", extra={"target": str(self._target), "dry_run": self._options.dry_run})
        self._active_at = time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            while True:
                due = time.monotonic() + self._interval_seconds
                try:
                    survey = await scaler.run_pass(tasks)
                except VolgrowError as error:
                    log.warning("A pass failed", extra={"error": str(error)})
                else:
                    self._active_at = time.monotonic()
                    for failure in survey.failures[:_FAILURES_SHOWN]:
                        log.warning("No statistics", extra={"error": failure, "sources": len(survey.failures)})
                await asyncio.sleep(due - time.monotonic())


async def autoscale(target: Target, scope: Scope, options: AutoscaleOptions, service: ServiceOptions) -> None:
    """Run until SIGTERM or SIGINT. Every step may be repeated, so stopping does not wait for a resize."""
    autoscaler = _Service(target, scope, options, service)
    async with _unwrapped(), AsyncExitStack() as stack:
        stop = stack.enter_context(stop_requests())
        if service.http_endpoint:
            checks = {"/healthz": autoscaler.health_problem}
            await stack.enter_async_context(serve_http(service.http_endpoint, autoscaler.metrics.registry, checks))
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(autoscaler.run(), name="autoscale")
            await stop.wait()
            running.cancel()
