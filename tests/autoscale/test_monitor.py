"""`volgrow monitor`, seen through its metrics."""

from collections import Counter
from datetime import timedelta

import pytest

from tests.autoscale.claims import backdate, crash, finish, refuse
from tests.autoscale.service import MONITOR_RULES, Service
from tests.autoscale.test_policy import filling, volume
from tests.support.api_proxy import ApiProxy, answer
from tests.support.host import run_here, write_volume_file
from tests.support.manifests import manifest, rule
from tests.support.programs import require_tool, run
from volgrow.autoscale.monitor import figures_of
from volgrow.core.sizes import GIB


def monitor_of(start, kubeconfig, interval="200ms"):
    return Service(start, "pvc", "--kubeconfig", kubeconfig, command="monitor", interval=interval)


def after(views):
    figures = None
    for view in views:
        figures = figures_of(view, figures, has_forecast=False)
    return figures


def test_its_own_samples_give_a_forecast_once_there_are_a_few_minutes_of_them():
    assert after(filling(60, 600 * GIB, 2)).seconds_until_full is None
    assert after(filling(0, 600 * GIB, 30)).seconds_until_full is None
    found = after(filling(60, 600 * GIB, 30))
    assert (found.seconds_until_full, found.cause) == (pytest.approx(10 * 3600), "filesystem-nearly-full")


@pytest.mark.parametrize(("free", "full"), [(0, True), (50 * GIB, None)])
def test_an_old_sample_is_not_exported_as_the_present_and_proves_no_room(free, full):
    found = after([volume(free=free, age=timedelta(hours=1))])
    assert (found.used_share, found.full) == (None, full)


@pytest.mark.root
def test_it_follows_each_change_by_watching_and_writes_nothing(namespace, kubelet, start):
    claims = {name: namespace.bound_claim(name, "10Gi") for name in ("full", "crashing", "typo", "gone")}
    namespace.pod("full", claims["full"], node=f"{namespace.name}-node")
    pod = namespace.pod("crashing", claims["crashing"], node=f"{namespace.name}-node")
    kubelet.report("full", 10 * GIB, 100, age_minutes=2)  # from before the claim's last change, so it is discarded
    account = namespace.account([*MONITOR_RULES, rule("nodes/proxy", "get")])
    monitor = monitor_of(start, account.kubeconfig, interval="1h")
    monitor.wait_for_metric("state", name="full", cause="")
    assert kubelet.asked and monitor.metric("used_ratio") == 0
    kubelet.report("full", 10 * GIB, 100)
    monitor.wait_for_metric("state", namespace=namespace.name, name="full", state="ready", cause="filesystem-full")
    assert monitor.metric("state") == 4 and monitor.metric("used_ratio") == 1
    samples = kubelet.asked

    crash(namespace, pod)
    monitor.wait_for_metric("state", name="crashing", cause="filesystem-full")
    backdate(namespace, refuse(namespace, claims["typo"], "20Ti"), 90)
    monitor.wait_for_metric("state", name="typo", state="failed", cause="size-over-limit")
    monitor.wait_for(lambda: monitor.metric("unfinished_seconds", name="typo") >= 90 * 60)
    run(require_tool("promtool"), "check", "metrics", stdin=monitor.get("/metrics"))

    namespace.admin.patch_status(claims["typo"], {"allocatedResourceStatuses": None, "conditions": None})
    finish(namespace, claims["typo"])
    namespace.admin.delete(claims["gone"])
    monitor.wait_for(lambda: monitor.metric("state") == monitor.metric("state", state="ready") == 3)
    assert monitor.metric("unfinished_seconds") == monitor.metric("volgrow_monitor_unseen") == 0
    assert monitor.program.stop() == 0 and kubelet.asked == samples and not account.refusals()
    asked = Counter((each.verb, each.resource) for each in account.requests() if each.verb != "watch")
    assert {verb for verb, _ in asked} == {"list", "get"}
    assert {resource: count for (_, resource), count in asked.items() if count > 1} == {"nodes/proxy": samples}


@pytest.mark.root
def test_it_sees_an_interrupted_procedure_as_status_does_even_with_the_claim_absent(namespace, start):
    namespace.bound_claim("held")
    monitor = monitor_of(start, namespace.account(MONITOR_RULES).kubeconfig, interval="1h")
    monitor.wait_for_metric("state", name="held", state="ready")
    labels = {"labels": {"volgrow.io/record": "procedure"}}
    for name in ("held", "absent"):
        namespace.create(manifest("v1", "ConfigMap", f"volgrow-procedure-{name}", namespace.name, metadata=labels))
        monitor.wait_for_metric("state", name=name, state="waiting", cause="procedure-interrupted")
    shown = run_here("status", "pvc", "--kubeconfig", namespace.kubeconfig, expect=3).stdout
    assert shown.count("procedure-interrupted") == 2


@pytest.mark.root
def test_it_carries_on_with_no_right_but_to_list_claims(namespace, start):
    claim = namespace.bound_claim()
    monitor = monitor_of(start, namespace.account((), [rule("persistentvolumeclaims", "list")]).kubeconfig)
    monitor.wait_for_metric("state", state="ready")
    refuse(namespace, claim, "20Ti")
    monitor.wait_for_metric("state", state="failed", cause="size-over-limit")
    assert all(monitor.metric("volgrow_monitor_unseen", what=what) for what in ("pods", "events", "statistics"))
    assert monitor.program.log().count("list pods") <= 2


@pytest.mark.root
def test_while_the_server_is_away_it_says_so_and_resolves_no_alert(namespace, start):
    refuse(namespace, namespace.bound_claim(), "20Ti")
    with ApiProxy(namespace.server) as proxy:
        monitor = monitor_of(start, proxy.kubeconfig(namespace.server.token, namespace.name))
        monitor.wait_for_metric("state", state="failed")
        outage = proxy.inject(answer(500, "InternalError"), times=10**6)
        proxy.cut_watches()
        monitor.wait_for_metric("volgrow_monitor_unseen", what="volumes")
        assert monitor.metric("state", state="failed") == 1 and monitor.get("/healthz") == "ok"
        proxy.withdraw(outage)
        namespace.bound_claim("later")
        monitor.wait_for_metric("state", name="later")
        assert monitor.metric("volgrow_monitor_unseen", what="volumes") == 0
        monitor.program.stop()


@pytest.mark.slow
def test_it_sees_a_host_volume_that_is_made_after_it_started(state_dir, tmp_path, start):
    monitor = Service(start, command="monitor")
    run_here("apply", write_volume_file(tmp_path, size="16MiB", plugin="volgrow-loop"))
    monitor.wait_for_metric("state", name="data", state="ready", cause="")


@pytest.mark.slow
def test_a_target_that_does_not_exist_or_a_flag_that_does_not_apply_ends_it(state_dir, volgrow):
    assert "absent" in volgrow("monitor", "absent", "--http-endpoint=127.0.0.1:0", expect=1).stderr
    flags = ("--http-endpoint=127.0.0.1:0", "--prometheus-url=http://127.0.0.1:1")
    assert "is for a live Kubernetes" in run_here("monitor", *flags, expect=2).stderr
