"""What a release stored in a cluster is read, and its work is carried on."""

import json
import re

import pytest

from tests.autoscale.scripted_kubelet import ScriptedKubelet
from tests.release.build import TODAY
from tests.release.cluster_state import STEP, identity, start_set
from tests.release.signals import BUDGETED, RECORD
from tests.support.scripted_driver import GIB

pytestmark = pytest.mark.root


def test_a_set_that_the_release_left_absent_comes_back_at_the_pinned_size(release, workload):
    stored, flags = release.read("statefulset"), ("--kubeconfig", workload.kubeconfig)
    start_set(workload)
    before = identity(workload)
    size = TODAY.reports("resize", "pvc/data-db-0", STEP, *flags)["pvc/data-db-0"]["capacity_bytes"]
    workload.server.kubectl("delete", "sts/db", "--cascade=orphan", "-n", workload.name)
    ours = {value: before[name] for name, value in stored["identity"].items()}
    theirs = "|".join(map(re.escape, sorted(ours, key=len, reverse=True)))
    for record in json.loads(re.sub(theirs, lambda found: ours[found[0]], json.dumps(stored["config_maps"]))):
        workload.create(record)

    assert TODAY.reports("status", "sts/db", *flags, expect=3)["sts/db"]["cause"] == "recreation-interrupted"
    reports = TODAY.reports("resize", "sts/db", STEP, "--yes", *flags)

    assert {name: each["requested_bytes"] for name, each in reports.items()} == {"pvc/data-db-0": size, "sts/db": size}
    assert identity(workload) | {"db": None} == before | {"db": None}
    assert not [each for each in workload.list("ConfigMap") if "volgrow" in each["metadata"]["name"]]


def test_a_budget_that_the_release_spent_stays_spent(release, namespace):
    record = {RECORD: release.made_recent(release.read("growth-record"))}
    claims = {"spent": BUDGETED | record, "unspent": BUDGETED}
    with ScriptedKubelet(namespace, f"{namespace.name}-node") as kubelet:
        for name, annotations in claims.items():
            namespace.bound_claim(name, "11Gi", metadata={"annotations": annotations})
            kubelet.report(name, 11 * GIB, 99)
        once = ("autoscale", "pvc", "--once", "--dry-run", "--kubeconfig", namespace.kubeconfig)
        reports = TODAY.reports(*once, expect=None)
    assert (reports["pvc/spent"]["cause"], reports["pvc/unspent"]["action"]) == ("budget-spent", "would-grow")
