"""The autoscaler against a real API server. The tests play the resizer, and script the kubelets' figures."""

import json
from collections import Counter
from pathlib import Path

import pytest
import yaml

from tests.autoscale.claims import RECORD, annotated, backdate, finish, limited, messages, refuse, request_of
from tests.autoscale.scripted_kubelet import ScriptedKubelet
from tests.autoscale.service import CLUSTER_RULES, LAST_PASS, LEASE_RULES, Service
from tests.support import manifests
from tests.support.api_proxy import ApiProxy, before
from tests.support.host import run_here
from tests.support.waiting import wait_for
from volgrow.core.sizes import GIB, parse_quantity

pytestmark = pytest.mark.root


def test_one_pass_grows_only_what_needs_it_and_has_trustworthy_figures(namespace, kubelet, once):
    claims = {name: limited(namespace, name) for name in ("full", "inodes", "roomy", "stale", "partial", "unmounted")}
    claims["unlimited"] = namespace.bound_claim("unlimited", "10Gi")
    claims["pending"] = namespace.request_size(limited(namespace, "pending"), "50Gi")
    namespace.bound_claim("raw", "10Gi", metadata=annotated(limit="1Ti"), spec={"volumeMode": "Block"})
    for name in ("full", "unlimited", "pending", "raw"):
        kubelet.report(name, 10 * GIB, 95)
    kubelet.report("inodes", 10 * GIB, 5, inodesFree=50)
    kubelet.report("roomy", 10 * GIB, 50)
    kubelet.report("stale", 10 * GIB, 95, age_minutes=10)
    kubelet.report("partial", 10 * GIB, 95, availableBytes=None)

    planned = once("--dry-run", expect=3)
    assert (planned["full"]["action"], planned["full"]["requested_bytes"]) == ("would-grow", 11 * GIB)
    assert namespace.admin.get(claims["full"]) == claims["full"] and not namespace.events()

    actions = {name: found["action"] for name, found in once(expect=3).items()}
    unchanged = dict.fromkeys(("roomy", "stale", "partial", "unmounted", "pending"), "unchanged")
    assert actions == {"full": "requested", "inodes": "requested"} | unchanged
    requests = {name: request_of(namespace, claim) for name, claim in claims.items()}
    assert requests == dict.fromkeys(claims, "10Gi") | {"full": "11Gi", "inodes": "11Gi", "pending": "50Gi"}
    assert "10GiB to 11GiB (free-space" in messages(namespace, claims["full"], "AutoscaleGrowing")[0]
    assert "only 50 of 1000 inodes" in messages(namespace, claims["inodes"], "AutoscaleGrowing")[0]


def test_free_inodes_that_the_driver_left_out_do_not_read_as_none_free(namespace, kubelet, once):
    for name, used in {"left-out": 100, "exhausted": 1000}.items():
        limited(namespace, name)
        kubelet.report(name, 10 * GIB, 5, inodesFree=0, inodesUsed=used)
    actions = {name: found["action"] for name, found in once("--dry-run").items()}
    assert actions == {"left-out": "unchanged", "exhausted": "would-grow"}


def test_an_astronomical_request_stops_no_other_claim_and_is_not_overwritten(namespace, kubelet, once):
    odd = namespace.request_size(limited(namespace, "odd"), "1e10000")
    limited(namespace, "full")
    for name in ("odd", "full"):
        kubelet.report(name, 10 * GIB, 95)
    actions = {name: found["action"] for name, found in once(expect=3).items()}
    assert actions == {"odd": "unchanged", "full": "requested"}
    assert namespace.admin.get(odd)["spec"] == odd["spec"]
    listed = run_here("status", "pvc", "-o", "json", "--kubeconfig", namespace.kubeconfig, expect=3)
    assert [found["target"] for found in json.loads(listed.stdout)] == ["pvc/full", "pvc/odd"]


def test_pvc_autoresizers_claims_get_its_sizes_and_its_mark(namespace, kubelet, once):
    enabled = namespace.storage_class(metadata={"annotations": {"resize.topolvm.io/enabled": "true"}})
    theirs = {"annotations": {"resize.topolvm.io/storage_limit": "100Gi"}}
    claim = namespace.bound_claim("data", "15Gi", storage_class=enabled, metadata=theirs)
    namespace.bound_claim("elsewhere", "15Gi", metadata=theirs)
    for name in ("data", "elsewhere"):
        kubelet.report(name, 15 * GIB, 95)
    assert list(once(expect=3)) == ["data"] and request_of(namespace, claim) == "17Gi"
    written = namespace.admin.get(claim)["metadata"]["annotations"]
    assert written["resize.topolvm.io/pre_capacity_bytes"] == str(15 * GIB)
    finish(namespace, claim)
    backdate(namespace, claim, 1)  # so that the old figures always bear a later time, and show a small filesystem
    planned = once("--no-annotation-check", "--dry-run", expect=1)
    assert (planned["data"]["action"], planned["elsewhere"]["action"]) == ("unchanged", "would-grow")


