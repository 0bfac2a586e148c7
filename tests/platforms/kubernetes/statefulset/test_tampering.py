"""Whoever can write ConfigMaps, or acts during a long wait, changes neither what a run does nor what it reports."""

import json
import random
import re

import pytest

from tests.platforms.kubernetes.procedures.corruption import corruptions
from tests.platforms.kubernetes.statefulset.sets import DELETE_CLAIMS, MIB, Db
from tests.support import api_proxy as faults
from tests.support.api_proxy import ApiProxy
from tests.support.manifests import claim, manifest, merged, rule
from tests.support.node import DEFAULT_SYNC
from tests.support.waiting import wait_for
from tests.support.workload import Workload
from volgrow.core.errors import Refused, VolgrowError

pytestmark = pytest.mark.root

IS_WRITE = {"when": lambda seen: seen.is_write}
SERVER_FIELDS = {"metadata": dict.fromkeys(("uid", "resourceVersion", "managedFields")), "status": None}


@pytest.fixture(scope="module")
def running(cluster):
    cluster.set_sync_frequency(DEFAULT_SYNC)
    with Workload(cluster) as workload:
        workload.start_driver()
        workload.start_resizer()
        workload.running_stateful_set("db", 2, spec=DELETE_CLAIMS)
        yield workload


@pytest.fixture
def db(running):
    db = Db(running)
    db.size = max(db.requests().values()) + 8 * MIB
    db.copy = f"/api/v1/namespaces/{running.name}/configmaps/volgrow-saved-db"
    return db


@pytest.fixture
def proxy(running):
    with ApiProxy(running.server) as started:
        started.config = started.kubeconfig(namespace=running.name)
        yield started


def edit_copy(db, change):
    saved = json.loads(db.admin.get(db.copy)["data"]["statefulset.json"])
    change(saved)
    db.admin.patch(db.copy, {"data": {"statefulset.json": json.dumps(saved)}})


def set_image(saved):
    saved["spec"]["template"]["spec"]["containers"][0]["image"] = "localhost/other:1"


def set_size(saved):
    saved["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] = "500Ti"


def leave_absent(db, proxy):
    proxy.inject(faults.answer(403, "Forbidden"), verb="create", resource="statefulsets", **IS_WRITE)
    with pytest.raises(Refused, match="is absent"):
        db.resize(f"{db.size}B", proxy.config)


def is_as_asked(db, before):
    return db.templates() == {"data": db.size} and db.get()["spec"]["template"] == before and db.records() == []


@pytest.mark.parametrize("tamper", [None, set_image, set_size])
def test_a_run_creates_the_set_that_it_holds_whatever_becomes_of_the_copy(db, proxy, tamper):
    before, dependents = db.get()["spec"]["template"], db.dependents()
    interfere = faults.after(lambda: edit_copy(db, tamper) if tamper else db.admin.delete(db.copy))
    proxy.inject(interfere, verb="delete", resource="statefulsets", **IS_WRITE)
    assert db.resize(f"{db.size}B", proxy.config)["sts/db"] == "grown"
    assert is_as_asked(db, before) and db.dependents() == dependents


def test_planted_records_raise_no_size(db, running):
    live = db.get()
    planted = merged(db.get(), SERVER_FIELDS)
    set_size(planted)
    before = {"uid": live["metadata"]["uid"], "revision": "", "pods": {}, "claims": {}, "managedFields": []}
    for name, kind, data in (
        ("saved-db", "saved-statefulset", {"statefulset.json": json.dumps(planted), "before.json": json.dumps(before)}),
        ("size-data.db", "pinned-size", {"asked": f"1 x size + {8 * MIB}", "bytes": str(2 * db.size)}),
    ):
        labels = {"labels": {"volgrow.io/record": kind}}
        running.create(manifest("v1", "ConfigMap", f"volgrow-{name}", running.name, metadata=labels, data=data))
    db.resize("+8MiB")
    assert is_as_asked(db, live["spec"]["template"]) and set(db.requests().values()) == {db.size}


def test_a_later_run_refuses_a_copy_that_the_pods_and_claims_do_not_bear_out(db, running, proxy):
    template, dependents = db.get()["spec"]["template"], db.dependents()
    leave_absent(db, proxy)
    sound = db.admin.get(db.copy)["data"]
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "1"}
    permissions = [
        rule("statefulsets", "get list patch create delete", "apps"),
        rule("configmaps persistentvolumeclaims pods", "get list create update patch delete"),
    ]
    without_revisions = running.account(namespace_rules=permissions).kubeconfig
    for change, harm in (
        (set_image, r"change spec.template.spec.containers.image"),
        (lambda it: it["spec"]["template"]["spec"]["containers"][0].update(command=["sh"]), "containers.command"),
        (set_size, "give the template data 500TiB"),
        (lambda it: it["spec"].update(replicas=1), "remove pod db-1"),
        (lambda it: it["spec"].update(replicas=10**9), "add the replica db-2"),
        (lambda it: it["spec"].update(selector={"matchLabels": {"app": "x"}}), "not adopt pod db-0"),
        (lambda it: it["spec"]["volumeClaimTemplates"][0]["metadata"].update(name="x"), "change which claims"),
        (lambda it: it["metadata"].update(ownerReferences=[owner]), "its owner, ConfigMap gone, is gone"),
    ):
        edit_copy(db, change)
        for kubeconfig in (None, without_revisions):
            with pytest.raises(Refused, match=harm):
                db.resize(f"{db.size}B", kubeconfig)
        db.admin.patch(db.copy, {"data": sound})
    assert db.admin.find(db.path) is None
    assert db.resize(f"{db.size}B", without_revisions)["sts/db"] == "grown" and "images: localhost/busybox:1" in db.said
    assert is_as_asked(db, template) and db.dependents() == dependents


