"""The Kubernetes runbooks, as printed, on a real cluster. The one for a VM's disk runs in the guest's tests."""

import json
import re

import pytest

from tests.support import manifests
from tests.support.isolation import CHECKOUT
from tests.support.programs import require_tool, run
from tests.support.waiting import wait_for
from volgrow.core.sizes import MIB

pytestmark = pytest.mark.root
SECTIONS = dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", (CHECKOUT / "docs/runbooks.md").read_text(), re.S | re.M))


@pytest.fixture
def follow(workload):
    """Runs one block of a runbook, with sizes that a test can afford, and yes to its questions."""

    def run_block(title, number=0, **options):
        script = re.findall(r"```sh\n(.*?)```", SECTIONS[title], re.S)[number]
        words = {"-n shop": f"-n {workload.name}", "20Gi": "640Mi", "5GiB": "320MiB", "IMAGE": manifests.RSYNC_IMAGE}
        for printed, here in (words | {"kubectl": str(require_tool("kubectl"))}).items():
            script = script.replace(printed, here)
        script = re.sub(r"^(volgrow (resize|rebind|migrate) .*)", r"\1 --yes", script, flags=re.M)
        return run("sh", stdin=script, env={"KUBECONFIG": workload.kubeconfig}, expect=None, timeout=280, **options)

    return run_block


def database(workload, *driver_flags, size="320Mi", **driver):
    workload.start_driver(*driver_flags, **driver)
    workload.start_resizer("--retry-interval-max=1s")
    workload.running_stateful_set("db", 1, {"data": size})
    workload.exec("db-0", "sh", "-c", "echo precious > /data/file && sync /data/file")
    return workload.list("PersistentVolumeClaim")[0]


def space(workload):
    assert wait_for(lambda: workload.exec("db-0", "cat", "/data/file")) == "precious\n"
    return workload.filesystem_bytes("db-0", "/data")


def test_the_disk_is_full(workload, follow):
    database(workload)
    workload.exec("db-0", "sh", "-c", "dd if=/dev/zero of=/data/more bs=1M || true")
    asking = ("volgrow", "status", "pod/db-0", "--kubeconfig", workload.kubeconfig)
    wait_for(lambda: "filesystem-full" in run(*asking).stdout)
    done = follow("The disk is full")
    assert "filesystem-full" in done.stdout and done.returncode == 0, done.stderr
    assert space(workload) > 400 * MIB


def test_a_stuck_resize_that_asked_for_too_much(workload, follow):
    claim = database(workload, "--max-volume-size=1GiB")

    def mistype():
        workload.request_size(claim, "320Ti")
        wait_for(lambda: "size-over-limit" in follow("The resize is stuck").stdout)

    mistype()
    assert "size-over-limit" in follow("The resize is stuck", 1).stdout
    assert "grown, 320MiB -> 640MiB" in follow("I asked for too much").stdout
    mistype()
    assert (done := follow("I asked for too much", 1)).returncode == 0, done.stderr
    assert workload.admin.get(claim)["spec"]["resources"]["requests"]["storage"] == "640Mi"
    assert space(workload) > 560 * MIB


def test_the_disk_grows_only_offline(workload, follow):
    database(workload, offline=True)
    assert (done := follow("The disk grows only offline")).returncode == 0, done.stderr
    assert space(workload) > 560 * MIB


def test_a_set_grows_from_git_and_is_made_smaller_again(workload, follow):
    database(workload)
    assert "640MiB" in follow("Grow a StatefulSet from Git").stdout
    wait_for(lambda: space(workload) > 560 * MIB)
    [whole_set] = workload.list("StatefulSet", "apps/v1")
    workload.admin.patch(whole_set, {"metadata": {"annotations": {"volgrow.io/min-size": None}}})
    assert (done := follow("Make a volume smaller")).returncode == 0, done.stderr
    assert space(workload) < 320 * MIB
    assert "volgrow delete pv/" in follow("We pay for empty disks").stdout


def test_an_autoscaled_helm_release_upgrades_after_drift(workload, follow, tmp_path):
    workload.start_driver()
    workload.start_resizer()
    (tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
    (tmp_path / "chart/values.yaml").write_text("persistence: {size: 320Mi}")
    policy = {"annotations": {"volgrow.io/min-size": "640Mi"}}
    claim = manifests.claim(
        "data", workload.name, "{{ .Values.persistence.size }}", workload.default_class, metadata=policy
    )
    (tmp_path / "chart/templates/pvc.yaml").write_text(json.dumps(claim))
    (values := tmp_path / "prod.yaml").write_text('persistence:\n  size: "320Mi" # for now\n')
    env = {"KUBECONFIG": workload.kubeconfig}
    upgrade = (require_tool("helm"), "upgrade", "--install", "shop", tmp_path / "chart", "-f", values)
    run(*upgrade, env=env)
    workload.running_pod("app", claim)
    run("volgrow", "autoscale", "pvc", "--once", env=env)
    assert "can not be less than" in run(*upgrade, env=env, expect=1).stderr
    done = follow("Helm or Argo CD refuses the new size", cwd=tmp_path)
    assert done.returncode == 0 and "wrote 640Mi at prod.yaml:2" in done.stdout, done.stdout + done.stderr
    assert values.read_text() == 'persistence:\n  size: "640Mi" # for now\n'
    run(*upgrade, env=env)
    run("volgrow", "drift", env=env)
