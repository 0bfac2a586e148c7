"""Reading what surrounds some claims. What cannot be read is noted, and never stops a diagnosis.

One PVC costs a few small reads. Several cost at most one list of each kind, however many they are.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime

from volgrow.core.errors import CannotLook
from volgrow.diagnosis.situation import Stage
from volgrow.kube.client import ApiClient
from volgrow.kube.decoding import Undecodable
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import Object
from volgrow.kube.resources import SECRETS, Resource
from volgrow.platforms.kubernetes.pvc import objects
from volgrow.platforms.kubernetes.pvc.crash_logs import read_last_logs
from volgrow.platforms.kubernetes.pvc.evidence import attachments_matter, pods_may_have_errors, read_resizer_log
from volgrow.platforms.kubernetes.pvc.objects import DetailedPvc
from volgrow.platforms.kubernetes.pvc.prometheus import Prometheus
from volgrow.platforms.kubernetes.pvc.shared_lists import SharedLists
from volgrow.platforms.kubernetes.pvc.statistics import KubeletPoll
from volgrow.platforms.kubernetes.pvc.surroundings import Key, Surroundings
from volgrow.platforms.kubernetes.pvc.views import class_name_of, pvc_key, pvc_view
from volgrow.platforms.kubernetes.resizer_lease import resizer_lease_name
from volgrow.platforms.kubernetes.situation import PvcSituation
from volgrow.workflow.statistics import PrometheusSource

_STATISTICS_SECONDS = 5  # for all nodes together, so that a dead one cannot hold up the answer


class Reader:
    def __init__(
        self,
        client: ApiClient,
        claims: Sequence[DetailedPvc],
        command_flags: tuple[str, ...],
        lists: SharedLists | None,
    ) -> None:
        self._lists = lists
        self.around = Surroundings(command_flags=command_flags)
        self.seconds_until_full: dict[Key, float] = {}
        self._client = client
        self._claims = claims
        namespaces = {claim.metadata.namespace for claim in claims}
        self._namespace = namespaces.pop() if len(namespaces) == 1 else None

    async def read_objects(self, now: datetime) -> None:
        claims = self._claims
        await asyncio.gather(
            self._named(objects.PVS, (claim.spec.volume_name for claim in claims)),
            self._named(objects.STORAGE_CLASSES, map(class_name_of, claims)),
            self._list(objects.PODS, self._namespace),
            *([self._list(objects.STATEFULSETS, self._namespace)] if any(map(_has_ordinal, claims)) else []),
        )
        unfinished = [(claim, self._situation(claim, now)) for claim in claims if _may_be_unfinished(claim)]
        before_node = [each for _, each in unfinished if each.stage in (Stage.REQUESTED, Stage.CONTROLLER)]
        at_node = [claim for claim, each in unfinished if each.stage is Stage.NODE]
        at_node += filter(self._pods_may_have_errors, claims)
        if not (before_node or at_node):
            return
        name = f",involvedObject.name={claims[0].metadata.name}" if len(claims) == 1 and not self._lists else ""
        reads = [self._list(objects.EVENTS, self._namespace, f"involvedObject.kind=PersistentVolumeClaim{name}")]
        if any(each.faults or not each.request_is_moments_old for each in before_node):
            reads.append(self._list(objects.LEASES, None, "metadata.namespace!=kube-node-lease"))
        if at_node:
            nodes = [pod.spec.node_name for claim in at_node for pod in self.around.pods_using(pvc_key(claim))]
            reads.append(self._list(objects.EVENTS, self._namespace, "involvedObject.kind=Pod,type=Warning"))
            reads += [self._named(objects.NODES, nodes), self._named(objects.CSI_NODES, nodes)]
        await asyncio.gather(*reads)
        failing = (claim for claim in at_node if self.around.pod_events(pvc_key(claim), claim.spec.volume_name))
        doubtful = (*(claim for claim, _ in unfinished), *failing)
        if any(attachments_matter(self._situation(claim, now)) for claim in doubtful):
            await self._list(objects.ATTACHMENTS, None)
        if len(claims) == 1 and before_node:
            await self._about_one_resizer(before_node[0])
            await read_resizer_log(self._client, self.around, self._situation(claims[0], now))

    def _situation(self, claim: DetailedPvc, now: datetime) -> PvcSituation:
        return PvcSituation(pvc_view(claim, now, self.around))

    def _pods_may_have_errors(self, claim: DetailedPvc) -> bool:
        has_grown = claim.status.allocated_resources.storage is not None
        return pods_may_have_errors(self.around.pods_using(pvc_key(claim)), has_grown=has_grown)

    async def read_usage(self) -> None:
        """One request to each node that has one of the claims mounted."""
        pods = (pod for claim in self._claims for pod in self.around.pods_using(pvc_key(claim)))
        nodes = {pod.spec.node_name for pod in pods} - {""}
        poll = KubeletPoll(self._client, list(nodes))

        def stop_if_forbidden(error: ApiError) -> None:
            if error.missing_permission:
                poll.failures.update(dict.fromkeys(poll.waiting, error))
                poll.waiting.clear()

        with suppress(TimeoutError):
            async with asyncio.timeout(_STATISTICS_SECONDS):
                await poll.run(stop_if_forbidden)
        self.around.usage = poll.usage
        for node in nodes - poll.answered:
            late = f"the statistics of node {node}, which did not answer in time"
            error = poll.failures.get(node)
            hint = ", or give --prometheus-url" if error and error.missing_permission else ""
            self.around.silent_nodes[node] = f"the kubelet's statistics: {error}{hint}" if error else late

    async def read_history(self, source: PrometheusSource) -> None:
        """One query, in place of the kubelets."""
        prometheus, name = Prometheus(source), self._claims[0].metadata.name if len(self._claims) == 1 else None
        try:
            found = await prometheus.read(self._namespace, name, with_history=True)
        except CannotLook as error:
            self.around.unseen["statistics"] = f"the statistics: {error}"
            return
        self.around.usage, self.seconds_until_full = found.usage, found.seconds_until_full
        if not found.usage:
            self.around.unseen["statistics"] = f"the statistics: {prometheus.name} has no kubelet_volume_stats for this"

    async def read_crashes(self) -> None:
        """For the PVCs that have no statistics. Events tell whether one has grown since the crash."""
        blind = [key for key in map(pvc_key, self._claims) if key not in self.around.usage]
        pods = {pod.key: pod for key in blind for pod in self.around.pods_using(key) if pod.status.crashing}
        if pods and "Event" not in self.around.complete:
            await self._list(objects.EVENTS, self._namespace, "involvedObject.kind=PersistentVolumeClaim")
        self.around.last_logs = await read_last_logs(self._client, pods.values())

    async def _about_one_resizer(self, situation: PvcSituation) -> None:
        reads = []
        if situation.cluster.expand_secret:
            reads.append(self._note_secret(situation.cluster.expand_secret))
        has_lease = resizer_lease_name(situation.view.driver or "") in self.around.leases
        if situation.stage is Stage.REQUESTED and not situation.request_is_moments_old and not has_lease:
            reads.append(self._resizer_pods(None))
        elif namespaces := {lease.metadata.namespace for each in self.around.leases.values() for lease in each}:
            reads += [self._resizer_pods(namespace) for namespace in namespaces]
        await asyncio.gather(*reads)

    async def _resizer_pods(self, namespace: str | None) -> None:
        try:
            await self._each(objects.PODS, namespace, None, self.around.add)
        except ApiError as error:
            self.around.unseen["resizer"] = f"the resizer's pod: {error}"

    async def _note_secret(self, secret: Key) -> None:
        if (exists := await secret_exists(self._client, secret)) is not None:
            self.around.secret_exists[secret] = exists

    async def _named(self, resource: Resource[Object], names: Iterable[str | None]) -> None:
        wanted = set(filter(None, names))
        if len(wanted) > 1:
            await self._list(resource, None, only=wanted)
        elif wanted:
            try:
                if found := await self._client.find(resource, wanted.pop()):
                    self.around.add(found)
                self.around.complete.add(resource.kind)
            except ApiError as error:
                self.around.unseen[resource.kind] = f"{resource.plural}: {error}"

    async def _list(
        self, resource: Resource[Object], namespace: str | None, fields: str | None = None, only: set[str] | None = None
    ) -> None:
        def index(found: Object) -> None:
            if only is None or found.metadata.name in only:
                self.around.add(found)

        try:
            undecodable = await self._each(resource, namespace, fields, index)
        except ApiError as error:
            self.around.unseen[resource.kind] = f"{resource.plural}: {error}"
            return
        if undecodable:
            self.around.unseen[resource.kind] = f"{resource.plural}: {undecodable[0].key} is unreadable"
        else:
            self.around.complete.add(resource.kind)

    async def _each(
        self, resource: Resource[Object], namespace: str | None, fields: str | None, take: Callable[[Object], None]
    ) -> list[Undecodable]:
        """A command that looks only once keeps nothing that it does not need, so a sweep stays small."""
        if self._lists is None:
            return (await self._client.list(resource, namespace, fields=fields, keep=take)).undecodable
        for found in await self._lists.read(resource, namespace, fields):
            take(found)
        return []


async def secret_exists(client: ApiClient, secret: Key) -> bool | None:
    """None if we may not look. Only the Secret's metadata is decoded."""
    namespace, name = secret
    try:
        return await client.find(SECRETS, name, namespace) is not None
    except ApiError:
        return None


def _may_be_unfinished(claim: DetailedPvc) -> bool:
    """A quick test, which spares a sweep from building most of its views twice."""
    status = claim.status
    is_marked = bool(status.conditions or status.allocated_resource_statuses.storage)
    return is_marked or status.capacity != claim.spec.resources.requests


def _has_ordinal(claim: DetailedPvc) -> bool:
    return claim.metadata.name.rpartition("-")[2].isdecimal()
