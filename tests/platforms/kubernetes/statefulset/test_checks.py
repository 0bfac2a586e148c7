"""What is decided before anything changes. No controller runs here, so a set stays as a test describes it."""

import asyncio
import json
import re

import pytest

import volgrow
from tests.platforms.kubernetes.statefulset.sets import DELETE_CLAIMS, Db
from tests.support import api_proxy as faults
from tests.support.admin_client import ApiError, path_of
from tests.support.api_proxy import ApiProxy
from tests.support.manifests import manifest, merged, rule, stateful_set
from tests.support.programs import VOLGROW, run_volgrow
from tests.support.waiting import wait_for
from volgrow.core.errors import BadInput, NotFound, Refused, Unfinished, VolgrowError
from volgrow.core.targets import Scope
from volgrow.operations.explain import explain
from volgrow.operations.targets import parse_target

pytestmark = pytest.mark.root

GIB = 2**30
LABELLED = {"labels": {"app": "db"}}
OPERATOR = {"apiVersion": "example.com/v1", "kind": "Database", "name": "main", "uid": "1", "controller": True}


@pytest.fixture
def db(namespace):
    return Db(namespace)


@pytest.fixture
def make(db, namespace):
    def made(ordinals=(0, 1), sizes=None, status=None, **changes):
        sizes = sizes or {"data": "1Gi"}
        wanted = stateful_set("db", namespace.name, 2, sizes, namespace.default_class, **changes)
        steady = {"observedGeneration": 1, "replicas": 2, "updatedReplicas": 2}
        namespace.admin.patch_status(namespace.create(wanted), steady | (status or {}))
        return [
            namespace.bound_claim(f"{template}-db-{ordinal}", size, metadata=LABELLED)
            for template, size in sizes.items()
            for ordinal in ordinals
        ]

    return made


def everything(db):
    return db.get(), db.namespace.list("PersistentVolumeClaim"), db.records()


def refused(db, problem, size="2Gi", error=Refused, **options):
    before = everything(db)
    with pytest.raises(error, match=problem) as caught:
        db.resize(size, **options)
    assert everything(db) == before
    return caught.value


def test_a_dry_run_prints_the_plan_and_changes_nothing(db, make):
    make()
    before = everything(db)
    result = db.command("resize", "+100%", "--dry-run")
    assert result.stdout.splitlines() == [
        f"{target}: would grow, 1GiB -> 2GiB" for target in ("pvc/data-db-0", "pvc/data-db-1", "sts/db")
    ]
    assert "delete it with --cascade=orphan" in result.stderr and everything(db) == before


def test_without_a_terminal_it_needs_yes_and_a_tenfold_size_needs_more(db, make):
    make()
    before = everything(db)
    assert "give --yes" in db.command("resize", "2Gi", expect=2).stderr
    assert "give --allow-large" in db.command("resize", "2Ti", "--yes", expect=2).stderr
    assert everything(db) == before


def test_one_of_several_templates_must_be_chosen(db, make):
    make(sizes={"data": "1Gi", "logs": "1Gi"})
    refused(db, "choose with --template: data, logs", error=BadInput)
    refused(db, "no claim template 'log'", error=BadInput, template="log")
    assert set(db.resize("2Gi", template="logs", dry_run=True)) == {"pvc/logs-db-0", "pvc/logs-db-1", "sts/db"}


def test_members_are_the_replicas_claims_and_those_left_behind(db, make, namespace):
    make(ordinals=(0, 5, 12), spec={"ordinals": {"start": 5}})
    namespace.bound_claim("data-db-6")  # restored by hand, without labels, and used by replica 6
    namespace.bound_claim("data-db-1")  # neither labelled nor a replica's
    namespace.bound_claim("data-db-2", metadata={"labels": {"app": "another"}})
    for name in ("data-db-main-5", "data-db-05", "data-db-x", "old-data-db-5"):
        namespace.bound_claim(name, metadata=LABELLED)
    assert list(db.resize("2Gi", dry_run=True)) == [*(f"pvc/data-db-{n}" for n in (0, 5, 6, 12)), "sts/db"]