def test_a_statefulset_sets_the_step_and_cannot_lift_the_namespaces_limit(namespace, kubelet, once):
    storage_class = namespace.storage_class(metadata=annotated(limit="1Ti", min_step="2Gi"))
    namespace.admin.patch(f"/api/v1/namespaces/{namespace.name}", {"metadata": annotated(limit="14Gi")})
    greedy = annotated(limit="9Ti", min_step="1Ti")
    namespace.create(manifests.stateful_set("db", namespace.name, 1, {"data": "10Gi"}, storage_class, metadata=greedy))
    for name, labels in (("data-db-0", {"app": "db"}), ("data-db-1", {"app": "other"})):
        namespace.bound_claim(name, "10Gi", storage_class=storage_class, metadata={"labels": labels})
        kubelet.report(name, 10 * GIB, 95)
    sizes = {name: found["requested_bytes"] for name, found in once("--dry-run").items()}
    assert sizes == {"data-db-0": 14 * GIB, "data-db-1": 12 * GIB}


def test_an_unreachable_kubelet_affects_only_its_own_volumes(namespace, kubelet, once):
    limited(namespace, "here")
    limited(namespace, "there")
    kubelet.report("here", 10 * GIB, 95)
    with ScriptedKubelet(namespace, "a-dead-node") as dead:
        dead.report("there", 10 * GIB, 95)
    planned = once("--dry-run")
    assert (planned["here"]["action"], planned["there"]["action"]) == ("would-grow", "unchanged")


def test_each_obstacle_is_named_by_an_event_and_a_metric(namespace, kubelet, start):
    fixed_class = namespace.storage_class(allowVolumeExpansion=False)
    claims = {
        "limit-reached": limited(namespace, "limit-reached", limit="10Gi"),
        "invalid-annotation": limited(namespace, "invalid-annotation", threshold="ten"),
        "refused": namespace.bound_claim("refused", "10Gi", storage_class=fixed_class, metadata=annotated(limit="1Ti")),
        "stuck": refuse(namespace, limited(namespace, "stuck"), "20Gi"),
        "no-effect": limited(namespace, "no-effect", growth_record=json.dumps({"filesystem_bytes": 10 * GIB})),
    }
    backdate(namespace, claims["no-effect"], 6)
    for name in claims:
        kubelet.report(name, 10 * GIB, 95)
    service = Service(start, "pvc", "--kubeconfig", namespace.account(CLUSTER_RULES).kubeconfig)

    expected = {
        "limit-reached": ("AutoscaleLimitReached", "limit-reached"),
        "invalid-annotation": ("AutoscaleInvalidAnnotation", "invalid-annotation"),
        "refused": ("AutoscaleRefused", "class-not-expandable"),
        "stuck": ("AutoscaleStuck", "size-over-limit"),
        "no-effect": ("AutoscaleNoEffect", "filesystem-not-grown"),
    }
    for name, (reason, cause) in expected.items():
        service.wait_for_metric("blocked", name=name, problem=name, cause=cause)
        assert cause in wait_for(lambda name=name, reason=reason: messages(namespace, claims[name], reason))[0]
    service.wait_for_passes(3)
    assert [event.get("count") for event in namespace.events()] == [1] * len(expected)
    assert service.metric("growths_total") == 0

    namespace.admin.delete(claims["stuck"])
    namespace.admin.patch(claims["limit-reached"], {"metadata": annotated(limit="12Gi")})
    service.wait_for_metric("growths_total", name="limit-reached", reason="free-space")
    service.wait_for(lambda: service.metric("blocked") == len(expected) - 2)


def test_a_request_that_nobody_takes_up_is_reported_as_stuck(namespace, kubelet, once):
    claim = namespace.request_size(limited(namespace), "20Gi")
    backdate(namespace, claim, 11)
    assert once(expect=None)["data"]["cause"] == "no-resizer"
    assert "no-resizer" in messages(namespace, claim, "AutoscaleStuck")[0]


def test_the_budget_survives_a_restart_and_a_tenants_edits(namespace, kubelet, start, once):
    namespace.admin.patch(f"/api/v1/namespaces/{namespace.name}", {"metadata": annotated(budget="1/6h")})
    claim = limited(namespace, budget="24/1s")
    kubelet.report("data", 10 * GIB, 95)
    service = Service(start, "pvc", "--kubeconfig", namespace.kubeconfig)
    service.wait_for_metric("growths_total")
    finish(namespace, claim)
    service.wait_for_metric("volumes", verdict="pre-expansion-statistics")
    kubelet.report("data", 11 * GIB, 99)
    service.wait_for_metric("blocked", problem="budget-spent")

    namespace.admin.patch(claim, {"metadata": {"annotations": {RECORD: None}}})
    service.wait_for(lambda: RECORD in namespace.admin.get(claim)["metadata"]["annotations"])
    service.program.kill()
    assert once()["data"]["cause"] == "budget-spent" and request_of(namespace, claim) == "11Gi"


