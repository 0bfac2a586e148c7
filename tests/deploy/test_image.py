"""The image, run by a real kubelet."""

import os
from pathlib import Path

import pytest

from tests.deploy.pods import DEPLOY, ON_NODE
from tests.resizer.bed import STOCK_RULES
from tests.support import images
from tests.support.manifests import pod, rule
from tests.support.programs import PEER_VARIABLES
from tests.support.waiting import wait_for
from volgrow import __version__

pytestmark = pytest.mark.root

UPSTREAM_IMAGE = "registry.example.com/csi-resizer:v2.2.1"


def import_upstream(node, folder):
    """external-resizer itself if a build is named, and otherwise a stand-in that takes any arguments and idles."""
    program = os.environ.get(PEER_VARIABLES["csi-resizer"])
    fill = (lambda layer: layer.add(program, "csi-resizer")) if program else images.add_busybox
    entry_point = ["/csi-resizer"] if program else images.IDLE
    node.import_image(images.write_image(folder / "upstream.tar", UPSTREAM_IMAGE, [fill], Entrypoint=entry_point))


def run_controller(workload, account):
    """As drivers' charts have it: no `runAsUser`, and a socket that only root may open."""
    Path(workload.csi.controller.socket).chmod(0o755)
    sidecar = {
        "name": "csi-resizer",
        "image": UPSTREAM_IMAGE,
        "args": ["-v=5", "--csi-address=$(ADDRESS)", "--leader-election", "--leader-election-lease-duration=11s"],
        "env": [{"name": "ADDRESS", "value": "/csi/csi.sock"}],
        "volumeMounts": [{"name": "socket", "mountPath": "/csi/csi.sock"}],
        "securityContext": {"readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "serviceAccountName": account.user.rpartition(":")[2],
        "automountServiceAccountToken": True,
        "terminationGracePeriodSeconds": 30,
        "nodeSelector": ON_NODE,
        "containers": [sidecar],
        "volumes": [{"name": "socket", "hostPath": {"path": workload.csi.controller.socket}}],
    }
    workload.running_deployment("controller", spec={"template": {"spec": spec}})


def test_the_image_takes_over_a_running_deployment_and_grows_a_mounted_volume(workload, image, tmp_path):
    csi = workload.start_driver(attaches=True)
    claim = workload.claim()
    app = workload.running_pod("app", claim)
    import_upstream(csi.controller.host, tmp_path)
    account = workload.account(
        STOCK_RULES, [rule("leases", "get watch list delete update create", "coordination.k8s.io")]
    )
    run_controller(workload, account)

    kubectl = ["--namespace", workload.name]
    workload.server.kubectl(*kubectl, "patch", "deployment/controller", "--patch-file", DEPLOY / "resizer/swap.yaml")

    def the_only_controller():
        pods = [each for each in workload.list("Pod") if each["metadata"]["name"] != "app"]
        return len(pods) == 1 and pods[0]["spec"]["containers"][0]["image"] == image and pods[0]

    swapped = wait_for(the_only_controller)
    workload.request_size(claim, "640Mi")
    wait_for(lambda: workload.filesystem_bytes(app, "/data") > 500 * 2**20, "the filesystem to grow")

    (lease,) = workload.list("Lease", "coordination.k8s.io/v1")
    assert lease["spec"]["holderIdentity"] == swapped["metadata"]["name"]
    assert workload.admin.get(swapped)["status"]["containerStatuses"][0]["restartCount"] == 0
    assert account.refusals() == set()


def test_any_user_can_start_it_by_either_name_and_a_start_compiles_nothing(workload, image):
    spec = pod("shell", workload.name, [])["spec"] | {"nodeSelector": ON_NODE}
    spec["containers"][0] |= {"image": image, "command": images.IDLE, "securityContext": {"runAsUser": 1000}}
    shell = workload.running_pod("shell", spec=spec)
    for name in ("csi-resizer", "/csi-resizer"):
        assert workload.exec(shell, name, "-v=5", "--leader-election=true", "-version").split()[1] == __version__

    # With no token it ends just after its imports.
    start = workload.exec(shell, "sh", "-c", "PYTHONVERBOSE=1 csi-resizer 2>&1 || true")
    loaded = [line for line in start.splitlines() if line.startswith("# code object from")]
    assert "automountServiceAccountToken" in start
    assert loaded and [line for line in loaded if not line.endswith(".pyc'")] == []