@pytest.mark.parametrize("selector", ["by expressions alone", "by the same labels"])
def test_the_claim_of_another_set_with_a_like_name_is_no_member(db, namespace, selector):
    by_expressions = {"matchLabels": None, "matchExpressions": [{"key": "app", "operator": "Exists"}]}
    ours = {"selector": by_expressions} if selector == "by expressions alone" else {}
    namespace.create(stateful_set("db", namespace.name, 1, {"logs-data": "1Gi"}, namespace.default_class, spec=ours))
    theirs = {"ordinals": {"start": 5}, "selector": {"matchLabels": {"app": "db"}}, "template": {"metadata": LABELLED}}
    namespace.create(stateful_set("data-db", namespace.name, 1, {"logs": "1Gi"}, namespace.default_class, spec=theirs))
    for ordinal in (0, 5):
        namespace.bound_claim(f"logs-data-db-{ordinal}", metadata=LABELLED)
    assert list(db.resize("2Gi", dry_run=True, claims_only=True)) == ["pvc/logs-data-db-0", "sts/db"]


def test_a_claim_that_is_large_enough_is_skipped_and_never_lowered(db, make, namespace):
    make(ordinals=[0])
    namespace.bound_claim("data-db-1", "4Gi", metadata=LABELLED)
    actions = db.resize("2Gi", dry_run=True)
    assert actions == {"pvc/data-db-0": "would-grow", "pvc/data-db-1": "unchanged", "sts/db": "would-grow"}
    db.resize("+25%", dry_run=True)
    assert "grow pvc/data-db-0 from 1GiB to 5GiB" in db.said
    assert refused(db, "512MiB is less", size="512Mi").cause == "shrink-refused"


def test_one_claim_that_cannot_grow_stops_all(db, make, namespace):
    make(ordinals=[0])
    fixed = namespace.storage_class(allowVolumeExpansion=False)
    namespace.bound_claim("data-db-1", storage_class=fixed, metadata=LABELLED)
    assert refused(db, "pvc/data-db-1").cause == "class-not-expandable"


def test_an_unfinished_resize_to_another_size_stops_all(db, make, namespace):
    namespace.request_size(make()[1], "3Gi")
    error = refused(db, "pvc/data-db-1: its resize to 3GiB is unfinished")
    assert f"volgrow explain pvc/data-db-1 -n {namespace.name} --kubeconfig {namespace.kubeconfig}" in str(error)


def test_a_request_that_got_no_answer_is_unfinished_and_has_not_failed(db, make, namespace):
    make()
    with ApiProxy(namespace.server) as proxy:
        proxy.inject(faults.silence, verb="patch", resource="persistentvolumeclaims", when=lambda seen: seen.is_write)
        actions = db.resize("2Gi", proxy.kubeconfig(namespace=namespace.name), timeout_seconds=1)
    assert actions == {"pvc/data-db-0": "requested", "pvc/data-db-1": "unchanged", "sts/db": "unchanged"}


@pytest.mark.parametrize("key", ["requests.storage", "{}.storageclass.storage.k8s.io/requests.storage"])
def test_the_quota_must_hold_the_summed_increase(db, make, namespace, key):
    make()
    hard = {key.format(namespace.default_class): "3.5Gi"}
    quota = namespace.create(manifest("v1", "ResourceQuota", "room", namespace.name, spec={"hard": hard}))
    namespace.admin.patch_status(quota, {"hard": hard, "used": dict.fromkeys(hard, "2Gi")})
    assert refused(db, "need 2GiB more together, and the quota room has 1536MiB left").cause == "quota-exceeded"
    assert set(db.resize("1.75Gi", dry_run=True).values()) == {"would-grow"}


def selecting(*expressions):
    keys = ("scopeName", "operator", "values")
    return {"scopeSelector": {"matchExpressions": [dict(zip(keys, each, strict=False)) for each in expressions]}}


ATTRIBUTES = "VolumeAttributesClass"
SCOPES = [
    *({"scopes": [name]} for name in ("Terminating", "NotTerminating", "BestEffort", "NotBestEffort", ATTRIBUTES)),
    *({"scopes": [name]} for name in ("PriorityClass", "CrossNamespacePodAffinity")),
    selecting(("PriorityClass", "NotIn", ["high"])),
    selecting(("PriorityClass", "DoesNotExist")),
    selecting((ATTRIBUTES, "Exists")),
    selecting((ATTRIBUTES, "DoesNotExist")),
    selecting((ATTRIBUTES, "In", ["gold"])),
    selecting((ATTRIBUTES, "In", ["bronze", "silver"])),
    selecting((ATTRIBUTES, "NotIn", ["gold"])),
    selecting((ATTRIBUTES, "NotIn", ["gold", "silver"])),
    selecting((ATTRIBUTES, "In", ["gold"]), (ATTRIBUTES, "In", ["silver"])),
    selecting((ATTRIBUTES, "In", ["gold"])) | {"scopes": ["NotTerminating"]},
]


