"""The autoscaler on a real API server, among damaged records, wrong clocks, crashing pods and declared sizes."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.autoscale.claims import RECORD, annotated, backdate, crash, finish, limited, messages, request_of
from tests.autoscale.service import CLUSTER_RULES, Service
from tests.support import manifests
from tests.support.admin_client import path_of
from tests.support.host import run_here
from tests.support.manifests import rule
from volgrow.core.sizes import GIB
from volgrow.service import clock

pytestmark = pytest.mark.root


def test_a_filesystem_whose_total_drifts_gets_no_second_step_from_any_process(namespace, kubelet, once):
    claim = limited(namespace, max_step="1%")
    kubelet.report("data", 10 * GIB, 95)
    assert once(expect=3)["data"]["action"] == "requested"
    finish(namespace, claim)
    backdate(namespace, claim, 30)
    for drift in (4096, -4096):
        kubelet.report("data", 10 * GIB + drift, 95)
        found = once(expect=1)["data"]
        assert (found["action"], found["cause"]) == ("unchanged", "filesystem-not-grown")


def test_a_record_with_absurd_figures_stops_only_its_own_claim(namespace, kubelet, once):
    limited(namespace, "odd", growth_record=json.dumps({"filesystem_bytes": 1, "inodes": 10**400}))
    limited(namespace, "full")
    for name in ("odd", "full"):
        kubelet.report(name, 10 * GIB, 95, inodesFree=0)
    found = once(expect=1)
    assert (found["odd"]["cause"], found["full"]["action"]) == ("invalid-annotation", "requested")


def test_a_claim_on_a_full_share_without_quotas_is_not_grown(namespace, kubelet, once):
    claim = namespace.bound_claim("data", "10Gi", driver="nfs.csi.k8s.io", metadata=annotated(limit="1Ti"))
    kubelet.report("data", 500 * GIB, 95)
    assert once(expect=1)["data"]["cause"] == "size-not-enforced" and request_of(namespace, claim) == "10Gi"


@pytest.mark.parametrize("hours", [-9, 9])
def test_a_budget_holds_on_a_machine_whose_clock_is_hours_wrong(namespace, kubelet, once, monkeypatch, hours):
    class Wrong(datetime):
        @classmethod
        def now(cls, zone=None):
            return datetime.now(zone) + timedelta(hours=hours)

    for module in (clock.__name__, "volgrow.platforms.kubernetes.autoscale.fleet", "volgrow.autoscale.scaler"):
        monkeypatch.setattr(f"{module}.datetime", Wrong)
    claim = limited(namespace, budget="1/6h")
    kubelet.report("data", 10 * GIB, 95)
    assert once(expect=3)["data"]["action"] == "requested"
    [asked_at] = json.loads(namespace.admin.get(claim)["metadata"]["annotations"][RECORD])["changes"]
    assert abs(datetime.fromisoformat(asked_at) - datetime.now(UTC)) < timedelta(minutes=5)
    finish(namespace, claim)
    backdate(namespace, claim, 1)
    kubelet.report("data", 11 * GIB, 95)
    assert once()["data"]["cause"] == "budget-spent"


def test_a_crashing_pod_buys_one_step_and_is_then_reported_as_blind(namespace, kubelet, start, once):
    claim, idle, shared = limited(namespace), limited(namespace, "idle"), limited(namespace, "shared")
    pod = namespace.pod("db", claim)
    crash(namespace, pod)
    crash(namespace, namespace.pod("two-volumes", shared, namespace.bound_claim("other")))
    account = namespace.account(CLUSTER_RULES)
    service = Service(start, "pvc", "--kubeconfig", account.kubeconfig, "--timeout=1s")
    service.wait_for_metric("growths_total", name="data", reason="out-of-space")
    finish(namespace, claim)
    crash(namespace, pod, in_seconds=60)
    service.wait_for_metric("blind", name="data", verdict="no-statistics", cause="filesystem-full")
    service.wait_for(lambda: any("has grown for that" in each for each in messages(namespace, claim, "AutoscaleBlind")))
    service.wait_for_metric("blind", name="shared")
    assert service.metric("blind", name="idle") == 0 and not account.refusals()

    service.program.kill()
    once()
    assert [request_of(namespace, each) for each in (claim, idle, shared)] == ["12Gi", "10Gi", "10Gi"]


def test_blindness_ends_with_the_first_sample_and_the_released_role_still_serves(namespace, kubelet, start):
    claim = limited(namespace)
    namespace.pod("app", claim)
    rules = [rule("pods", "list patch") if each["resources"] == ["pods"] else each for each in CLUSTER_RULES]
    service = Service(start, "pvc", "--kubeconfig", namespace.account(rules).kubeconfig)
    service.wait_for_metric("blind", name="data")
    service.wait_for(lambda: messages(namespace, claim, "AutoscaleBlind"))
    kubelet.report("data", 10 * GIB, 95)
    service.wait_for_metric("growths_total")
    assert service.metric("blind") == 0


def test_one_annotation_grows_a_statefulsets_claims_and_each_new_replicas(namespace, start):
    made = manifests.stateful_set("db", namespace.name, 12, {"data": "1Gi"}, namespace.default_class)
    stateful_set, account = namespace.create(made), namespace.account(CLUSTER_RULES)
    claims = [namespace.bound_claim(f"data-db-{n}", metadata={"labels": {"app": "db"}}) for n in range(10)]
    claims.append(namespace.bound_claim("data-db-10", spec={"volumeMode": "Block"}))
    larger, stranger = namespace.bound_claim("data-db-11", "9Gi"), namespace.bound_claim("data")
    service = Service(start, "pvc", "--kubeconfig", account.kubeconfig, "--timeout=1s")
    namespace.admin.patch(stateful_set, {"metadata": annotated(min_size="5Gi")})
    service.wait_for(lambda: service.metric("growths_total", reason="min-size") == len(claims))
    claims.append(namespace.bound_claim("data-db-12", metadata={"labels": {"app": "db"}}))
    service.wait_for_metric("growths_total", name="data-db-12")

    assert {request_of(namespace, claim) for claim in claims} == {"5Gi"}
    assert (request_of(namespace, larger), request_of(namespace, stranger)) == ("9Gi", "1Gi")
    assert namespace.admin.get(stateful_set)["spec"] == stateful_set["spec"]
    assert Counter((each.verb, each.resource) for each in account.requests())["list", "pods"] == 1


def test_a_min_size_for_a_whole_namespace_is_refused_by_name(namespace, once):
    claim = namespace.bound_claim()
    namespace.admin.patch(f"/api/v1/namespaces/{namespace.name}", {"metadata": annotated(min_size="5Gi")})
    assert once(expect=1)["data"]["cause"] == "invalid-annotation" and request_of(namespace, claim) == "1Gi"


def test_the_limit_flag_lowers_every_limit_but_turns_on_only_a_named_claim(namespace, kubelet, once):
    limited(namespace, "limited", min_step="50Gi")
    namespace.bound_claim("plain", "10Gi")
    for name in ("limited", "plain"):
        kubelet.report(name, 10 * GIB, 95)
    assert {name: found["requested_bytes"] for name, found in once("--dry-run", "--limit=20GiB").items()} == {
        "limited": 20 * GIB
    }
    flags = ("--once", "--dry-run", "--limit=20GiB", "-o", "json", "--kubeconfig", namespace.kubeconfig)
    assert run_here("autoscale", "pvc/plain", *flags).only["action"] == "would-grow"


def test_server_side_apply_can_raise_the_size_after_the_autoscaler_has(namespace, kubelet, start):
    claim = limited(namespace, budget="4/24h")

    def apply(size):
        wanted = manifests.manifest("v1", "PersistentVolumeClaim", "data", namespace.name)
        wanted["spec"] = {"accessModes": claim["spec"]["accessModes"], "resources": {"requests": {"storage": size}}}
        namespace.admin.request("PATCH", f"{path_of(claim)}?fieldManager=helm", wanted, "application/apply-patch+yaml")

    apply("10Gi")
    kubelet.report("data", 10 * GIB, 95)
    service = Service(start, "pvc", "--kubeconfig", namespace.account(CLUSTER_RULES).kubeconfig)
    service.wait_for_metric("growths_total")
    apply("20Gi")
    # It writes down that change too, and must not take the size back with it.
    service.wait_for(
        lambda: len(json.loads(namespace.admin.get(claim)["metadata"]["annotations"][RECORD])["changes"]) == 2
    )
    apply("30Gi")
    assert request_of(namespace, claim) == "30Gi"


def two_templates(namespace, **annotations):
    sizes = {"data": "100Gi", "wal": "10Gi"}
    metadata = annotated(**annotations)
    namespace.create(manifests.stateful_set("db", namespace.name, 1, sizes, namespace.default_class, metadata=metadata))
    return [namespace.bound_claim(f"{template}-db-0", size) for template, size in sizes.items()]


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({"min_size": "data=200Gi, wal=20Gi"}, ["200Gi", "20Gi"]),
        ({"min_size": "wal=20Ti", "limit": "20Ti"}, ["100Gi", "20Ti"]),
        ({"min_size": "data=200Gi"}, ["200Gi", "10Gi"]),
        ({"min_size": "data=200Gi,wal=20Gi", "limit": "wal=15Gi"}, ["200Gi", "15Gi"]),
    ],
)
def test_each_template_has_its_own_min_size(namespace, once, settings, sizes):
    claims = two_templates(namespace, **settings)
    once(expect=3)
    assert [request_of(namespace, claim) for claim in claims] == sizes


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("200Gi", "data=SIZE,wal=SIZE"),
        ("data=200Gi,logs=20Gi", "the claim templates are data, wal"),
        ("200Gi,wal=20Gi", "is not TEMPLATE=VALUE"),
        ("data=200Gi,data=2Ti", "names data twice"),
        ("data=200Ti,wal=20Ti", "2,048 times the present size"),
    ],
)
def test_a_min_size_that_is_unclear_grows_nothing(namespace, once, value, words):
    claims = two_templates(namespace, min_size=value)
    found = once(expect=None)
    assert [request_of(namespace, claim) for claim in claims] == ["100Gi", "10Gi"]
    assert [each["cause"] for each in found.values()] == ["invalid-annotation"] * 2
    assert words in messages(namespace, claims[1], "AutoscaleInvalidAnnotation")[0]


def test_a_min_size_in_the_wrong_unit_grows_nothing(namespace, once):
    claim = namespace.bound_claim("data", "10Gi", metadata=annotated(min_size="20Ti", limit="2Ti"))
    found = once(expect=None)
    assert (request_of(namespace, claim), found["data"]["cause"]) == ("10Gi", "invalid-annotation")


def test_a_shared_threshold_does_not_grow_an_empty_claim_that_is_smaller_than_it(namespace, kubelet, once):
    claims = two_templates(namespace, limit="1Ti", threshold="20Gi")
    kubelet.report("data-db-0", 100 * GIB, 85)
    kubelet.report("wal-db-0", 10 * GIB, 1)
    once(expect=3)
    assert [request_of(namespace, claim) for claim in claims] == ["110Gi", "10Gi"]


def test_a_claim_takes_no_settings_from_another_set_that_could_have_given_its_name(namespace, once):
    for name, template, replicas, size in (("db-main", "data", 1, "20Gi"), ("main", "data-db", 0, "500Gi")):
        sizes, metadata = {template: "10Gi"}, annotated(min_size=size)
        namespace.create(manifests.stateful_set(name, namespace.name, replicas, sizes, "any", metadata=metadata))
    claim = namespace.bound_claim("data-db-main-0", "10Gi", metadata={"labels": {"app": "main"}})
    once(expect=3)
    assert request_of(namespace, claim) == "20Gi"
