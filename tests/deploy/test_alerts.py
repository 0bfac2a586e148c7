"""The alert rules, evaluated by a real Prometheus on what the real programs serve."""

import json
import re
import time
from urllib.parse import quote

import pytest
import yaml

from tests.autoscale.claims import crash, refuse
from tests.deploy.pods import DEPLOY, http_get
from tests.support import postgresql
from tests.support.host import run_here
from tests.support.manifests import manifest
from tests.support.programs import VOLGROW, free_ports, require_tool, run
from tests.support.scripted_driver import EXPAND, ScriptedDriver, failing
from tests.support.waiting import wait_for
from volgrow.core.failures import Code

RULES = DEPLOY / "prometheus/alerts.yaml"


class Prometheus:
    def __init__(self, start, folder, port, targets, rules=RULES):
        job = {"job_name": "volgrow", "static_configs": [{"targets": [f"127.0.0.1:{each}" for each in targets]}]}
        periods = {"scrape_interval": "1s", "evaluation_interval": "250ms"}
        config = folder / "prometheus.yaml"
        config.write_text(json.dumps({"global": periods, "rule_files": [str(rules)], "scrape_configs": [job]}))
        flags = [f"--config.file={config}", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
        self._program = start(require_tool("prometheus"), *flags, cwd=folder)
        self._port = port
        self.seen = {}  # Each alert's summary, by name.

    def query(self, expression):
        return json.loads(http_get(self._port, f"/api/v1/query?query={quote(expression)}"))["data"]["result"]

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


@pytest.mark.root
def test_postgresql_that_panicked_on_its_wal_is_full_until_it_has_room(workload, start, tmp_path):
    def run_as(user, *arguments, expect):
        return json.loads(run_here(*arguments, "-o", "json", "--kubeconfig", user.kubeconfig, expect=expect).stdout)[0]

    def firing(name="VolumeCannotWrite"):
        return prometheus.query(f'ALERTS{{alertname="{name}",alertstate="firing"}}')

    workload.start_driver(attaches=True, offline=True)
    workload.start_resizer()
    monitor_port, port = free_ports(2)
    flags = [f"--kubeconfig={workload.kubeconfig}", f"--http-endpoint=127.0.0.1:{monitor_port}", "--interval=1s"]
    start(VOLGROW, "monitor", "pvc", *flags)
    impatient = tmp_path / "rules.yaml"
    impatient.write_text(re.sub(r"for: \w+", "for: 1s", RULES.read_text()))
    prometheus = Prometheus(start, tmp_path, port, [monitor_port], impatient)
    workload.running_stateful_set("db", 1, spec={"template": {"spec": postgresql.pod_spec(workload)}})
    postgresql.wait_until_up(workload, "db-0")

    assert not firing()
    free_kib = int(workload.exec("db-0", "df", "-Pk", "/data").split()[-3])
    workload.exec("db-0", "fallocate", "-l", str((free_kib - 12 * 1024) * 1024), "/data/other")  # less than a segment
    write_wal = "select pg_logical_emit_message(false, 'x', repeat('x', 1000000)) from generate_series(1, 40)"
    postgresql.sql(workload, "db-0", write_wal, expect=None)
    wait_for(firing, timeout=120)
    for _ in range(30):
        found = run_as(workload, "explain", "pod/db-0", expect=1)
        assert found["full"] and "pg_wal" in " ".join(found["findings"][0]["evidence"]), found

    assert run_as(workload, "resize", "pod/db-0", "640Mi", expect=None)["cause"] == "offline-only"
    wait_for(lambda: prometheus.query('volgrow_volume_state{cause="offline-only"}'))
    found, stuck_at = run_as(workload, "explain", "pod/db-0", expect=1), time.time()
    assert (found["cause"], found["full"]) == ("offline-only", True) and firing()

    run_as(workload, "resize", "pod/db-0", "640Mi", "--offline", "--yes", expect=0)
    postgresql.wait_until_up(workload, "db-0")
    wait_for(lambda: not firing() and run_as(workload, "explain", "pod/db-0", expect=None)["full"] is False)
    (began,) = prometheus.query('ALERTS_FOR_STATE{alertname="VolumeCannotWrite"}[10m]')
    assert len({value for _, value in began["values"]}) == 1 and began["values"][-1][0] > stuck_at

    editor = workload.editor()
    assert run_as(editor, "status", "pod/db-0", expect=0)["full"] is None
    by_df = wait_for(
        lambda: (found := run_as(editor, "status", "pod/db-0", "--exec", expect=0))["full"] is False and found
    )
    assert by_df["filesystem_bytes"] == workload.filesystem_bytes("db-0", "/data")
