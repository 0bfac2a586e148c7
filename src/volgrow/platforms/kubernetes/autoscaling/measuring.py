"""The statistics of a whole fleet for one pass: one query to Prometheus, or one request to each kubelet."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from volgrow.core.errors import CannotLook
from volgrow.core.view import Usage
from volgrow.kube.client import ApiClient
from volgrow.platforms.kubernetes.pvc.prometheus import Prometheus
from volgrow.platforms.kubernetes.pvc.statistics import KubeletPoll
from volgrow.platforms.kubernetes.pvc.surroundings import Key


@dataclass(frozen=True, slots=True)
class Measurement:
    usage: dict[Key, Usage] = field(default_factory=dict)
    seconds_until_full: dict[Key, float] = field(default_factory=dict)
    failures: dict[str | None, str] = field(default_factory=dict)  # by node; None stands for every one
    is_blind: bool = False  # no source answered


async def ask_prometheus(
    prometheus: Prometheus, namespace: str | None, claim: str | None, *, with_history: bool
) -> Measurement:
    try:
        found = await prometheus.read(namespace, claim, with_history=with_history)
    except CannotLook as error:
        return Measurement(failures={None: str(error)}, is_blind=True)
    return Measurement(found.usage, found.seconds_until_full)


async def ask_kubelets(client: ApiClient, nodes: Iterable[str]) -> Measurement:
    poll = KubeletPoll(client, list(nodes))
    # A missing permission is the same for every node, so the rest are spared.
    await poll.run(lambda error: poll.waiting.clear() if error.missing_permission else None)
    failures = {None if error.missing_permission else node: str(error) for node, error in poll.failures.items()}
    return Measurement(poll.usage, failures=failures, is_blind=bool(failures) and not poll.answered)