@pytest.mark.parametrize(
    ("wanted", "status"),
    [
        (None, {}),
        ("gold", {}),
        ("gold", {"currentVolumeAttributesClassName": "silver"}),
        ("gold", {"modifyVolumeStatus": {"targetVolumeAttributesClassName": "silver", "status": "InProgress"}}),
    ],
)
def test_a_quota_with_scopes_is_summed_if_the_server_charges_the_claims_to_it(db, make, namespace, wanted, status):
    make(ordinals=())
    for ordinal in (0, 1):
        spec = {"volumeAttributesClassName": wanted}
        claim = db.admin.patch_status(namespace.bound_claim(f"data-db-{ordinal}", metadata=LABELLED, spec=spec), status)
    key = f"{namespace.default_class}.storageclass.storage.k8s.io/requests.storage"  # allowed with every scope

    def add_quota(name, room, scope):
        hard = {key: room}
        quota = namespace.create(manifest("v1", "ResourceQuota", name, namespace.name, spec={"hard": hard} | scope))
        return db.admin.patch_status(quota, {"hard": hard, "used": {key: "0"}})

    def server_refuses(size):
        try:
            db.admin.patch(f"{path_of(claim)}?dryRun=All", {"spec": {"resources": {"requests": {"storage": size}}}})
        except ApiError as error:
            return "exceeded quota" in str(error)
        return False

    def sum_is_refused():
        try:
            db.resize("2Gi", dry_run=True, claims_only=True)
        except Refused as error:
            if "need 2GiB more together" not in str(error):
                raise
            return True
        return False

    charged = []
    for scope in SCOPES:
        quota = add_quota("scoped", "1.5Gi", scope)  # room for either claim, but not for both
        # Admission reads a cache. Once that has shown a later quota come and go, it holds this one.
        later = add_quota("later", "0", {})
        wait_for(lambda: server_refuses("2Gi"))
        db.admin.delete(later)
        wait_for(lambda: not server_refuses("2Gi"))
        charged.append(server_refuses("3Gi"))
        assert sum_is_refused() == charged[-1], scope
        db.admin.delete(quota)
    assert set(charged) == {True, False}


def test_only_the_claims_within_a_quotas_scope_count_towards_it(db, make, namespace):
    make(ordinals=[0])
    namespace.bound_claim("data-db-1", metadata=LABELLED, spec={"volumeAttributesClassName": "gold"})
    hard = {"requests.storage": "2Gi"}
    spec = {"hard": hard} | selecting((ATTRIBUTES, "In", ["gold"]))
    quota = namespace.create(manifest("v1", "ResourceQuota", "gold", namespace.name, spec=spec))
    db.admin.patch_status(quota, {"hard": hard, "used": {"requests.storage": "1Gi"}})
    assert set(db.resize("2Gi", dry_run=True).values()) == {"would-grow"}


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"status": {"updatedReplicas": 1}}, "a rollout has reached 1 of 2"),
        (
            {"status": {"updatedReplicas": 1}, "spec": {"updateStrategy": {"rollingUpdate": {"partition": 1}}}},
            "a partitioned update",
        ),
        ({"status": {"replicas": 3}}, "it is scaling"),
        ({"status": {"observedGeneration": 0}}, "has not caught up"),
        ({"metadata": {"ownerReferences": [OPERATOR]}}, "operator of Database main"),
        ({"metadata": {"finalizers": ["example.com/cleanup"]}}, "finalizer example.com/cleanup"),
    ],
)
def test_a_set_that_cannot_be_recreated_safely_needs_claims_only(db, make, changes, problem):
    make(**changes)
    assert "--claims-only" in str(refused(db, problem))
    actions = db.resize("2Gi", claims_only=True, dry_run=True)
    assert actions == {"pvc/data-db-0": "would-grow", "pvc/data-db-1": "would-grow", "sts/db": "unchanged"}


def test_a_set_that_is_absent_or_being_deleted_is_refused(db, make):
    with pytest.raises(NotFound, match="sts/db does not exist in namespace"):
        db.resize("2Gi")
    make()
    db.admin.request("DELETE", db.path, {"propagationPolicy": "Foreground"})
    refused(db, "is being deleted")


