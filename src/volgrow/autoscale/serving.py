"""What the autoscaler and the monitor share as services: HTTP routes, and an end on request."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from prometheus_client import CollectorRegistry

from volgrow.core.errors import VolgrowError
from volgrow.service.http import HealthCheck, serve_http
from volgrow.service.signals import stop_requests
from volgrow.workflow.fleet import Work

SLOWEST_PASS_SECONDS = 600


@asynccontextmanager
async def unwrapped() -> AsyncIterator[None]:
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


async def serve(work: Work, http_endpoint: str | None, registry: CollectorRegistry, health: HealthCheck) -> None:
    """Run until SIGTERM or SIGINT."""
    async with unwrapped(), AsyncExitStack() as stack:
        stop = stack.enter_context(stop_requests())
        if http_endpoint is not None:
            await stack.enter_async_context(serve_http(http_endpoint, registry, {"/healthz": health}))
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(work(), name="service")
            await stop.wait()
            running.cancel()
