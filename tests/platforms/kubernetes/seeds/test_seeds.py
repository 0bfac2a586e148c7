"""Each procedure on the real cluster, while others act at points that a seed chooses.

SEEDS=0-199 runs those seeds. Several namespaces run at once, so a cordon in one is a surprise in the rest.
"""

import os
import re
import shlex
import signal
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

import pytest

from tests.platforms.kubernetes.procedures.moving import COPYING
from tests.platforms.kubernetes.seeds.actors import ACTORS, Scene
from tests.platforms.kubernetes.seeds.sites import CLAIM, HelmSite, PostgresqlSite, Site
from tests.support.admin_client import ApiError
from tests.support.manifests import IMAGE
from tests.support.programs import VOLGROW, Program, run_volgrow
from tests.support.waiting import wait_for
from tests.support.workload import Workload

FIRST, _, LAST = os.environ.get("SEEDS", "0-3").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1)
SITES = (PostgresqlSite, HelmSite, Site, Site, HelmSite, Site, Site, HelmSite)  # by the seed's remainder
TARGET = f"pvc/{CLAIM}"

pytestmark = [pytest.mark.root, pytest.mark.timeout(600 + 60 * len(SEEDS))]


def choose_command(site, random):
    """The words, and about how many lines they print."""
    size = f"{site.mebibytes + 16}Mi"
    [other] = set(site.classes) - {site.claim["spec"]["storageClassName"]}
    commands = [
        (["resize", TARGET, size, "--offline"], 8),
        (["resize", TARGET, size, "--finish", "--image", IMAGE], 5),
        (["rebind", TARGET, "--class", other], 7),
        (["migrate", TARGET, "--class", other, *COPYING], 18),
        (["migrate", TARGET, "--size", "336Mi" if site.mebibytes == 320 else "320Mi", *COPYING], 18),
    ]
    if site.kind == "StatefulSet":
        commands += [(["resize", "sts/db", size], 4), (["migrate", "sts/db", "--size", size, *COPYING], 20)]
    return random.choice(commands)


def recover(site, words, status, said, random):
    """By one of the commands that were printed, if any. Returns the last status of `words`, and what was said."""
    if status == -signal.SIGKILL:
        target = "sts/db" if "sts/db" in words else TARGET
        said += run_volgrow("explain", target, env=site.env, expect=None).stdout
    offered = re.findall(r"^ +volgrow ((?:abort|resize|rebind|migrate) .*)", said, re.MULTILINE)
    aborts = [each for each in offered if each.startswith("abort")]
    if status == 0 or not (aborts or "-interrupted" in said):
        return status, said
    again = [each for each in offered if each.split()[:2] == words[:2] and "--volume" not in each]
    for line in [*(again[:1] if random.random() < 0.5 or not aborts else []), *aborts[-1:]]:
        result = run_volgrow(*shlex.split(line), "--yes", "--timeout=90s", env=site.env, expect=None, timeout=400)
        said += f"\n$ volgrow {line}\n{result.stdout}{result.stderr}"
        if result.returncode == 0:
            return (status if line in aborts else 0), said
    raise AssertionError(f"no command that was printed ends it:\n{said}")


def assert_status_is_true(site, words, status, said, before):
    spec = site.claim["spec"]
    is_replaced = site.claim["metadata"]["uid"] != before["metadata"]["uid"]
    has_moved = (spec["volumeName"], spec["storageClassName"]) != tuple(
        before["spec"][key] for key in ("volumeName", "storageClassName")
    )
    assert status in (0, 1, 3, 130, -signal.SIGKILL) and "Traceback" not in said
    if words[0] == "resize":
        assert not is_replaced
        capacity = site.claim["status"]["capacity"]["storage"]
        assert status or int(capacity.removesuffix("Mi")) >= int(words[2].removesuffix("Mi"))
    elif status == 0:
        assert has_moved
    elif status > 0 and not re.search("is on PV|on PV .*\n.*retained|has moved|rebound|was finished", said):
        assert not has_moved


def play(site, seed):
    random = Random(seed)
    before, (words, lines) = site.claim, choose_command(site, random)
    cues = sorted(
        (random.randint(1, lines), place) for place in random.sample(range(len(ACTORS)), random.randint(1, 3))
    )
    title = f"seed {seed}: {' '.join(words)}, with {', '.join(f'{ACTORS[n].__name__} at {line}' for line, n in cues)}"
    said, larger = "", site.mebibytes + 48
    try:
        if "--finish" in words:
            site.scale(0)
            wait_for(lambda: not site.pods(), "the pod to stop")
        with Program([VOLGROW, *words, "--yes", "--timeout=90s"], site.folder / f"{seed}.log", env=site.env) as run:
            scene = Scene(site, run, random, larger)
            try:
                for line, place in cues:
                    wait_for(lambda line=line: not run.running or run.log().count("\n") >= line, timeout=400)
                    if run.running:
                        with suppress(ApiError):  # what they wanted may be absent or refused just then
                            ACTORS[place](scene)
                status = run.process.wait(400)
            finally:
                said = run.log()
        status, said = recover(site, words, status, said, random)
        assert_status_is_true(site, words, status, said, before)
        site.scale(1)
        site.assert_nothing_lost()
        assert site.mebibytes >= max(scene.promised_mebibytes, default=0), "a request of someone else's was lost"
        site.assert_nothing_left(said)
        site.admin.patch(site.claim_path, {"metadata": {"annotations": {"volgrow.io/min-size": None}}})
        wait_for(lambda: site.claim["status"]["capacity"] == site.claim["spec"]["resources"]["requests"], timeout=120)
    except Exception:
        print(f"FAILED {title}\n{said}\n{traceback.format_exc()[-2500:]}", flush=True)
        return False
    print(f"passed {title}: exit {status}", *re.findall("^error: .*", said, re.MULTILINE)[:1], flush=True)
    return True


def test_no_write_is_lost_and_nothing_stays_down_or_behind(workload):
    csi = workload.start_driver(nodes=2, attaches=True)
    workload.start_resizer()
    # The kubelet applies an fsGroup only to a PV that names its filesystem.
    classes = [workload.storage_class(parameters={"csi.storage.k8s.io/fstype": "xfs"}) for _ in range(2)]

    def play_all(place):
        """A seed that fails leaves its namespace unfit, so the next gets a new one."""
        seeds, failed = [seed for seed in SEEDS if seed % len(SITES) == place], []
        while seeds:
            with Workload(workload.cluster) as own:
                site = SITES[place](own, classes, csi.folder / own.name)
                site.install()
                site.assert_nothing_lost()
                while seeds and play(site, seeds[0]):
                    seeds.pop(0)
                failed += [seeds.pop(0)] if seeds else []
        return failed

    with ThreadPoolExecutor(len(SITES)) as pool:
        assert [seed for failed in pool.map(play_all, range(len(SITES))) for seed in failed] == []
