"""What crashing pods say about a PVC. The kubelet has no statistics for a pod whose containers are all down."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import PurePosixPath

from volgrow.core.text import one_line, shorten
from volgrow.diagnosis.masking import mask_secrets
from volgrow.platforms.kubernetes.crashes import Crash, says_no_space
from volgrow.platforms.kubernetes.pvc.objects import DetailedPod, parse_time

_PATH = re.compile(r"(?<![\w./:])/[\w.][\w./-]*")
_LINE_LENGTH = 300


def crashes_of(
    pods: Iterable[DetailedPod], pvc_name: str, logs: Mapping[tuple[str, str, str], str], since: datetime | None
) -> tuple[Crash, ...]:
    """`since` is when the PVC last grew. A container that failed before then has only to be restarted."""
    crashes = (crash for pod in pods if pod.status.crashing for crash in _crashes(pod, pvc_name, logs))
    return tuple(crash for crash in crashes if since is None or crash.at is None or crash.at > since)


def _crashes(pod: DetailedPod, pvc_name: str, logs: Mapping[tuple[str, str, str], str]) -> Iterator[Crash]:
    pvcs = {volume.name: source.claim_name for volume, source in zip(pod.spec.volumes, pod.claims(), strict=True)}
    mounts = {each.name: each.volume_mounts for each in (*pod.spec.init_containers, *pod.spec.containers)}
    for container in pod.status.crashing:
        places = {mount.mount_path: pvcs.get(mount.name) for mount in mounts.get(container.name, ())}
        if (stop := container.crash) is None or (places and pvc_name not in places.values()):
            continue
        log = logs.get((pod.metadata.namespace, pod.metadata.name, container.name), "")
        lines = (shorten(line, _LINE_LENGTH) for line in reversed(f"{log}\n{stop.message}".splitlines()))
        line = next((line for line in lines if says_no_space(line) and _may_be_about(line, places, pvc_name)), None)
        yield Crash(
            pod.metadata.name,
            container.name,
            parse_time(stop.finished_at),
            container.restart_count,
            has_restarted=container.state.terminated is None,
            no_space=line and one_line(mask_secrets(line)),
            is_sole_volume=set(filter(None, (places or pvcs).values())) == {pvc_name},
        )


def _may_be_about(line: str, places: Mapping[str, str | None], pvc_name: str) -> bool:
    """False if the line names a path on another volume, or in /tmp, and none on this one."""
    owners = set()
    for path in map(PurePosixPath, _PATH.findall(line)):
        around = [place for place in (*places, "/tmp", "/dev/shm") if path.is_relative_to(place)]
        if around:
            owners.add(places.get(max(around, key=len)))
    return not places or not owners or pvc_name in owners
