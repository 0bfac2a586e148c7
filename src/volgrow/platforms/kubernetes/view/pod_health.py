"""What pods say about a PVC: a workload that crashes for want of space, and a resizer that is not running.

The kubelet has no statistics for a pod whose containers are all down.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import PurePosixPath

from volgrow.core.durations import format_age, parse_duration
from volgrow.core.errors import BadInput
from volgrow.core.text import one_line, shorten
from volgrow.diagnosis.masking import mask_secrets
from volgrow.platforms.kubernetes.causes.facts import Crash
from volgrow.platforms.kubernetes.objects.full import DetailedPod, parse_time
from volgrow.platforms.kubernetes.view.index import Key, ObjectIndex

_PATH = re.compile(r"(?<![\w./:])/[\w.][\w./-]*")
_LINE_LENGTH = 300

LEASE_LAPSE = timedelta(seconds=90)  # well beyond any usual duration, and the time that a standby takes
_SIDECAR = re.compile(
    "attacher|provisioner|snapshot|resizer|liveness|registrar|health|metrics|proxy|syncer|addons|modifier"
)
_BACKOFF_FLAG = re.compile(r"(?<!\S)--?retry-interval-max[= ](\S{1,30})")


def crashes_of(
    pods: Iterable[DetailedPod], pvc_name: str, logs: Mapping[tuple[str, str, str], str], since: datetime | None
) -> tuple[Crash, ...]:
    """`since` is when the PVC last grew. A container that failed before then has only to be restarted."""
    crashes = (crash for pod in pods if pod.status.crashing for crash in _crashes(pod, pvc_name, logs))
    return tuple(crash for crash in crashes if since is None or crash.at is None or crash.at > since)


def _crashes(pod: DetailedPod, pvc_name: str, logs: Mapping[tuple[str, str, str], str]) -> Iterator[Crash]:
    from volgrow.diagnosis.speaker_facts import last_words  # most views have no crash, and need no such tables

    pvcs = {volume.name: source.claim_name for volume, source in zip(pod.spec.volumes, pod.claims(), strict=True)}
    mounts = {each.name: each.volume_mounts for each in (*pod.spec.init_containers, *pod.spec.containers)}
    for container in pod.status.crashing:
        places = {mount.mount_path: pvcs.get(mount.name) for mount in mounts.get(container.name, ())}
        if (stop := container.crash) is None or (places and pvc_name not in places.values()):
            continue
        log = logs.get((pod.metadata.namespace, pod.metadata.name, container.name), "")
        lines = [shorten(line, _LINE_LENGTH) for line in f"{log}\n{stop.message}".splitlines()]
        own = [place for place, name in places.items() if name == pvc_name]
        said = last_words([line for line in lines if _may_be_about(line, places, pvc_name)], own)
        line = next((each.line for each in said if each.shows_no_space), None)
        yield Crash(
            pod.metadata.name,
            container.name,
            parse_time(stop.finished_at),
            container.restart_count,
            has_restarted=container.state.terminated is None,
            no_space=line and one_line(mask_secrets(line)),
            is_sole_volume=set(filter(None, (places or pvcs).values())) == {pvc_name},
            said=None if line else next(iter(said), None),
        )


def _may_be_about(line: str, places: Mapping[str, str | None], pvc_name: str) -> bool:
    """False if the line names a path on another volume, and none on this one."""
    owners = set()
    for path in map(PurePosixPath, _PATH.findall(line)):
        enclosing = [place for place in places if path.is_relative_to(place)]
        if enclosing:
            owners.add(places.get(max(enclosing, key=len)))
    return not places or not owners or pvc_name in owners


def find_resizer(
    index: ObjectIndex, driver: str | None, active_at: datetime | None, now: datetime
) -> tuple[Key | None, tuple[str, ...]]:
    """The pod that holds the driver's Lease, and the signs that no resizer is running."""
    leases = index.leases_of(driver)
    renewals = [(renewed, lease) for lease in leases if (renewed := parse_time(lease.spec.renew_time))]
    if not renewals:
        # Nothing ties a resizer to its driver, so a broken one counts only while no resizer has touched the claim.
        broken = [key for key in index.resizer_pods if active_at is None and _troubles(index, key)]
        troubles = [f"{each} (it may serve another driver)" for key in broken for each in _troubles(index, key)]
        return (broken[0] if broken else None), tuple(troubles)
    renewed, lease = max(renewals, key=lambda each: each[0])
    holder = lease.metadata.namespace, lease.spec.holder_identity
    pod = holder if holder in index.resizer_pods else None
    # A Lease outlives the use of leader election, so later work on the claim overrules it.
    if now - renewed < LEASE_LAPSE or (active_at is not None and active_at - renewed > LEASE_LAPSE):
        return pod, ()
    return pod, (f"the Lease {lease.key} was last renewed {format_age(now - renewed)} ago", *_troubles(index, pod))


def _troubles(index: ObjectIndex, key: Key | None) -> list[str]:
    if key is None:
        return []
    containers = index.resizer_pods[key].status.resizers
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
