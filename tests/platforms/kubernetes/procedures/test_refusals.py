"""What is decided before a pod stops, and what `explain` and `abort` make of a record. No controller runs here."""

import json
import random
import re

import pytest

import volgrow
from tests.platforms.kubernetes.procedures.corruption import corruptions
from tests.support.manifests import manifest

pytestmark = pytest.mark.root


@pytest.fixture
def where(namespace):
    yield {"kubeconfig": str(namespace.kubeconfig)}
    for leftover in namespace.list("ConfigMap"):
        namespace.admin.delete(leftover)


def record_data(claim):
    header = {"kind": "offline", "claim": "data", "command": ["resize", "pvc/data", "2GiB", "--offline"]}
    details = {"uid": claim["metadata"]["uid"], "size_bytes": 2**31, "hold": "finalizer", "pods": {"a": "1"}}
    return {"procedure.json": json.dumps(header), "details.json": json.dumps(details | {"ready_count": 1})}


def plant(namespace, data):
    labels = {"labels": {"volgrow.io/record": "procedure"}}
    return namespace.create(
        manifest("v1", "ConfigMap", "volgrow-procedure-data", namespace.name, metadata=labels, data=data)
    )


@pytest.mark.parametrize(
    ("target", "options", "problem"),
    [
        ("pvc/data", {"hold": "policy"}, "--hold needs --offline"),
        ("pvc/data", {"offline": True, "hold": "scale"}, "must be policy or finalizer"),
        ("pvc/data", {"finish": True}, "--finish needs --image"),
        ("pvc/data", {"finish": True, "image": "--yes"}, "not the name of an image"),
        ("sts/db", {"finish": True, "image": "busybox"}, "one claim"),
        ("pvc/data", {"offline": True, "wait": False}, "--no-wait"),
        ("pvc", {"offline": True}, "one target at a time"),
        ("nomad/data", {"offline": True}, "is for a live Kubernetes"),
    ],
)
def test_options_that_do_not_go_together_are_bad_input(target, options, problem):
    with pytest.raises(volgrow.BadInput, match=problem):
        volgrow.resize(target, "2Gi", **options)


def test_a_pod_that_nothing_would_recreate_is_refused(namespace, where):
    pod = namespace.pod("bare", namespace.bound_claim())
    with pytest.raises(volgrow.Refused, match="nothing would create it again"):
        volgrow.resize("pvc/data", "2Gi", offline=True, yes=True, **where)
    assert namespace.list("Pod") == [pod] and namespace.list("ConfigMap") == []


def test_a_record_is_found_while_its_claim_is_absent(namespace, where):
    plant(namespace, record_data({"metadata": {"uid": "1"}}))
    namespace.bound_claim("other")
    assert [each.cause for each in volgrow.explain("pvc/data", **where)] == ["procedure-interrupted"]
    causes = {each.target: each.cause for each in volgrow.status("pvc", **where)}
    assert causes == {"pvc/other": None, "pvc/data": "procedure-interrupted"}


def test_abort_releases_a_hold_whose_record_was_deleted(namespace, where):
    pod = namespace.pod("db-0", namespace.bound_claim(), metadata={"finalizers": ["volgrow.io/hold"]})
    assert [each["action"] for each in volgrow.abort("pvc/data", dry_run=True, **where)] == ["would-undo"]
    assert namespace.admin.get(pod) == pod
    assert [each["action"] for each in volgrow.abort("pvc/data", **where)] == ["undone"]
    assert "finalizers" not in namespace.admin.get(pod)["metadata"] and volgrow.abort("pvc/data", **where) == []
    with pytest.raises(volgrow.NotFound):
        volgrow.abort("pvc/absent", **where)


def test_a_corrupted_record_is_reported_raises_no_size_and_can_be_aborted(namespace, where, caplog):
    claim = namespace.bound_claim()
    namespace.bound_claim("other")
    caplog.set_level("INFO", "volgrow")
    for field, data in corruptions(record_data(claim), random.Random(16), each=2):
        plant(namespace, data)
        damaged, other = volgrow.explain("pvc", **where)
        assert (damaged.cause, other.cause) == ("procedure-interrupted", None), field
        try:
            outcome = volgrow.resize("pvc/data", "+1Gi", offline=True, dry_run=True, **where)[0].requested_bytes
        except volgrow.Refused as error:
            outcome = error.cause
        assert outcome in (2**31, "procedure-interrupted"), field
        assert volgrow.abort("pvc/data", **where) and namespace.list("ConfigMap") == [], field
        said = "\n".join([caplog.text, damaged.findings[0].remedy, *damaged.findings[0].evidence])
        assert not re.search(r"\x1b|^  kubectl delete pvc", said, re.MULTILINE), field
