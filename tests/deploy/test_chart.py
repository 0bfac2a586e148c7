"""The autoscaler's Helm chart, installed on a real API server."""

import pytest
import yaml

from tests.deploy.pods import CHART, IMAGE, helm, http_get, start_container
from tests.support.manifests import rule
from tests.support.programs import require_tool, run
from volgrow import __version__


def render(*settings, expect=0):
    return run(require_tool("helm"), "template", "grow", CHART, *(f"--set={each}" for each in settings), expect=expect)


def rendered(kind, *settings):
    objects = yaml.safe_load_all(render(f"image={IMAGE}", *settings).stdout)
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def grants(*settings):
    rules = rendered("ClusterRole", *settings)["rules"]
    return {(verb, resource) for each in rules for verb in each["verbs"] for resource in each["resources"]}


@pytest.fixture
def installed(workload):
    """The Deployment, with no replicas: the node cannot pull the image, so the test runs its command instead."""
    restricted = {"pod-security.kubernetes.io/warn": "restricted"}
    workload.admin.patch(f"/api/v1/namespaces/{workload.name}", {"metadata": {"labels": restricted}})
    settings = f"--set=image={IMAGE},replicas=0,extraArgs={{--interval=500ms}}"
    result = helm(workload, "install", "grow", CHART, settings)
    assert "PodSecurity" not in result.stderr
    yield workload.admin.get(f"/apis/apps/v1/namespaces/{workload.name}/deployments/grow")
    helm(workload, "uninstall", "grow")


@pytest.mark.root
def test_the_installed_autoscaler_gives_a_full_pod_room_under_its_own_role(workload, installed, start, tmp_path):
    workload.start_driver()
    claim = workload.claim("data", metadata={"annotations": {"volgrow.io/limit": "1Gi", "volgrow.io/threshold": "90%"}})
    pod = workload.running_pod("app", claim)
    before = workload.filesystem_bytes(pod, "/data")
    workload.wait_until_allowed(workload.sign_in("grow"), rule("persistentvolumeclaims", "patch"))

    autoscaler, account = start_container(start, tmp_path, workload, installed, "autoscale")
    workload.exec(pod, "fallocate", "-l", "100M", "/data/filling")
    autoscaler.wait_for(lambda: workload.admin.get(claim)["spec"]["resources"] != claim["spec"]["resources"])
    workload.start_resizer()
    autoscaler.wait_for(lambda: workload.filesystem_bytes(pod, "/data") > before)

    (container,) = installed["spec"]["template"]["spec"]["containers"]
    assert http_get(container["ports"][0]["containerPort"], container["livenessProbe"]["httpGet"]["path"])
    assert autoscaler.stop() == 0
    assert {"leases", "nodes/proxy", "events"} <= {request.resource for request in account.requests()}
    assert account.refusals() == set()


@pytest.mark.slow
def test_the_role_writes_only_claims_events_and_pods_and_reads_no_secret():
    writes = {(verb, resource) for verb, resource in grants() if verb not in ("get", "list", "watch")}
    assert writes == {("patch", "persistentvolumeclaims"), ("patch", "pods"), ("create", "events"), ("patch", "events")}
    assert not {"secrets", "*"} & {resource for _, resource in grants()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "flag", "grant"),
    [
        ("wakeKubelet=false", "--no-wake", ("patch", "pods")),
        ("prometheusUrl=http://127.0.0.1:9090", "--prometheus-url=http://127.0.0.1:9090", ("get", "nodes/proxy")),
    ],
)
def test_a_feature_that_is_off_takes_its_permission_with_it(setting, flag, grant):
    assert grants() - grants(setting) == {grant}
    assert flag in rendered("Deployment", setting)["spec"]["template"]["spec"]["containers"][0]["args"]


@pytest.mark.slow
def test_scheduling_values_reach_the_pod():
    pod = rendered("Deployment", "nodeSelector.disk=ssd", "tolerations[0].operator=Exists")["spec"]["template"]["spec"]
    assert (pod["nodeSelector"], pod["tolerations"]) == ({"disk": "ssd"}, [{"operator": "Exists"}])


@pytest.mark.slow
def test_a_missing_image_or_a_misspelt_value_is_refused():
    assert "set image" in render(expect=1).stderr
    assert "wakeKublet" in render(f"image={IMAGE}", "wakeKublet=false", expect=1).stderr


def test_the_chart_is_for_this_version():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__
