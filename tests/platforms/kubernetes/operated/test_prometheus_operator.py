"""The real Prometheus operator, whose pods run busybox in place of Prometheus."""

import json
import shlex
from pathlib import Path

import pytest
import yaml

from tests.support import manifests
from tests.support.gitops import create_custom
from tests.support.images import IDLE
from tests.support.operators import StandIn, request_of
from tests.support.programs import peer
from tests.support.waiting import wait_for
from volgrow.core.sizes import MIB

pytestmark = pytest.mark.root
API_VERSION = "monitoring.coreos.com/v1"
PODS = ("prometheus-main-0", "prometheus-main-1")


def idle(name):
    return {"name": name, "image": manifests.IMAGE, "imagePullPolicy": "Never", "command": IDLE}


@pytest.fixture
def install(start):
    """Starts the operator, with its own CRD, for one namespace."""
    program = peer("prometheus-operator")

    def install_in(namespace):
        text = (Path(program).parent / "monitoring.coreos.com_prometheuses.yaml").read_text()
        definition, admin = yaml.load(text, yaml.CSafeLoader), namespace.admin
        if present := admin.find(definition):  # A stand-in's.
            admin.replace(manifests.merged(definition, {"metadata": present["metadata"]}))
        else:
            admin.create(definition)
        for kind in ("ServiceMonitor", "PodMonitor", "Probe", "PrometheusRule"):  # It waits until it can list these.
            admin.delete(create_custom(namespace, manifests.manifest(API_VERSION, kind, "any", namespace.name)))
        wait_for(lambda: "prometheuses" in str(admin.find(f"/apis/{API_VERSION}")), "discovery, which it asks once")
        flags = (f"--namespaces={namespace.name}", "--web.listen-address=127.0.0.1:0")
        start(program, *flags, env={"KUBECONFIG": str(namespace.kubeconfig)})

    return install_in


@pytest.fixture
def prometheus(install, workload):
    install(workload)
    workload.start_driver()
    workload.start_resizer()
    containers = [idle(name) for name in ("prometheus", "config-reloader")]
    # Its probes cannot be removed, so a web server answers them.
    serve = "mkdir -p /tmp/w/-; touch /tmp/w/-/ready /tmp/w/-/healthy; httpd -p 9090 -h /tmp/w; " + IDLE[2]
    quick = {"periodSeconds": 1, "failureThreshold": 600}
    containers[0] |= {"command": ["sh", "-c", serve], "securityContext": {"readOnlyRootFilesystem": False}}
    containers[0] |= {"startupProbe": quick, "readinessProbe": quick}
    spec = {
        "replicas": 2,
        "terminationGracePeriodSeconds": 1,
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        "storage": {"volumeClaimTemplate": {"spec": manifests.claim_spec("320Mi", workload.default_class)}},
        "containers": containers,
        "initContainers": [idle("init-config-reloader") | {"command": ["true"]}],
    }
    new = manifests.manifest(API_VERSION, "Prometheus", "main", workload.name, spec=spec)
    made = create_custom(workload, new)
    yield made
    workload.admin.delete(made)


def test_a_full_prometheus_is_fixed_by_the_command_that_explain_prints(prometheus, workload, volgrow):
    def ready_set():
        (found,) = workload.list("StatefulSet", "apps/v1") or [None]
        assert found and found["status"].get("readyReplicas") == 2, [each["message"] for each in workload.events()]
        return found

    def identities():
        objects = workload.list("Pod") + workload.list("PersistentVolumeClaim")
        assert not any(each["metadata"].get("deletionTimestamp") for each in objects)
        return {each["metadata"]["name"]: each["metadata"]["uid"] for each in objects}

    old, before, env = wait_for(ready_set, timeout=120), identities(), {"KUBECONFIG": workload.kubeconfig}
    for pod in PODS:
        workload.exec(pod, "sh", "-c", "echo precious > /prometheus/file; dd if=/dev/zero of=/prometheus/x bs=1M; sync")

    def advice():
        said = volgrow("explain", f"pod/{PODS[1]}", "-o", "json", env=env, expect=None)
        (report,) = json.loads(said.stdout)
        assert report["cause"] == "filesystem-full" and "Prometheus main" in report["owner"]
        return report["findings"][0]["commands"]

    (command,) = wait_for(advice, timeout=120)
    assert "--owner" in command
    done = volgrow(*shlex.split(command)[1:], "--yes", env=env)
    assert "has the same pods, claims and revision" in done.stderr, done.stderr

    new, live = wait_for(ready_set), workload.admin.get(prometheus)
    size = live["spec"]["storage"]["volumeClaimTemplate"]["spec"]["resources"]["requests"]["storage"]
    assert size != "320Mi" and "paused" not in live["spec"] and new["metadata"]["uid"] != old["metadata"]["uid"]
    assert new["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] == size
    assert identities() == before
    for pod in PODS:
        assert workload.filesystem_bytes(pod, "/prometheus") > 320 * MIB
        assert workload.exec(pod, "cat", "/prometheus/file") == "precious\n"
    restarts = [each["restartCount"] for pod in workload.list("Pod") for each in pod["status"]["containerStatuses"]]
    assert not any(restarts)


def test_it_creates_the_set_of_each_shard_again_and_deletes_none_itself(install, namespace, volgrow):
    """No pod runs here. A set that it deleted would stay, since nothing collects garbage in the foreground."""
    install(namespace)
    storage = {"volumeClaimTemplate": {"spec": manifests.claim_spec("1Gi", namespace.default_class)}}

    def sets():
        found = namespace.list("StatefulSet", "apps/v1")
        assert len(found) == 2 and all(each["status"].get("observedGeneration") for each in found)
        return found

    with StandIn(namespace, API_VERSION, "Prometheus", {"shards": 2, "storage": storage}) as played:
        for each in (old := wait_for(sets)):
            name = f"prometheus-main-db-{each['metadata']['name']}-0"
            namespace.bound_claim(name, metadata={"labels": each["spec"]["selector"]["matchLabels"]})
        volgrow("resize", "sts/prometheus-main", "2Gi", "--yes", "--kubeconfig", namespace.kubeconfig)
        for before, after in zip(old, wait_for(sets), strict=True):
            assert after["spec"]["template"] == before["spec"]["template"]
            assert request_of(after["spec"]["volumeClaimTemplates"][0]) == "2Gi"
            assert "deletionTimestamp" not in after["metadata"]
        assert list(played.requests.values()) == ["2Gi", "2Gi"] and "paused" not in played.live["spec"]
