"""status, explain, monitor and autoscale, with statistics from the real servers that people run."""

import json

import pytest

from tests.autoscale.claims import backdate, limited
from tests.autoscale.metric_servers import SERVERS, history, metric_server
from tests.autoscale.service import Service
from tests.support.host import run_here
from tests.support.namespace import Namespace
from volgrow.core.sizes import GIB, MIB

pytestmark = pytest.mark.root
SIZE, FULL = 10 * GIB, 95 * 10 * GIB // 100
NAMES = ("filling", "full", "grown", "infinite", "moved", "no-free", "no-used", "roomy", "young")


@pytest.fixture(scope="module")
def shop(api_server):
    with Namespace(api_server) as namespace:
        for name in NAMES:
            namespace.pod(name, claim := limited(namespace, name))
            backdate(namespace, claim, 120)  # as old as its history
        yield namespace


@pytest.fixture(scope="module", params=SERVERS)
def flags(request, shop, tmp_path_factory):
    def here(name, *sizes, job="kubelet", **more):
        return history(shop.name, name, SIZE, *sizes, labels=f',cluster="prod",job="{job}"', **more)

    samples = [
        *here("filling", 4 * GIB, 20 * MIB),
        *here("full", FULL),
        *here("full", FULL, job="again"),  # a kubelet is often scraped twice, which must not double anything
        *history(shop.name, "grown", SIZE // 2, 18 * MIB, minutes=range(60, 5, -1), labels=',cluster="prod"'),
        *history(shop.name, "grown", SIZE, 200 * MIB, minutes=range(5, -1, -1), labels=',cluster="prod"'),
        *here("infinite", FULL, capacity_bytes="+Inf"),
        *here("moved", 9 * GIB, 100 * MIB, minutes=range(60, 30, -1), job="old-node"),
        *here("moved", GIB, minutes=range(30, -1, -1)),
        *here("no-free", FULL, available_bytes=None),
        *here("no-used", FULL, used_bytes=None),
        *here("roomy", 5 * GIB),
        *here("young", 2 * GIB, 500 * MIB, minutes=(2, 1, 0)),
        *history(shop.name, "full", 10 * SIZE, GIB, labels=',cluster="staging"'),
    ]
    with metric_server(request.param, tmp_path_factory.mktemp("metrics"), samples) as url:
        yield "--prometheus-url", url, "--prometheus-label", "cluster=prod", "--kubeconfig", shop.editor().kubeconfig


def by_name(*arguments, **options):
    found = json.loads(run_here(*arguments, "-o", "json", **options).stdout)
    return {each["target"].removeprefix("pvc/"): each for each in found}


def test_the_autoscaler_grows_what_is_full_whatever_is_wrong_with_other_series(shop, flags):
    found = by_name("autoscale", "pvc", "--once", "--dry-run", *flags[:-2], "--kubeconfig", shop.kubeconfig)
    assert {name for name, each in found.items() if each["action"] == "would-grow"} == {"full", "no-used"}
    assert {name for name, each in found.items() if each["used_bytes"] is None} == {"infinite", "no-free"}


def test_a_user_with_the_edit_role_sees_use_and_when_each_volume_will_be_full(flags):
    found = by_name("status", "pvc", "--sort", "full-in", *flags)
    assert next(iter(found)) == "filling" and found["filling"]["cause"] == "filesystem-nearly-full"
    forecasts = {name: each["seconds_until_full"] for name, each in found.items() if each["seconds_until_full"]}
    assert forecasts == {"filling": pytest.approx(6 * GIB / (20 * MIB) * 60, rel=0.02)}
    header, first, *_ = run_here("status", "pvc", "--sort", "full-in", *flags).stdout.splitlines()
    assert first[header.index("FULL IN") :].startswith("5h")


def test_explain_gives_the_rate_as_evidence(flags):
    found = by_name("explain", "pvc/filling", *flags)["filling"]
    assert "at its recent rate it is full in 5h" in found["findings"][0]["evidence"]


def test_the_monitor_exports_the_same_forecast(flags, start):
    monitor = Service(start, "pvc", *flags, command="monitor")
    assert monitor.wait_for_metric("seconds_until_full") == pytest.approx(6 * GIB / (20 * MIB) * 60, rel=0.02)
    assert monitor.metric("state", cause="filesystem-nearly-full") == 3


def test_a_wrong_path_or_label_is_said_and_never_read_as_empty(shop, flags):
    wrong_path = ("--prometheus-url", f"{flags[1]}/elsewhere", "--kubeconfig", shop.kubeconfig)
    assert "answered 40" in run_here("autoscale", "pvc", "--once", *wrong_path, expect=4).stderr
    shown = run_here("status", "pvc", *flags, "--prometheus-label", 'job=a"b')
    assert "has no kubelet_volume_stats" in shown.stderr and "use unknown" in shown.stdout


def test_figures_from_two_clusters_are_rejected_with_the_flag_that_separates_them(flags):
    found = by_name("explain", "pvc/full", *flags[:2], *flags[-2:])["full"]
    assert (found["used_bytes"], found["full"], found["autoscaling"]["verdict"]) == (None, None, "no-statistics")
    assert any(
        "--prometheus-label cluster=prod or --prometheus-label cluster=staging" in each for each in found["unseen"]
    )


def test_a_user_with_the_edit_role_can_autoscale_their_own_claim(flags):
    ran = run_here("autoscale", "pvc/full", "--once", "--dry-run", *flags)
    assert "would grow" in ran.stdout and "StorageClass is not obeyed" in ran.stderr
