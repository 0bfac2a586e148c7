"""Whole commands on this host, timed from outside, and the wait for usable space on a real kubelet."""

import statistics
import time

from tests.support.host import write_volume_file
from tests.support.node import DEFAULT_SYNC, Node
from tests.support.programs import VOLGROW, run
from tests.support.workload import Workload
from volgrow.core.sizes import MIB, parse_quantity

_KUBELET_CLAIMS = 5


def seconds_of(*arguments, env=None):
    started_at = time.monotonic()
    run(VOLGROW, *arguments, env=env, timeout=600)
    return time.monotonic() - started_at


def median_seconds(repeats, *arguments, env=None):
    return statistics.median(seconds_of(*arguments, env=env) for _ in range(repeats))


def volume_files(folder, count, repeats):
    """Seconds to create, to apply again and to show that many block volumes of the built-in driver."""
    files = []
    for number in range(count):
        home = folder / "files" / str(number)
        home.mkdir(parents=True)
        files.append(write_volume_file(home, f"data-{number}", "1MiB", plugin="volgrow-loop", mode="block-device"))
    states = [{"VOLGROW_STATE_DIR": folder / f"state-{number}"} for number in range(repeats)]
    return {
        "create": statistics.median(seconds_of("apply", *files, env=env) for env in states),
        "unchanged": median_seconds(repeats, "apply", *files, env=states[0]),
        "status": median_seconds(repeats, "status", env=states[0]),
    }


def mounted_volume(folder, repeats):
    """Seconds for the quick commands, and to grow a mounted XFS volume by 256 MiB."""
    folder.mkdir()
    env, options = {"VOLGROW_STATE_DIR": folder / "state"}, 'mount_options {\n  fs_type = "xfs"\n}'
    run(VOLGROW, "apply", write_volume_file(folder, size="320MiB", plugin="volgrow-loop", more=options), env=env)
    run(VOLGROW, "mount", "data", folder / "mounted", env=env)
    try:
        return {
            "help": median_seconds(repeats, "--help"),
            "status": median_seconds(repeats, "status", env=env),
            "resize": median_seconds(repeats, "resize", "data", "+256MiB", env=env),
        }
    finally:
        run(VOLGROW, "unmount", "data", env=env)


def waits_for_space(folder, runs):
    """For each (command, flags), the seconds from a request until the kubelet reports the grown filesystem.

    Each gets claims in running pods of their own. The kubelet looks at a pod once a minute, so requests that must
    wait for that are made together, and the others one after another.
    """
    with Node(folder, DEFAULT_SYNC) as node:
        return [_waits_on(node, command, flags) for command, flags in runs]


def _waits_on(node, command, flags):
    with Workload(node) as workload:
        workload.start_driver()
        workload.start_resizer(*flags, command=command)
        claims = [workload.claim(f"data-{number}") for number in range(_KUBELET_CLAIMS)]
        pods = [workload.running_pod(f"app-{number}", claim) for number, claim in enumerate(claims)]
        time.sleep(3)  # a pod that has just started is synced a few more times
        batches = [[claim] for claim in claims] if "--wake-kubelet" in flags else [claims]
        waits = [wait for batch in batches for wait in _grow(workload, batch, 640 * MIB)]
        assert workload.filesystem_bytes(pods[0], "/data-0") > 500 * MIB
        return statistics.median(waits)


def _grow(workload, claims, size_bytes):
    asked_at, waiting = time.monotonic(), [workload.request_size(claim, str(size_bytes)) for claim in claims]
    while waiting:
        assert time.monotonic() - asked_at < 180, "the kubelet never grew the filesystem"
        time.sleep(0.02 if len(claims) == 1 else 0.25)
        for claim in list(waiting):
            if parse_quantity(workload.admin.get(claim)["status"]["capacity"]["storage"]) == size_bytes:
                waiting.remove(claim)
                yield time.monotonic() - asked_at
