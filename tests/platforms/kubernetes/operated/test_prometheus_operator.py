"""The real Prometheus operator, whose pods run busybox in place of Prometheus."""

import json
import shlex
from pathlib import Path

import pytest
import yaml

from tests.support import manifests
from tests.support.gitops import create_custom
from tests.support.images import IDLE
from tests.support.programs import peer
from tests.support.waiting import wait_for
from volgrow.core.sizes import MIB

pytestmark = pytest.mark.root
PODS = ("prometheus-main-0", "prometheus-main-1")


def idle(name):
    return {"name": name, "image": manifests.IMAGE, "imagePullPolicy": "Never", "command": IDLE}


@pytest.fixture
def prometheus(workload, start):
    program = peer("prometheus-operator")
    definition = yaml.load(
        (Path(program).parent / "monitoring.coreos.com_prometheuses.yaml").read_text(), yaml.CSafeLoader
    )
    if not workload.admin.find(definition):
        workload.admin.create(definition)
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
    new = manifests.manifest("monitoring.coreos.com/v1", "Prometheus", "main", workload.name, spec=spec)
    made = create_custom(workload, new)
    group = "/apis/monitoring.coreos.com/v1"
    wait_for(lambda: "prometheuses" in str(workload.admin.find(group)), "discovery, which it asks only once")
    flags = (f"--namespaces={workload.name}", "--web.listen-address=127.0.0.1:0")
    start(program, *flags, env={"KUBECONFIG": str(workload.kubeconfig)})
    yield made
    workload.admin.delete(made)


def test_a_full_prometheus_is_fixed_by_the_command_that_explain_prints(workload, prometheus, volgrow):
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
