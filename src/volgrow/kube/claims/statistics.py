"""Filesystem sizes and use from a kubelet. Its summary, unlike its metrics, says when each sample was taken."""

from volgrow.core.view import Usage
from volgrow.kube.claims.objects import parse_time
from volgrow.kube.client import ApiClient
from volgrow.kube.decoding import decode
from volgrow.kube.objects import Part, Reference
from volgrow.kube.resources import NODES


class _VolumeStatistics(Part, frozen=True):
    time: str | None = None
    capacity_bytes: int | None = None
    used_bytes: int | None = None
    available_bytes: int | None = None
    inodes: int | None = None
    inodes_free: int | None = None
    pvc_ref: Reference | None = None

    @property
    def usage(self) -> Usage | None:
        """None unless the sample is whole: a missing figure must never read as zero."""
        sampled_at = parse_time(self.time)
        if not self.capacity_bytes or self.used_bytes is None or self.available_bytes is None or sampled_at is None:
            return None
        inodes = (self.inodes, self.inodes_free) if self.inodes else (None, None)
        return Usage(self.capacity_bytes, self.used_bytes, self.available_bytes, sampled_at, *inodes)


class _PodStatistics(Part, frozen=True):
    volume: tuple[_VolumeStatistics, ...] | None = None


class _Summary(Part, frozen=True):
    pods: tuple[_PodStatistics, ...] | None = None


async def node_usage(client: ApiClient, node: str, *, seconds: float = 10) -> dict[tuple[str, str], Usage]:
    """The newest sample of each claim mounted on the node, by namespace and name. A failure raises `ApiError`."""
    text = await client.get_text(NODES.path(name=node, subresource="proxy/stats/summary"), seconds=seconds)
    summary = decode(text.encode(), _Summary, f"read the statistics of node {node}")
    samples = [
        ((volume.pvc_ref.namespace, volume.pvc_ref.name), usage)
        for pod in summary.pods or ()
        for volume in pod.volume or ()
        if volume.pvc_ref and (usage := volume.usage)
    ]
    return dict(sorted(samples, key=lambda sample: sample[1].sampled_at))