@pytest.mark.parametrize(
    ("metadata", "advice"),
    [
        (
            {"annotations": {"meta.helm.sh/release-name": "shop"}},
            ["Helm release shop", "volgrow drift sts/db --repo . -n"],
        ),
        (
            {"annotations": {"argocd.argoproj.io/tracking-id": "shop:apps/StatefulSet:x/db"}},
            ["Argo CD's application shop", "turn off its auto-sync first"],
        ),
        ({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}, ["Flux's Kustomization apps", "suspend it first"]),
        ({"labels": {"helm.toolkit.fluxcd.io/name": "shop"}}, ["Flux's HelmRelease shop"]),
    ],
)
def test_it_says_where_the_old_size_is_kept(namespace, volgrow, make, metadata, advice):
    make(metadata=metadata)
    said = volgrow("resize", "sts/db", "2Gi", "--dry-run", "--kubeconfig", namespace.kubeconfig).stderr
    assert [phrase for phrase in advice if phrase not in said] == []


@pytest.mark.parametrize(
    ("resource", "verb"),
    [
        ("statefulsets", "create"),
        ("statefulsets", "delete"),
        *(("configmaps", v) for v in ("get", "create", "update", "delete")),
    ],
)
def test_a_permission_that_the_recreation_needs_is_proved_first(db, make, namespace, resource, verb):
    make()
    verbs = {each: {"get", "list", "patch", "create", "update", "delete"} for each in ("statefulsets", "configmaps")}
    verbs[resource].remove(verb)
    rules = [rule(each, " ".join(verbs[each]), "apps" if each == "statefulsets" else "") for each in verbs]
    account = namespace.account(namespace_rules=[*rules, rule("persistentvolumeclaims pods", "get list patch")])
    refused(db, f"may not {verb} {resource}", kubeconfig=account.kubeconfig)


def test_claims_only_needs_no_right_to_the_set_or_to_config_maps(db, make, namespace):
    make()
    rules = [rule("statefulsets", "get list", "apps"), rule("persistentvolumeclaims pods", "get list patch")]
    actions = db.resize("2Gi", namespace.account(namespace_rules=rules).kubeconfig, claims_only=True, wait=False)
    assert actions == {"pvc/data-db-0": "requested", "pvc/data-db-1": "requested", "sts/db": "unchanged"}
    assert "not for their sum" in db.said


def test_admission_must_accept_the_set_under_its_own_name(db, make, namespace):
    make()
    rules = [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["statefulsets"]}]
    policy = {
        "matchConstraints": {"resourceRules": rules},
        "validations": [
            {
                "expression": f"request.namespace != '{namespace.name}' || object.metadata.name != 'db'",
                "message": "frozen",
            }
        ],
    }
    group, binding = "admissionregistration.k8s.io/v1", {"policyName": namespace.name, "validationActions": ["Deny"]}
    namespace.create(manifest(group, "ValidatingAdmissionPolicyBinding", namespace.name, spec=binding))
    policies = f"/apis/{group}/validatingadmissionpolicies"
    db.admin.request("POST", policies, manifest(group, "ValidatingAdmissionPolicy", namespace.name, spec=policy))
    again = json.dumps(stateful_set("db", namespace.name, 2, {"data": "1Gi"}, "any"))
    probe = ("create", "--dry-run=server", "--validate=false", "-f", "-")
    wait_for(lambda: "frozen" in namespace.server.kubectl(*probe, stdin=again, expect=1).stderr, "the policy")
    refused(db, "cannot be recreated: .*frozen")
    db.admin.delete(f"{policies}/{namespace.name}")


def test_admission_that_would_alter_the_pod_template_is_refused(db, make, namespace):
    async def add_annotation(exchange):
        response = await exchange.fetch()
        injected = {"spec": {"template": {"metadata": {"annotations": {"sidecar": "injected"}}}}}
        response.body = json.dumps(merged(json.loads(response.body), injected)).encode()
        exchange.fire()
        return response

    make()
    with ApiProxy(namespace.server) as proxy:
        proxy.inject(add_annotation, verb="create", resource="statefulsets", skip=1)
        refused(db, "admission would change spec.template", kubeconfig=proxy.kubeconfig(namespace=namespace.name))


