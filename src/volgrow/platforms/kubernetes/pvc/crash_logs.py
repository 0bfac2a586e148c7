"""Fetching the logs that may say why a container crashed."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.platforms.kubernetes.containers import ContainerHealth
from volgrow.platforms.kubernetes.crashes import says_no_space
from volgrow.platforms.kubernetes.pvc.objects import PODS, DetailedPod

Logs = dict[tuple[str, str, str], str]  # by namespace, pod and container

_MOST_LOGS = 20
_LOG_QUERY = {"tailLines": "100", "limitBytes": "262144"}
_LOG_SECONDS = 5


async def read_last_logs(client: ApiClient, pods: Iterable[DetailedPod]) -> Logs:
    """The end of each crashing container's last log, as far as it may be read."""
    logs: Logs = {}

    async def read(pod: DetailedPod, container: ContainerHealth) -> None:
        namespace, name = pod.metadata.namespace, pod.metadata.name
        # Until the kubelet replaces a container that has ended, the plain log is still its own.
        query = _LOG_QUERY | {"container": container.name, "previous": str(not container.state.terminated).lower()}
        with suppress(ApiError):
            text = await client.get_text(PODS.path(namespace, name, "log"), query, seconds=_LOG_SECONDS)
            logs[namespace, name, container.name] = text

    silent = [
        (pod, container)
        for pod in pods
        for container in pod.status.crashing
        if container.crash and not says_no_space(container.crash.message)
    ]
    await asyncio.gather(*(read(*each) for each in silent[:_MOST_LOGS]))
    return logs