def test_no_corruption_of_a_copy_ends_in_a_traceback_and_abort_restores_the_set(db, proxy):
    template = db.get()["spec"]["template"]
    leave_absent(db, proxy)
    sound, refusals = db.admin.get(db.copy)["data"], 0
    for where, data in corruptions(sound, random.Random(13), skipping="managedFields"):
        db.admin.request("PUT", db.copy, db.admin.get(db.copy) | {"data": data})
        db.notes.clear()
        try:
            db.resize(f"{db.size}B", dry_run=True)
        except VolgrowError as error:
            refusals += 1
            db.notes.append(str(error))
        else:
            assert not where.startswith("statefulset.json.spec.template.spec"), where
        assert not re.search(r"\x1b|^  kubectl delete pvc", db.said, re.MULTILINE), where
    assert refusals > 30
    db.admin.request("PUT", db.copy, db.admin.get(db.copy) | {"data": sound})
    assert "give --yes" in db.command("abort", expect=2).stderr
    assert db.reports("abort", "--yes")["sts/db"]["action"] == "finished" and is_as_asked(db, template)


def test_a_template_that_was_put_back_during_a_wait_is_a_failure(db, running, proxy):
    old, template = merged(db.get(), SERVER_FIELDS), db.get()["spec"]["template"]

    def recreate(spec):
        db.admin.request("DELETE", db.path, {"propagationPolicy": "Orphan"})
        wait_for(lambda: db.admin.find(db.path) is None)
        running.create(old | {"spec": spec})
        wait_for(lambda: db.get()["status"].get("updatedReplicas") == 2)

    larger = json.loads(json.dumps(old["spec"]))
    larger["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] = str(db.size)
    recreate(larger)
    proxy.inject(faults.after(lambda: recreate(old["spec"])), verb="patch", name="data-db-1", **IS_WRITE)
    assert (
        "created again by something else"
        in db.command("resize", f"{db.size}B", "-y", kubeconfig=proxy.config, expect=1).stderr
    )
    db.resize(f"{db.size}B")
    assert is_as_asked(db, template)


@pytest.mark.parametrize("new_size", ["old", "new"])
def test_a_claim_that_was_replaced_during_a_wait_is_not_called_grown(db, running, proxy, new_size):
    def replace_claim():
        """As `whenScaled: Delete` does to a set that is scaled down and up again."""
        db.admin.patch(db.path, {"spec": {"replicas": 1, "ordinals": {"start": 1}}})
        wait_for(lambda: "data-db-0" not in db.requests(), "the claim to go")
        if new_size == "new":
            running.create(claim("data-db-0", running.name, str(db.size), running.default_class))
        db.admin.patch(db.path, {"spec": {"ordinals": {"start": 0}, "replicas": 2}})
        db.scale(2)

    proxy.inject(faults.after(replace_claim), verb="patch", name="data-db-1", **IS_WRITE)
    actions = db.resize(f"{db.size}B", proxy.config)
    assert actions == {"pvc/data-db-0": "failed", "pvc/data-db-1": "grown", "sts/db": "unchanged"}
    assert db.resize(f"{db.size}B")["sts/db"] == "grown"
