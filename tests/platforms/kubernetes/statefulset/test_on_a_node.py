"""Recreating a StatefulSet around running pods, with the real controller manager, kubelet, resizer and driver."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import volgrow
from tests.platforms.kubernetes.procedures.kills import kills
from tests.platforms.kubernetes.statefulset.sets import DELETE_CLAIMS, MIB, Db
from tests.support import api_proxy as faults
from tests.support.api_proxy import ApiProxy
from tests.support.manifests import manifest, merged, rule, stateful_set
from tests.support.node import DEFAULT_SYNC
from tests.support.waiting import wait_for
from tests.support.workload import Workload
from volgrow.core.errors import Refused

pytestmark = pytest.mark.root

RESTARTED = {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "2024-01-01T00:00:00Z"}}}}
CREATE_SET = {"verb": "create", "resource": "statefulsets", "when": lambda seen: seen.is_write}
DELETE_SET = CREATE_SET | {"verb": "delete"}


@pytest.fixture(scope="module")
def running(cluster):
    """Three replicas whose claims go with the set. Tests share them, since each needs only to grow them further."""
    cluster.set_sync_frequency(DEFAULT_SYNC)
    with Workload(cluster) as workload:
        workload.start_driver("--max-volume-size=2GiB")
        workload.start_resizer()
        owner = workload.create(manifest("v1", "ConfigMap", "owner", workload.name))
        reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"]}
        metadata = {"labels": {"team": "shop"}, "annotations": {"note": "kept"}, "ownerReferences": [reference]}
        workload.running_stateful_set("db", 3, spec=DELETE_CLAIMS | RESTARTED, metadata=metadata)
        yield workload


@pytest.fixture
def db(running):
    """After the test, the set is whole and no pod or claim has been disturbed."""
    db = Db(running)
    before, revision = db.dependents(), db.get()["status"]["updateRevision"]
    yield db
    uid = db.get()["metadata"]["uid"]
    wait_for(lambda: db.owners("Pod") == db.owners("PersistentVolumeClaim") == {uid}, "the set to own them")
    assert (db.dependents(), db.get()["status"]["updateRevision"], db.records()) == (before, revision, [])


@pytest.fixture
def proxy(running):
    with ApiProxy(running.server) as started:
        started.config = started.kubeconfig(namespace=running.name)
        yield started


def next_size(db):
    return max(db.requests().values()) + 8 * MIB


def has_converged(db, size):
    claims = db.namespace.list("PersistentVolumeClaim")
    assert {claim["status"]["capacity"]["storage"] for claim in claims} == {f"{size // MIB}Mi"}
    return db.templates() == {"data": size} and set(db.requests().values()) == {size} and not db.records()


def test_three_replicas_grow_in_place_and_a_fourth_starts_at_the_new_size(db, running):
    before, filesystem = db.get(), running.filesystem_bytes("db-2", "/data")
    size = next_size(db) + 64 * MIB
    rules = [
        rule("statefulsets", "get list patch create delete", "apps"),
        rule("configmaps", "get create update delete"),
        rule("persistentvolumeclaims pods", "get list watch patch"),
        rule("resourcequotas events", "list"),
    ]
    account = running.account([rule("persistentvolumes", "get list")], rules)

    reports = db.reports("resize", f"{size}B", "--yes", kubeconfig=account.kubeconfig)

    assert {(each["action"], each["state"], each["cause"]) for each in reports.values()} == {("grown", "ready", None)}
    assert list(reports) == ["pvc/data-db-0", "pvc/data-db-1", "pvc/data-db-2", "sts/db"] and has_converged(db, size)
    assert all(running.filesystem_bytes(f"db-{n}", "/data") > filesystem + 60 * MIB for n in range(3))
    after = db.get()
    before["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] = f"{size // MIB}Mi"
    assert after["spec"] == before["spec"] and after["metadata"]["uid"] != before["metadata"]["uid"]
    assert all(
        after["metadata"][key] == before["metadata"][key] for key in ("labels", "annotations", "ownerReferences")
    )

    assert (
        set(db.resize(f"{size}B").values()) == {"unchanged"} and db.get()["metadata"]["uid"] == after["metadata"]["uid"]
    )
    db.scale(4)
    assert db.requests()["data-db-3"] == size
    db.scale(3)
    wait_for(lambda: "data-db-3" not in db.requests(), "the surplus claim to go")


@pytest.mark.timeout(3600)
def test_a_kill_at_any_write_loses_nothing_and_a_rerun_or_abort_leaves_the_set_whole(db, start):
    survivors, sizes, writes = db.dependents(), [], set()

    def arguments():
        sizes.append(next_size(db))
        return "resize", "sts/db", "+8MiB", "--yes"

    for kill in kills(db.namespace, start, arguments):
        writes.add(kill.write[:2])
        assert db.dependents() == survivors, kill
        if kill.recovery == "abort":
            volgrow.abort("sts/db", yes=True, kubeconfig=str(db.namespace.kubeconfig))
            assert db.admin.find(db.path) and db.records() == [], kill
            db.resize(f"{sizes[-1]}B")
        elif db.records() or db.templates() != {"data": sizes[-1]}:  # once it has finished, a repeat is a new request
            db.resize("+8MiB")
        assert has_converged(db, sizes[-1]) and db.dependents() == survivors, kill
    assert {("delete", "statefulsets"), ("create", "statefulsets"), ("delete", "configmaps")} < writes
    assert "warning" not in db.said and "differ in size" not in db.said


def test_while_the_set_is_absent_explain_says_how_to_finish(db, proxy):
    size = next_size(db)
    proxy.inject(faults.answer(403, "Forbidden", "admission changed its mind"), **CREATE_SET)
    with pytest.raises(Refused, match=r"is absent, with its pods still running.*changed its mind"):
        db.resize(f"{size}B", proxy.config)
    assert db.admin.find(db.path) is None

    reports = db.reports("explain", expect=3)
    assert reports["sts/db"]["cause"] == "recreation-interrupted"
    assert f"volgrow resize sts/db {size // MIB}MiB" in reports["sts/db"]["findings"][0]["remedy"]
    db.resize(f"{size}B", dry_run=True)
    assert "give --yes" in db.command("resize", f"{size}B", expect=2).stderr and db.admin.find(db.path) is None
    assert db.reports("resize", f"{size}B", "--yes")["sts/db"]["action"] == "grown" and has_converged(db, size)


def test_two_runs_at_once_recreate_the_set_once(db, proxy):
    size, released = next_size(db), threading.Event()
    held = proxy.inject(faults.hold(released), **DELETE_SET, times=2)
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(db.resize, "+8MiB", proxy.config) for _ in range(2)]
        try:
            wait_for(lambda: held.fired == 2 or any(run.done() and run.result() for run in runs), "both to delete")
        finally:
            released.set()
        assert [run.result()["sts/db"] for run in runs] == ["grown", "grown"]
    created = [seen for seen in proxy.requests(verb="create", resource="statefulsets", status=201) if seen.is_write]
    assert len(created) == 1 and has_converged(db, size)


def test_a_run_that_was_overtaken_deletes_nothing(db, proxy):
    size, successor = next_size(db), []

    def overtake():
        db.resize(f"{size + 8 * MIB}B")
        successor.append(db.get()["metadata"]["uid"])

    proxy.inject(faults.before(overtake), **DELETE_SET)
    db.resize(f"{size}B", proxy.config)
    assert [db.get()["metadata"]["uid"]] == successor and has_converged(db, size + 8 * MIB)


def test_lost_replies_do_not_stop_the_recreation(db, proxy):
    size = next_size(db)
    for verb in ("create", "delete"):
        for resource in ("configmaps", "statefulsets"):
            proxy.inject(faults.lose_reply, verb=verb, resource=resource, when=lambda seen: seen.is_write)
    db.resize(f"{size}B", proxy.config)
    assert has_converged(db, size)


def test_a_replica_added_after_the_copy_was_saved_keeps_its_claim(db, proxy):
    size = next_size(db)
    proxy.inject(faults.before(lambda: db.scale(4)), **DELETE_SET)
    actions = db.resize(f"{size}B", proxy.config)
    assert (db.get()["spec"]["replicas"], db.templates()) == (4, {"data": size})
    assert actions["pvc/data-db-3"] == "grown" and has_converged(db, size)
    db.scale(3)
    wait_for(lambda: "data-db-3" not in db.requests(), "the surplus claim to go")


def test_a_set_put_back_at_the_old_size_is_not_deleted_again(db, proxy):
    size, old = next_size(db), db.get()
    old["metadata"] = {
        key: old["metadata"][key] for key in ("name", "namespace", "labels", "annotations", "ownerReferences")
    }
    proxy.inject(faults.before(lambda: db.admin.create(old)), **CREATE_SET)
    with pytest.raises(Refused, match="created again by something else"):
        db.resize(f"{size}B", proxy.config)
    assert (
        len([seen for seen in proxy.requests(verb="delete", resource="statefulsets", status=200) if seen.is_write]) == 1
    )
    db.resize(f"{size}B")
    assert has_converged(db, size)


def test_a_reference_that_the_collector_missed_is_removed_and_others_are_kept(db, running, proxy):
    old_uid = db.get()["metadata"]["uid"]
    other = db.get()["metadata"]["ownerReferences"][0]
    stale = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": old_uid}
    claim = f"/api/v1/namespaces/{running.name}/persistentvolumeclaims/data-db-0"

    async def with_stale_reference(exchange):
        """The real collector would race with the test, so the reference exists only in this one reply."""
        response = await exchange.fetch()
        listing = json.loads(response.body)
        listing["items"][0]["metadata"]["ownerReferences"] = [stale, other]
        response.body = json.dumps(listing).encode()
        exchange.fire()
        return response

    def after_deletion():
        db.admin.patch(claim, {"metadata": {"ownerReferences": [other]}})
        proxy.inject(with_stale_reference, verb="list", resource="persistentvolumeclaims")

    proxy.inject(faults.after(after_deletion), **DELETE_SET)
    db.resize(f"{next_size(db)}B", proxy.config)
    writes = [seen for seen in proxy.seen if seen.is_write]
    release = writes[[(seen.verb, seen.resource) for seen in writes].index(("create", "statefulsets")) - 1]
    assert (release.name, release.status) == ("data-db-0", 200)
    assert release.body["metadata"]["ownerReferences"] == [{"$patch": "delete", "uid": old_uid}]
    references = db.admin.get(claim)["metadata"]["ownerReferences"]
    assert other in references
    db.admin.patch(claim, {"metadata": {"ownerReferences": [each for each in references if each != other]}})


def test_the_first_failure_stops_all_and_a_lower_size_recovers(db):
    before, requests, size = db.get(), db.requests(), next_size(db)
    for _ in range(2):  # a rerun does not move on to another claim
        result = db.command("resize", "3GiB", "--yes", expect=1)
        assert "size-over-limit" in result.stderr and "sts/db: unchanged" in result.stdout
        assert (db.get(), db.requests(), db.records()) == (before, requests | {"data-db-0": 3072 * MIB}, [])
    db.resize(f"{size}B")
    assert has_converged(db, size)


def test_claims_only_leaves_the_set_and_a_later_run_cures_the_drift(db):
    before, size = db.get(), next_size(db)
    assert db.reports("resize", f"{size}B", "--claims-only", "--yes")["sts/db"]["cause"] == "template-drift"
    assert db.get() == before
    assert db.resize(f"{size}B") == {f"pvc/data-db-{n}": "unchanged" for n in range(3)} | {"sts/db": "grown"}


def test_a_claim_left_by_a_scale_down_grows_and_the_manifest_still_applies(cluster):
    with Workload(cluster) as workload:
        workload.start_driver()
        workload.start_resizer()
        db, sizes = Db(workload), {"data": "320Mi", "logs": "320Mi"}

        def apply(replicas, data_size):
            wanted = stateful_set("db", workload.name, replicas, sizes | {"data": data_size}, workload.default_class)
            wanted = merged(wanted, {"spec": {"ordinals": {"start": 4}}})
            workload.server.kubectl("apply", "--server-side", "-f", "-", stdin=json.dumps(wanted))
            db.scale(replicas)

        apply(2, "320Mi")
        db.scale(1)
        reports = db.reports("resize", "400Mi", "--template", "data", "--yes", expect=3)

        assert (reports["pvc/data-db-4"]["state"], reports["pvc/data-db-5"]["cause"]) == ("ready", "waiting-for-pod")
        assert db.templates() == {"data": 400 * MIB, "logs": 320 * MIB}
        assert db.requests() == {f"{name}-db-{n}": size for name, size in db.templates().items() for n in (4, 5)}
        managers = {each["manager"] for each in db.get()["metadata"]["managedFields"]}
        assert "kubectl" in managers and "volgrow" not in managers
        apply(1, "400Mi")
        db.scale(2)
        assert workload.filesystem_bytes("db-5", "/data") > 320 * MIB