def test_a_server_that_allows_it_gets_the_template_in_place(db, make, namespace):
    make(ordinals=())
    with ApiProxy(namespace.server) as proxy:
        edited = stateful_set("db", namespace.name, 2, {"data": "2Gi"}, namespace.default_class)
        reply = faults.page(200, json.dumps(edited))
        patches = proxy.inject(reply, verb="patch", resource="statefulsets", times=9)
        proxy.inject(reply, verb="get", resource="statefulsets", times=9, when=lambda _: patches.fired == 3)
        assert db.resize("2Gi", proxy.kubeconfig(namespace=namespace.name)) == {"sts/db": "grown"}
    (write,) = [seen for seen in proxy.seen if seen.is_write]
    assert write.body["metadata"] == {"resourceVersion": db.get()["metadata"]["resourceVersion"]}
    assert write.body["spec"]["volumeClaimTemplates"][0]["spec"]["resources"] == {"requests": {"storage": "2Gi"}}


@pytest.mark.parametrize(
    ("pod", "revision", "harm"), [("db-2", "saved", "remove pod db-2"), ("db-1", "newer", "restart pod db-1")]
)
def test_a_saved_copy_that_the_pods_have_outgrown_is_not_used(db, make, namespace, pod, revision, harm):
    make(ordinals=(), status={"updateRevision": "saved"}, spec=DELETE_CLAIMS)
    with ApiProxy(namespace.server) as proxy:
        proxy.inject(faults.answer(403, "Forbidden"), verb="delete", when=lambda seen: seen.is_write, times=2)
        with pytest.raises(VolgrowError, match="cannot delete"):
            db.resize("2Gi", proxy.kubeconfig(namespace=namespace.name))
    namespace.pod(pod, metadata={"labels": {"app": "db", "controller-revision-hash": revision}})
    db.admin.delete(db.path)
    with pytest.raises(Refused, match=f"out of date: it would {harm}"):
        db.resize("2Gi")
    assert db.admin.find(db.path) is None
    db.admin.delete(*namespace.list("ConfigMap"))


def test_nothing_is_created_until_the_old_set_has_gone(db, make, namespace):
    make(ordinals=())  # no garbage collector runs here, so the orphan finalizer stays
    with pytest.raises(Unfinished, match=r"has not been recreated yet.*ConfigMap volgrow-saved-db"):
        db.resize("2Gi", timeout_seconds=3)
    assert db.get()["metadata"]["finalizers"] == ["orphan"]
    assert db.reports("status", expect=3)["sts/db"]["cause"] == "recreation-interrupted"

    db.admin.delete(db.path)
    (saved,) = namespace.list("ConfigMap")
    namespace.server.kubectl("create", "-f", "-", stdin=saved["data"]["statefulset.json"])
    assert db.templates() == {"data": 2 * GIB}
    db.admin.delete(saved)


def test_a_relative_size_does_not_compound_after_one_claim_has_grown(db, make):
    first, _ = make()
    db.resize("+25%", wait=False)
    db.admin.patch_status(first, {"capacity": {"storage": "2Gi"}})  # as a driver that rounds up would leave it
    db.resize("+25%", wait=False)
    assert db.requests() == {"data-db-0": 1.25 * GIB, "data-db-1": 1.25 * GIB}
    assert db.templates() == {"data": GIB}


def test_a_config_map_that_is_no_saved_copy_is_left_alone(db, make, namespace):
    make()
    taken = namespace.create(manifest("v1", "ConfigMap", "volgrow-saved-db", namespace.name))
    refused(db, "is not volgrow's")
    assert volgrow.status("sts/db", kubeconfig=str(namespace.kubeconfig))[0].target == "sts/db"
    db.admin.delete(taken)


BEFORE = json.dumps({"uid": "1", "revision": "", "pods": {}, "claims": {}, "managedFields": []})


