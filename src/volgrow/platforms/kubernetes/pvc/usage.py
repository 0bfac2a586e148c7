"""How full the PVCs are: from the kubelets or from Prometheus, and otherwise from a crashing container's last log.

A kubelet's summary, unlike its metrics, says when each sample was taken.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from volgrow.core.errors import CannotLook
from volgrow.core.view import Usage
from volgrow.diagnosis.speaker_facts import last_words
from volgrow.kube.client import ApiClient
from volgrow.kube.decoding import decode
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import Part, Reference
from volgrow.kube.resources import NODES
from volgrow.platforms.kubernetes.objects.full import PODS, ContainerStatus, DetailedPod, parse_time
from volgrow.platforms.kubernetes.pvc.prometheus import Prometheus
from volgrow.platforms.kubernetes.view.index import Key, Logs, Measurement

_NODE_SECONDS = 10
_AT_ONCE = 24  # fewer than the client allows, so that dead nodes leave room for requests to grow
_PODS_PER_LOOK = 20
_LOG_QUERY = {"tailLines": "100", "limitBytes": "262144"}
_LOG_SECONDS = 5


class _VolumeStatistics(Part, frozen=True):
    time: str | None = None
    capacity_bytes: int | None = None
    used_bytes: int | None = None
    available_bytes: int | None = None
    inodes: int | None = None
    inodes_free: int | None = None
    inodes_used: int | None = None
    pvc_ref: Reference | None = None

    @property
    def usage(self) -> Usage | None:
        """None unless the sample is whole: a missing figure must never read as zero."""
        sampled_at = parse_time(self.time)
        if not self.capacity_bytes or self.used_bytes is None or self.available_bytes is None or sampled_at is None:
            return None
        inodes = (self.inodes, self.inodes_free, self.inodes_used) if self.inodes else (None, None, None)
        return Usage(self.capacity_bytes, self.used_bytes, self.available_bytes, sampled_at, *inodes)


class _PodStatistics(Part, frozen=True):
    volume: tuple[_VolumeStatistics, ...] | None = None


class _Summary(Part, frozen=True):
    pods: tuple[_PodStatistics, ...] | None = None


async def _samples(client: ApiClient, node: str) -> list[tuple[Key, Usage]]:
    text = await client.get_text(NODES.path(name=node, subresource="proxy/stats/summary"), seconds=_NODE_SECONDS)
    summary = decode(text.encode(), _Summary, f"read the statistics of node {node}")
    return [
        ((volume.pvc_ref.namespace, volume.pvc_ref.name), usage)
        for pod in summary.pods or ()
        for volume in pod.volume or ()
        if volume.pvc_ref and (usage := volume.usage)
    ]


async def ask_kubelets(client: ApiClient, nodes: Iterable[str], seconds: float | None = None) -> Measurement:
    """One request to each node. `seconds` is for them all, so that a dead one cannot hold up a person."""
    waiting, usage = list(nodes), dict[Key, Usage]()
    failures = {node: f"the statistics of node {node}, which did not answer in time" for node in waiting}
    asked = len(failures)

    async def ask_in_turn() -> None:
        while waiting:
            node = waiting.pop()
            try:
                for key, sample in await _samples(client, node):
                    if key not in usage or sample.sampled_at > usage[key].sampled_at:  # several nodes may mount it
                        usage[key] = sample
                del failures[node]
            except ApiError as error:
                failures[node] = f"the kubelet's statistics: {error}"
                if error.missing_permission:  # which is the same for every node, so the rest are spared
                    failures.update(dict.fromkeys([node, *waiting], f"{failures[node]}, or give --prometheus-url"))
                    waiting.clear()

    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await asyncio.gather(*(ask_in_turn() for _ in range(_AT_ONCE)))
    return Measurement(usage, silent_nodes=failures, is_blind=0 < asked == len(failures))


async def ask_prometheus(
    prometheus: Prometheus, namespace: str | None, name: str | None, *, with_history: bool
) -> Measurement:
    try:
        return await prometheus.read(namespace, name, with_history=with_history)
    except CannotLook as error:
        return Measurement(failure=f"the statistics: {error}", is_blind=True)


def _last_crashes(pod: DetailedPod) -> object:
    return pod.metadata.uid, [(each.name, each.crash) for each in pod.status.crashing]


class LastLogs:
    """A service keeps one, so that it reads each crash once and not at every look."""

    def __init__(self, client: ApiClient) -> None:
        self._client = client
        self._read: dict[Key, object] = {}  # by pod: which crashes its logs are from
        self._logs: Logs = {}

    async def of(self, crashing: Iterable[DetailedPod]) -> Logs:
        """The end of each crashing container's last log, as far as it may be read."""
        pods = {(pod.metadata.namespace, pod.metadata.name): pod for pod in crashing}
        # Those that have waited longest come first, or pods that crash at every look would keep the rest out.
        waiting = [key for key in (*(pods.keys() - self._read.keys()), *self._read) if key in pods]
        news = [key for key in waiting if self._read.get(key) != _last_crashes(pods[key])]
        due = [key for key in news if _silent(pods[key])][:_PODS_PER_LOOK]
        self._read = {key: seen for key, seen in self._read.items() if key in pods and key not in due}
        current = self._read.keys() - news
        self._logs = {key: text for key, text in self._logs.items() if key[:2] in current}
        await asyncio.gather(*(self._fetch(pods[key], container) for key in due for container in _silent(pods[key])))
        self._read |= {key: _last_crashes(pods[key]) for key in due}
        return self._logs

    async def _fetch(self, pod: DetailedPod, container: ContainerStatus) -> None:
        namespace, name = pod.metadata.namespace, pod.metadata.name
        # Until the kubelet replaces a container that has ended, the plain log is still its own.
        query = _LOG_QUERY | {"container": container.name, "previous": str(not container.state.terminated).lower()}
        with suppress(ApiError):
            text = await self._client.get_text(PODS.path(namespace, name, "log"), query, seconds=_LOG_SECONDS)
            self._logs[namespace, name, container.name] = text


def _silent(pod: DetailedPod) -> list[ContainerStatus]:
    """The crashing containers whose termination message does not say it all."""
    return [
        each
        for each in pod.status.crashing
        if each.crash and not any(said.shows_no_space for said in last_words(each.crash.message.splitlines()))
    ]