@pytest.mark.parametrize(
    ("edit", "request_left"),
    [
        ({"spec": {"resources": {"requests": {"storage": "50Gi"}}}}, "50Gi"),
        ({"metadata": annotated(limit="9Gi")}, "10Gi"),
    ],
    ids=["a larger request", "a lower limit"],
)
def test_an_edit_just_before_our_write_wins(namespace, kubelet, once, edit, request_left):
    claim = limited(namespace)
    kubelet.report("data", 10 * GIB, 95)
    with ApiProxy(namespace.server) as proxy:
        # The first patch is the check's dry run.
        edit_first = before(lambda *_: namespace.admin.patch(claim, edit))
        proxy.inject(edit_first, verb="patch", resource="persistentvolumeclaims", skip=1)
        found = once(kubeconfig=proxy.kubeconfig(namespace.server.token, namespace.name))
    assert found["data"]["action"] == "unchanged" and request_of(namespace, claim) == request_left
    assert not namespace.events()


def test_an_idle_pass_asks_each_node_once_and_nothing_about_any_claim(namespace, kubelet, start):
    for number in range(20):
        limited(namespace, f"data-{number}", budget="1/6h")
        kubelet.report(f"data-{number}", 10 * GIB, 50)
    account = namespace.account(CLUSTER_RULES)
    with ScriptedKubelet(namespace, "another-node") as other:
        service = Service(start, "pvc", "-A", "--kubeconfig", account.kubeconfig, interval="1h")
        assert service.wait_for_metric("volumes", verdict="enough-room") == 20
        assert (kubelet.asked, other.asked) == (1, 1)
        assert service.program.stop() == 0
    asked = Counter((each.verb, each.resource) for each in account.requests() if each.verb != "watch")
    listed = ("persistentvolumeclaims", "nodes", "statefulsets", "namespaces", "storageclasses")
    assert asked == {("get", "nodes/proxy"): 2} | {("list", resource): 1 for resource in listed}


def test_only_the_leader_acts_and_a_standby_takes_over_with_the_documented_permissions(namespace, kubelet, start):
    claim = limited(namespace)
    account = namespace.account(CLUSTER_RULES, LEASE_RULES)
    flags = ("pvc", "--kubeconfig", account.kubeconfig, "--leader-election", "--leader-election-namespace")
    leader = Service(start, *flags, namespace.name)
    leader.wait_for_passes(1)
    standby = Service(start, *flags, namespace.name)
    standby.program.wait_for_log("Waiting for the Lease")
    leader.wait_for_passes()
    assert standby.metric(LAST_PASS) == 0 and standby.get("/healthz") == "ok"
    assert leader.program.stop() == 0
    kubelet.report("data", 10 * GIB, 95)
    standby.wait_for_metric("growths_total")
    assert request_of(namespace, claim) == "11Gi" and not account.refusals()


@pytest.mark.parametrize("denied", ["nodes/proxy", "namespaces"])
def test_a_missing_permission_is_named_and_nothing_grows(namespace, kubelet, denied):
    claim = limited(namespace)
    kubelet.report("data", 10 * GIB, 95)
    rules = [each for each in CLUSTER_RULES if each["resources"] != [denied]]
    ran = run_here("autoscale", "pvc", "--once", "--kubeconfig", namespace.account(rules).kubeconfig, expect=4)
    assert denied in ran.stderr and request_of(namespace, claim) == "10Gi"


def test_a_named_claim_must_exist_and_have_a_limit(namespace):
    namespace.bound_claim("data")
    flags = ("--once", "--kubeconfig", namespace.kubeconfig)
    assert "never grows without a limit" in run_here("autoscale", "pvc/data", *flags, expect=1).stderr
    assert "does not exist" in run_here("autoscale", "pvc/other", *flags, expect=1).stderr


def test_a_driver_that_never_reports_a_free_inode_causes_one_growth(namespace, kubelet, once):
    claim, all_used = limited(namespace), {"inodesFree": 0, "inodesUsed": 1000}
    kubelet.report("data", 10 * GIB, 5, **all_used)
    assert once(expect=3)["data"]["action"] == "requested"
    finish(namespace, claim)
    backdate(namespace, claim, 30)
    grown_bytes = parse_quantity(request_of(namespace, claim))

    kubelet.report("data", grown_bytes, 5, **all_used)
    assert once()["data"]["action"] == "unchanged"
    kubelet.report("data", grown_bytes, 5, inodes=1200, inodesFree=0, inodesUsed=1200)
    assert once(expect=3)["data"]["action"] == "requested"


def test_the_service_ends_if_its_token_file_is_missing(namespace, volgrow, tmp_path):
    config = yaml.safe_load(Path(namespace.kubeconfig).read_text())
    config["users"][0]["user"] = {"tokenFile": str(tmp_path / "token")}
    (tmp_path / "config").write_text(json.dumps(config))
    assert f"{tmp_path}/token" in volgrow("autoscale", "pvc", "--kubeconfig", tmp_path / "config", expect=4).stderr