def saved_set(namespace, name, size="1Gi"):
    return json.dumps(stateful_set(name, namespace.name, 1, {"data": size}, "any"))


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (lambda _: {"before.json": BEFORE}, "it has no key statefulset.json"),
        (lambda _: {"statefulset.json": '{"spec": ', "before.json": BEFORE}, "statefulset.json: .*truncated"),
        (lambda _: {"statefulset.json": '{"spec": []}', "before.json": BEFORE}, r"statefulset.json: .*\$\.spec"),
        (lambda at: {"statefulset.json": saved_set(at, "db", "1GB"), "before.json": BEFORE}, "'1GB' is not a"),
        (lambda at: {"statefulset.json": saved_set(at, "web"), "before.json": BEFORE}, "describes test-.*/web"),
        (lambda at: {"statefulset.json": saved_set(at, "db"), "before.json": "{}"}, "before.json: .*`uid`"),
    ],
)
def test_a_damaged_saved_copy_affects_only_its_own_set_and_says_what_is_wrong(db, make, namespace, data, problem):
    make(ordinals=[0])
    namespace.create(stateful_set("web", namespace.name, 1, {"data": "1Gi"}, namespace.default_class))
    fields = {"metadata": {"labels": {"volgrow.io/record": "saved-statefulset"}}, "data": data(namespace)}
    copies = [
        namespace.create(manifest("v1", "ConfigMap", name, namespace.name, **fields))
        for name in ("volgrow-saved-db", "my-backup")
    ]

    def look(target, **scope):
        reports = asyncio.run(explain(parse_target(target), Scope(kubeconfig=str(namespace.kubeconfig), **scope)))
        return {report.view.target: report for report in reports if report.view.namespace == namespace.name}

    def verdicts(reports):
        return {target: (report.state, report.cause) for target, report in reports.items()}

    damaged, fine = ("failed", "saved-copy-damaged"), ("ready", None)
    assert verdicts(look("sts", all_namespaces=True)) == {"sts/db": damaged, "pvc/data-db-0": fine, "sts/web": fine}
    (finding,) = look("sts/db")["sts/db"].findings
    assert re.search(problem, finding.evidence[0]) and "kubectl" in finding.remedy
    assert refused(db, problem).cause == "saved-copy-damaged"

    db.admin.delete(db.path)
    assert verdicts(look("sts", all_namespaces=True)) == {"sts/db": damaged, "sts/web": fine}
    assert "the set is absent" in look("sts/db")["sts/db"].findings[0].evidence[1]
    for copy in copies:
        db.admin.delete(copy)


def test_one_sets_astronomical_template_stops_no_other(db, make, namespace):
    make(ordinals=())
    namespace.create(stateful_set("web", namespace.name, 1, {"data": "1e10000"}, namespace.default_class))
    listed = json.loads(run_volgrow("status", "sts", "-o", "json", "--kubeconfig", namespace.kubeconfig).stdout)
    assert [each["requested_bytes"] for each in listed] == [GIB, 2**63 - 1]


def test_a_size_that_the_driver_refused_for_one_claim_is_not_recommended_for_the_set(db, make, namespace):
    error = {"type": "ControllerResizeError", "status": "True", "message": "rpc error: code = OutOfRange desc = no"}
    status = {"allocatedResources": {"storage": "3Ti"}, "conditions": [error]}
    status["allocatedResourceStatuses"] = {"storage": "ControllerResizeInfeasible"}
    db.admin.patch_status(namespace.request_size(make()[0], "3Ti"), status)
    said = db.command("explain", expect=1).stdout
    assert "size-over-limit" in said and "resize sts/db" not in said


def test_status_and_explain_show_the_members_and_the_drift(db, make, namespace):
    make(ordinals=[0], sizes={"data": "1Gi", "logs": "1Gi"})
    namespace.bound_claim("data-db-1", "3Gi", metadata=LABELLED)
    listed = json.loads(run_volgrow("status", "sts", "-o", "json", "--kubeconfig", namespace.kubeconfig).stdout)
    assert [(each["target"], each["cause"]) for each in listed] == [
        ("sts/db", "template-drift"),
        ("pvc/data-db-0", None),
        ("pvc/data-db-1", "template-drift"),
        ("sts/db", None),
        ("pvc/logs-db-0", None),
    ]
    assert "volgrow resize sts/db 3GiB --template data" in db.command("explain").stdout


def test_watching_shows_each_of_a_sets_templates(make, namespace, start):
    make(ordinals=[0], sizes={"data": "1Gi", "logs": "3Gi"})
    watch = start(VOLGROW, "status", "sts/db", "--watch", "--kubeconfig", namespace.kubeconfig)
    watch.wait_for_log("pvc/logs-db-0")
    assert re.findall(r"sts/db\W+(\w+)\W+(\w+)", watch.log()) == [("data", "1GiB"), ("logs", "3GiB")]
