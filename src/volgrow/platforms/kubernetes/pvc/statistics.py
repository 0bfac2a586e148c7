"""Filesystem sizes and use from a kubelet. Its summary, unlike its metrics, says when each sample was taken."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from volgrow.core.view import Usage
from volgrow.kube.client import ApiClient
from volgrow.kube.decoding import decode
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import Part, Reference
from volgrow.kube.resources import NODES
from volgrow.platforms.kubernetes.pvc.objects import parse_time
from volgrow.platforms.kubernetes.pvc.surroundings import Key

_NODE_SECONDS = 10
_AT_ONCE = 24  # fewer than the client allows, so that dead nodes leave room for requests to grow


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


@dataclass(slots=True)
class KubeletPoll:
    """One request to each node. What has been heard so far survives a cancellation."""

    client: ApiClient
    waiting: list[str]  # the nodes not asked yet
    usage: dict[Key, Usage] = field(default_factory=dict)  # the newest sample of each claim, on whichever node
    answered: set[str] = field(default_factory=set)
    failures: dict[str, ApiError] = field(default_factory=dict)

    async def run(self, on_failure: Callable[[ApiError], None] = lambda _: None) -> None:
        async def ask_in_turn() -> None:
            while self.waiting:
                node = self.waiting.pop()
                try:
                    self._keep_newest(await _samples(self.client, node))
                    self.answered.add(node)
                except ApiError as error:
                    self.failures[node] = error
                    on_failure(error)

        await asyncio.gather(*(ask_in_turn() for _ in range(_AT_ONCE)))

    def _keep_newest(self, samples: list[tuple[Key, Usage]]) -> None:
        for key, usage in samples:
            if key not in self.usage or usage.sampled_at > self.usage[key].sampled_at:
                self.usage[key] = usage
