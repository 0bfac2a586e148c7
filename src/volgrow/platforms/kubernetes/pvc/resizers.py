"""What a cluster shows of a driver's resizer: its pod, its flags, and the signs that it is not running."""

import re
from contextlib import suppress
from datetime import datetime, timedelta

from volgrow.core.durations import format_age, parse_duration
from volgrow.core.errors import BadInput
from volgrow.platforms.kubernetes.pvc.objects import DetailedPod, parse_time
from volgrow.platforms.kubernetes.pvc.surroundings import Key, Surroundings

LEASE_LAPSE = timedelta(seconds=90)  # well beyond any usual duration, and the time that a standby takes
_SIDECAR = re.compile(
    "attacher|provisioner|snapshot|resizer|liveness|registrar|health|metrics|proxy|syncer|addons|modifier"
)
_BACKOFF_FLAG = re.compile(r"(?<!\S)--?retry-interval-max[= ](\S{1,30})")


def find_resizer(
    around: Surroundings, driver: str | None, active_at: datetime | None, now: datetime
) -> tuple[Key | None, tuple[str, ...]]:
    """The pod that holds the driver's Lease, and the signs that no resizer is running."""
    leases = around.leases_of(driver)
    renewals = [(renewed, lease) for lease in leases if (renewed := parse_time(lease.spec.renew_time))]
    if not renewals:
        # Nothing ties a resizer to its driver, so a broken one counts only while no resizer has touched the claim.
        broken = [key for key in around.resizer_pods if active_at is None and _troubles(around, key)]
        troubles = [f"{each} (it may serve another driver)" for key in broken for each in _troubles(around, key)]
        return (broken[0] if broken else None), tuple(troubles)
    renewed, lease = max(renewals, key=lambda each: each[0])
    identity = lease.spec.holder_identity  # a pod's name, to which release 0.1.0 of our resizer added a suffix
    holders = [(lease.metadata.namespace, name) for name in (identity, identity.rpartition("-")[0])]
    pod = next((holder for holder in holders if holder in around.resizer_pods), None)
    # A Lease outlives the use of leader election, so later work on the claim overrules it.
    if now - renewed < LEASE_LAPSE or (active_at is not None and active_at - renewed > LEASE_LAPSE):
        return pod, ()
    return pod, (f"the Lease {lease.key} was last renewed {format_age(now - renewed)} ago", *_troubles(around, pod))


def _troubles(around: Surroundings, key: Key | None) -> list[str]:
    if key is None:
        return []
    containers = around.resizer_pods[key].status.resizers
    return [f"container {each.name} of pod {'/'.join(key)}: {each.trouble}" for each in containers if each.trouble]


def driver_container(pod: DetailedPod) -> str | None:
    """The one container of the resizer's pod that is not a sidecar."""
    resizers = {each.name for each in pod.status.resizers}
    names = [each.name for each in pod.spec.containers if each.name not in resizers and not _SIDECAR.search(each.name)]
    return names[0] if len(names) == 1 else None


def longest_backoff(pod: DetailedPod) -> timedelta | None:
    resizers = {each.name for each in pod.status.resizers}
    for container in pod.spec.containers:
        if container.name in resizers and (
            found := _BACKOFF_FLAG.search(" ".join((*container.command, *container.args)))
        ):
            with suppress(BadInput, OverflowError):
                return timedelta(seconds=parse_duration(found[1]))
    return None
