"""Ordinary things that others do to a workload. Whatever keeps its pods from running is soon taken back."""

import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

from tests.platforms.kubernetes.seeds.sites import CLAIM, HelmSite, Site
from tests.support.admin_client import ApiError, path_of
from tests.support.manifests import manifest
from tests.support.programs import Program, run_volgrow
from tests.support.waiting import wait_for


@dataclass
class Scene:
    site: Site
    run: Program
    random: Random
    larger_mebibytes: int  # what the others ask for
    promised_mebibytes: list = field(default_factory=list)  # what they were told that they would get

    def pause(self):
        with suppress(subprocess.TimeoutExpired):
            self.run.process.wait(self.random.uniform(1, 6))

    def patch_owner(self, spec):
        """A StatefulSet may be absent for a moment, and be created again as it was before."""

        def is_patched():
            with suppress(ApiError):
                return "deletionTimestamp" not in self.site.admin.patch(self.site.owner, {"spec": spec})["metadata"]

        wait_for(is_patched, "the workload to exist", timeout=15)


def delete_pod(scene):
    for pod in scene.site.pods():
        scene.site.admin.request("DELETE", path_of(pod))


def evict_all(scene):
    """Our own pod too, as a drain would."""
    for pod in scene.site.workload.list("Pod"):
        eviction = manifest("policy/v1", "Eviction", pod["metadata"]["name"])
        scene.site.admin.request("POST", f"{path_of(pod)}/eviction", eviction)


def cordon(scene, meanwhile=lambda _: None):
    node = next((pod["spec"].get("nodeName") for pod in scene.site.pods()), None) or "node1"
    scene.site.admin.patch(f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}})
    try:
        meanwhile(scene)
        scene.pause()
    finally:
        scene.site.admin.patch(f"/api/v1/nodes/{node}", {"spec": {"unschedulable": None}})


def move_pod(scene):
    cordon(scene, delete_pod)


def scale(scene):
    scene.patch_owner({"replicas": 0})
    scene.pause()
    scene.patch_owner({"replicas": 1})


def roll_out(scene):
    scene.patch_owner({"template": {"metadata": {"annotations": {"rollout": str(scene.random.random())}}}})


def tighten_quota(scene):
    hard = scene.random.choice([{"pods": "0"}, {"requests.storage": "1Mi"}])
    workload = scene.site.workload
    quota = workload.create(manifest("v1", "ResourceQuota", "tight", workload.name, spec={"hard": hard}))
    scene.pause()
    workload.admin.delete(quota)


def resize(scene):
    words = ["resize", f"pvc/{CLAIM}", f"{scene.larger_mebibytes}Mi", "--no-wait", "-o", "json"]
    if '"action": "requested"' in run_volgrow(*words, env=scene.site.env, expect=None).stdout:
        scene.promised_mebibytes.append(scene.larger_mebibytes)


def autoscale(scene):
    floor = {"volgrow.io/min-size": f"{scene.larger_mebibytes}Mi"}
    scene.site.admin.patch(scene.site.claim_path, {"metadata": {"annotations": floor}})
    run_volgrow("autoscale", "pvc", "--once", env=scene.site.env, expect=None)


def upgrade(scene):
    """With Helm where there is a chart, and otherwise with kubectl."""
    site, size = scene.site, f"{scene.larger_mebibytes}Mi"
    if isinstance(site, HelmSite):
        is_done = site.upgrade(size, site.claim["spec"]["storageClassName"])
    else:
        is_done = "deletionTimestamp" not in site.workload.request_size(site.claim_path, size)["metadata"]
    if is_done:
        scene.promised_mebibytes.append(scene.larger_mebibytes)


def hang_up(scene):
    for _ in ("the shell", "the kernel"):
        scene.run.process.send_signal(signal.SIGHUP)


def kill(scene):
    scene.run.process.kill()


ACTORS = (
    delete_pod,
    evict_all,
    cordon,
    move_pod,
    scale,
    roll_out,
    tighten_quota,
    resize,
    autoscale,
    upgrade,
    hang_up,
    kill,
)
