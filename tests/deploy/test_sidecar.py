"""The patch that swaps the sidecar, and the resizer's roles."""

import re

import pytest

from tests.deploy.pods import DEPLOY, IMAGE, start_container
from tests.support.isolation import CHECKOUT
from tests.support.manifests import manifest, rule
from tests.support.scripted_driver import EXPAND, ScriptedDriver

pytestmark = pytest.mark.root


def drivers_deployment(namespace, socket):
    upstream = {
        "name": "csi-resizer",
        "image": "registry.example.com/csi-resizer:v2.1.0",
        "args": ["-v=5", "--csi-address=$(ADDRESS)", "--leader-election", "--wake-kubelet"],
        "env": [{"name": "ADDRESS", "value": socket}],
        "volumeMounts": [{"name": "socket", "mountPath": "/csi"}],
        "securityContext": {"readOnlyRootFilesystem": True},
    }
    pod = {
        "serviceAccountName": "driver",
        "containers": [{"name": "driver", "image": "registry.example.com/driver:1"}, upstream],
        "volumes": [{"name": "socket", "emptyDir": {}}],
    }
    labels = {"app": "driver"}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    namespace.create(manifest("v1", "ServiceAccount", "driver", namespace.name))
    return namespace.create(manifest("apps/v1", "Deployment", "driver", namespace.name, spec=spec))


def kubectl(namespace, *arguments):
    namespace.server.kubectl("--namespace", namespace.name, *arguments)


def swapped(namespace, deployment):
    kubectl(namespace, "patch", "deployment/driver", "--patch-file", DEPLOY / "resizer/swap.yaml")
    return namespace.admin.get(deployment)


def test_the_patch_changes_only_the_sidecars_image(namespace):
    deployment = drivers_deployment(namespace, "/csi/csi.sock")
    template = swapped(namespace, deployment)["spec"]["template"]

    expected = deployment["spec"]["template"]
    expected["spec"]["containers"][1]["image"] = IMAGE
    assert template == expected


def test_the_manuals_way_back_restores_the_image_after_later_changes_too(namespace):
    deployment = swapped(namespace, drivers_deployment(namespace, "/csi/csi.sock"))
    kubectl(namespace, "set", "env", "deployment/driver", "LATER=change")
    section = (CHECKOUT / "docs/kubernetes.md").read_text().partition("## Swap, and swap back")[2]
    command = re.search(r"^kubectl -n kube-system (.*)", section, re.MULTILINE)[1]
    kubectl(namespace, *command.replace("my-csi-controller", "driver").split())
    sidecar = namespace.admin.get(deployment)["spec"]["template"]["spec"]["containers"][1]
    assert "/csi-resizer:" in sidecar["image"] and {"name": "LATER", "value": "change"} in sidecar["env"]


def test_the_swapped_sidecar_does_all_its_work_under_the_roles(namespace, start, tmp_path):
    kubectl(namespace, "apply", "--filename", DEPLOY / "resizer/roles.yaml")
    for binding, role in (
        ("clusterrolebinding", "volgrow-resizer"),
        ("clusterrolebinding", "volgrow-resizer-wake"),
        ("rolebinding", "volgrow-resizer-lease"),
        ("rolebinding", "volgrow-resizer-secrets"),
    ):
        kubectl(
            namespace, "create", binding, role, f"--clusterrole={role}", f"--serviceaccount={namespace.name}:driver"
        )
    namespace.create(manifest("v1", "Secret", "login", namespace.name, stringData={"password": "swordfish"}))
    secret = {"controllerExpandSecretRef": {"name": "login", "namespace": namespace.name}}
    claim = namespace.bound_claim(volume={"spec": {"csi": secret}})
    pod = namespace.pod("app", claim)
    fast = {"driverName": namespace.driver, "parameters": {"iops": "9000"}}
    namespace.create(manifest("storage.k8s.io/v1", "VolumeAttributesClass", namespace.name, **fast))

    with ScriptedDriver(namespace.driver) as driver:
        driver.node_step = True
        driver.controller.add("MODIFY_VOLUME")
        deployment = swapped(namespace, drivers_deployment(namespace, driver.socket))
        namespace.wait_until_allowed(namespace.sign_in("driver"), rule("secrets", "get"))
        resizer, account = start_container(start, tmp_path, namespace, deployment, "csi-resizer")

        namespace.admin.patch(claim, {"spec": {"volumeAttributesClassName": namespace.name}})
        resizer.wait_for(lambda: namespace.admin.get(claim)["status"].get("currentVolumeAttributesClassName"))
        namespace.request_size(claim, "2Gi")
        resizer.wait_for(lambda: namespace.admin.get(pod)["metadata"].get("annotations"), "the pod to be woken")
        resizer.wait_for(lambda: namespace.events(claim))

        assert driver.requests(EXPAND)[0].secrets == {"password": "swordfish"}
    assert namespace.volume_of(claim)["spec"]["capacity"] == {"storage": "2Gi"}
    assert "leases" in {request.resource for request in account.requests()}
    assert account.refusals() == set()
