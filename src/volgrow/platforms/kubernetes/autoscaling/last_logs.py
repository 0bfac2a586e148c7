"""The last logs of crashing containers, for a service, which must read each crash once and not at every pass."""

from collections.abc import Iterable

from volgrow.kube.client import ApiClient
from volgrow.platforms.kubernetes.pvc.crash_logs import Logs, read_last_logs
from volgrow.platforms.kubernetes.pvc.objects import DetailedPod
from volgrow.platforms.kubernetes.pvc.surroundings import Key, Surroundings

_PODS_PER_PASS = 10


def _last_crashes(pod: DetailedPod) -> object:
    return pod.metadata.uid, [(each.name, each.crash) for each in pod.status.crashing]


class LastLogs:
    def __init__(self, client: ApiClient) -> None:
        self._client = client
        self._read: dict[Key, object] = {}  # by pod: which crashes its logs are from
        self._logs: Logs = {}

    async def add_to(self, around: Surroundings, unmeasured: Iterable[Key]) -> None:
        """For the pods that use those claims."""
        pods = {
            (pod.metadata.namespace, pod.metadata.name): pod
            for claim in unmeasured
            for pod in around.pods_using(claim)
            if pod.status.crashing
        }
        # Those that have waited longest come first, or pods that crash at every pass would keep the rest out.
        waiting = [key for key in (*(pods.keys() - self._read.keys()), *self._read) if key in pods]
        news = [key for key in waiting if self._read.get(key) != _last_crashes(pods[key])]
        due = news[:_PODS_PER_PASS]
        self._read = {key: seen for key, seen in self._read.items() if key in pods and key not in due}
        current = self._read.keys() - news
        self._logs = {key: text for key, text in self._logs.items() if key[:2] in current}
        self._logs |= await read_last_logs(self._client, (pods[key] for key in due))
        self._read |= {key: _last_crashes(pods[key]) for key in due}
        around.last_logs = self._logs
