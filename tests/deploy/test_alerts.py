"""The alert rules, evaluated by a real Prometheus on what the real programs serve."""

import json
import re

import pytest
import yaml

from tests.autoscale.claims import crash, refuse
from tests.deploy.pods import DEPLOY, http_get
from tests.support.manifests import manifest
from tests.support.programs import VOLGROW, free_ports, require_tool, run
from tests.support.scripted_driver import EXPAND, ScriptedDriver, failing
from volgrow.core.failures import Code

RULES = DEPLOY / "prometheus/alerts.yaml"


class Prometheus:
    def __init__(self, start, folder, port, targets):
        job = {"job_name": "volgrow", "static_configs": [{"targets": [f"127.0.0.1:{each}" for each in targets]}]}
        periods = {"scrape_interval": "1s", "evaluation_interval": "250ms"}
        config = folder / "prometheus.yaml"
        config.write_text(json.dumps({"global": periods, "rule_files": [str(RULES)], "scrape_configs": [job]}))
        flags = [f"--config.file={config}", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
        self._program = start(require_tool("prometheus"), *flags, cwd=folder)
        self._port = port
        self.seen = {}  # Each alert's summary, by name.

    def wait_for_exactly(self, *names):
        """An alert that is pending counts: the rest is only a matter of waiting out its `for`."""

        def alerting():
            answer = http_get(self._port, "/api/v1/alerts")
            assert answer
            alerts = json.loads(answer)["data"]["alerts"]
            active = {each["labels"]["alertname"]: each["annotations"]["summary"] for each in alerts}
            assert set(active) == set(names), sorted(active)
            self.seen |= active
            return True

        self._program.wait_for(alerting, names)


def test_every_rule_has_a_promtool_test_and_passes_it():
    tests = DEPLOY / "prometheus/alerts_test.yaml"
    run(require_tool("promtool"), "test", "rules", tests)
    groups = yaml.safe_load(RULES.read_text())["groups"]
    assert all(each["alert"] in tests.read_text() for group in groups for each in group["rules"])


def test_every_cause_that_a_rule_names_has_its_section_on_the_page_that_alerts_link_to():
    named = re.findall(r'cause(?:=|=~|!=)"([a-z|-]+)"|causes\.md#([a-z-]+)', RULES.read_text())
    causes = {cause for match in named for cause in "".join(match).split("|")}
    assert causes and causes <= set(
        re.findall(r"^### (\S+)$", (DEPLOY.parent / "docs/causes.md").read_text(), re.MULTILINE)
    )


@pytest.mark.root
def test_each_alert_rises_when_its_trouble_begins_and_not_before(namespace, start, tmp_path):
    resizer_port, autoscaler_port, port = free_ports(3)
    prometheus = Prometheus(start, tmp_path, port, [resizer_port, autoscaler_port])
    admin, kubeconfig = namespace.admin, f"--kubeconfig={namespace.kubeconfig}"
    held = {"holderIdentity": "someone-else", "leaseDurationSeconds": 3600}
    lease = namespace.create(
        manifest("coordination.k8s.io/v1", "Lease", "volgrow-autoscale", namespace.name, spec=held)
    )
    refused, forgotten = namespace.bound_claim("refused"), namespace.bound_claim("forgotten")

    with ScriptedDriver(namespace.driver) as driver:
        driver.scripts[EXPAND] = failing(Code.OUT_OF_RANGE)
        address = f"--csi-address={driver.socket}"
        start(VOLGROW, "resizer", kubeconfig, address, f"--http-endpoint=127.0.0.1:{resizer_port}")
        flags = ["--leader-election", "--interval=200ms", f"--http-endpoint=127.0.0.1:{autoscaler_port}"]
        start(VOLGROW, "autoscale", "pvc", kubeconfig, *flags, env={"POD_NAMESPACE": namespace.name})
        prometheus.wait_for_exactly("VolumeAutoscaleStalled")
        admin.patch(lease, {"spec": {"holderIdentity": ""}})
        prometheus.wait_for_exactly()

        namespace.request_size(refused, "2Gi")
        prometheus.wait_for_exactly("VolumeExpansionFailed")

        admin.patch(namespace.volume_of(forgotten), {"spec": {"capacity": {"storage": "2Gi"}}})
        since = {"type": "Resizing", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
        pending = {"allocatedResourceStatuses": {"storage": "NodeResizePending"}, "conditions": [since]}
        admin.patch_status(forgotten, pending | {"allocatedResources": {"storage": "2Gi"}})
        namespace.request_size(forgotten, "2Gi")
        prometheus.wait_for_exactly("VolumeExpansionFailed", "VolumeExpansionStuck")

    admin.patch(refused, {"metadata": {"annotations": {"volgrow.io/limit": "plenty"}}})
    namespace.create(manifest("v1", "Node", f"{namespace.name}-without-an-address"))
    prometheus.wait_for_exactly(
        "VolumeResizerWithoutDriver", "VolumeAutoscaleBlocked", "VolumeAutoscaleWithoutStatistics"
    )

    assert prometheus.seen["VolumeExpansionFailed"] == f"1 claim(s) of {namespace.driver} failed to grow."
    assert "refused is not growing as it should: invalid-annotation" in prometheus.seen["VolumeAutoscaleBlocked"]


@pytest.mark.root
def test_the_monitors_series_raise_alerts_that_name_the_claim_and_the_cause(namespace, start, tmp_path):
    monitor_port, port = free_ports(2)
    refuse(namespace, namespace.bound_claim("typo"), "20Ti")
    crash(namespace, namespace.pod("db", namespace.bound_claim("data")))
    start(
        VOLGROW, "monitor", "pvc", f"--kubeconfig={namespace.kubeconfig}", f"--http-endpoint=127.0.0.1:{monitor_port}"
    )
    prometheus = Prometheus(start, tmp_path, port, [monitor_port])
    prometheus.wait_for_exactly("VolumeCannotWrite", "VolumeResizeFailed")
    assert prometheus.seen["VolumeCannotWrite"] == f"Volume {namespace.name}/data cannot take writes: filesystem-full."
    assert prometheus.seen["VolumeResizeFailed"] == f"Volume {namespace.name}/typo has failed to grow: size-over-limit."
