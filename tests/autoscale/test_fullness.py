"""Fullness is one fact: every command and the monitor give the same answer, whatever else is wrong."""

import itertools
import json
from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.autoscale.claims import ENOSPC, backdate, crash, end, refuse
from tests.autoscale.service import Service
from tests.diagnosis.examples import DIAGNOSED, NOW, READY, TOO_LARGE, with_free
from tests.support import manifests
from tests.support.host import run_here
from tests.support.manifests import manifest
from volgrow.autoscale.monitor import figures_of
from volgrow.core.sizes import GIB, MIB
from volgrow.core.view import Usage
from volgrow.diagnosis.diagnose import diagnose

SAMPLES = {"none": None, "half": 50, "tight": 98, "full": 100, "inodes": 50}
PODS = ("running", "nospace", "crashing", "ended")
TROUBLES = ("settled", "refused", "interrupted")


def looked(namespace, *arguments):
    ran = run_here(*arguments, "-o", "json", "--kubeconfig", namespace.kubeconfig, expect=None)
    found = (each for each in json.loads(ran.stdout) if each["namespace"] == namespace.name)
    return {each["target"].removeprefix("pvc/"): each for each in found}


@given(st.sampled_from([view for view in DIAGNOSED.values() if not view.is_block]), st.integers(0, 10 * GIB))
def test_no_cause_changes_what_a_sample_says(view, free):
    sampled = replace(view, now=NOW, expanded_at=None, usage=Usage(10 * GIB, 10 * GIB - free, free, NOW))
    full = free < 10 * GIB / 100
    assert diagnose(sampled).full is figures_of(sampled, None, has_forecast=False).full is full


@pytest.mark.root
def test_status_explain_a_sweep_and_the_monitor_agree_on_every_combination(namespace, kubelet, start):
    expected = {}
    for sample, state, trouble in itertools.product(SAMPLES, PODS, TROUBLES):
        if state == "ended" and sample != "none":  # a kubelet measures no pod that has ended
            continue
        claim = namespace.bound_claim(name := f"{sample}-{state}-{trouble}", "10Gi")
        pod = namespace.pod(name, claim, node=f"{namespace.name}-node")
        if state != "running":
            (end if state == "ended" else crash)(namespace, pod, "refused" if state == "crashing" else ENOSPC)
        if trouble == "refused":
            refuse(namespace, claim, "20Ti")
        elif trouble == "interrupted":
            labels = {"labels": {"volgrow.io/record": "procedure"}}
            namespace.create(manifest("v1", "ConfigMap", f"volgrow-procedure-{name}", namespace.name, metadata=labels))
        backdate(namespace, claim, 10)
        if SAMPLES[sample]:
            kubelet.report(name, 10 * GIB, SAMPLES[sample], inodesFree=0 if sample == "inodes" else 900)
        complains = state in ("nospace", "ended")
        expected[name] = {"none": complains or None, "half": False, "tight": complains}.get(sample, True)

    monitor = Service(start, "pvc", "--kubeconfig", namespace.kubeconfig, command="monitor", interval="1h")
    full = {name for name, is_full in expected.items() if is_full}
    for command in ("status", "explain"):
        assert {name: each["full"] for name, each in looked(namespace, command, "pvc").items()} == expected
    assert {name for name, each in looked(namespace, "explain", "pvc", "-A").items() if each["full"]} == full
    for name in list(expected)[::7]:
        assert looked(namespace, "explain", f"pvc/{name}")[name]["full"] is expected[name]
    monitor.wait_for(
        lambda: monitor.series("full") == {name: is_full for name, is_full in expected.items() if is_full is not None}
    )
    assert (
        monitor.series("finding", cause="filesystem-full").keys()
        | monitor.series("finding", cause="inodes-full").keys()
        == full
    )
    assert monitor.series("finding", cause="procedure-interrupted").keys() == {
        name for name in expected if "interrupted" in name
    }


def test_the_monitor_keeps_a_volume_full_while_its_pods_are_stopped_and_until_it_has_grown():
    before = figures_of(with_free(0, TOO_LARGE), None, has_forecast=False)
    later = NOW + timedelta(hours=2)
    stopped = figures_of(replace(TOO_LARGE, users=(), now=later), before, has_forecast=False)
    assert stopped.full and "filesystem-full" in stopped.findings
    assert figures_of(replace(READY, capacity_bytes=20 * GIB, now=later), stopped, has_forecast=False).full is None
    assert figures_of(with_free(5 * GIB), stopped, has_forecast=False).full is False


def test_the_metadata_that_growth_adds_is_no_rise_in_use():
    figures = None
    for minute in range(12):
        size, used = (256 * MIB, 18 * MIB) if minute < 5 else (576 * MIB, 37 * MIB)
        at = NOW + timedelta(minutes=minute)
        figures = figures_of(
            replace(READY, now=at, usage=Usage(size, used, size - used, at)), figures, has_forecast=False
        )
    assert figures.seconds_until_full is None


@pytest.mark.root
def test_a_job_that_died_of_a_full_disk_is_found_through_its_owners_until_a_later_run_succeeds(namespace):
    def owned(kind, name):
        return {"ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": name, "uid": "1", "controller": True}]}

    data = namespace.bound_claim("data")
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": manifests.claim_spec("1Gi", "any")}}}
    on_data = manifests.pod("any", namespace.name, [data])["spec"] | {"restartPolicy": "Never"}
    on_scratch = manifests.pod_spec(["scratch"]) | {"volumes": [scratch], "restartPolicy": "Never"}
    nightly = {"schedule": "@daily", "jobTemplate": {"spec": {"template": {"spec": on_scratch}}}}
    namespace.create(manifest("batch/v1", "Job", "load", namespace.name, spec={"template": {"spec": on_data}}))
    namespace.create(manifest("batch/v1", "CronJob", "nightly", namespace.name, spec=nightly))
    agent = manifests.deployment("agent", namespace.name, [data], kind="DaemonSet", spec={"replicas": None})
    namespace.create(agent)
    end(namespace, namespace.pod("load-a", data))
    for job in ("nightly-29000000", "nightly-other"):
        end(namespace, namespace.pod(f"{job}-a", spec=on_scratch, metadata=owned("Job", job)))
        namespace.bound_claim(f"{job}-a-scratch", metadata=owned("Pod", f"{job}-a"))

    (ephemeral,) = looked(namespace, "explain", "cronjob/nightly").values()
    (finding,) = ephemeral["findings"]
    assert ephemeral["full"] and "volumeClaimTemplate" in finding["remedy"] and finding["commands"] == []
    for target in ("job/load", "daemonsets.apps/agent"):
        found = looked(namespace, "explain", target)["data"]
        assert found["full"] and found["findings"][0]["commands"][0].startswith("volgrow resize pvc/data 1536MiB")
    end(namespace, namespace.pod("load-b", data), "", exit_code=0, in_seconds=60)
    assert looked(namespace, "explain", "job/load")["data"]["full"] is None


@pytest.mark.root
@pytest.mark.parametrize(("kind", "commands"), [("StatefulSet", 1), ("Job", 0)])
def test_after_growth_a_back_off_is_named_and_only_a_pod_that_comes_back_is_to_be_deleted(namespace, kind, commands):
    claim = namespace.bound_claim()
    owner = {"apiVersion": "v1", "kind": kind, "name": "db", "uid": "1", "controller": True}
    crash(namespace, namespace.pod("db-0", claim, metadata={"ownerReferences": [owner]}), in_seconds=-60)
    namespace.admin.patch_status(claim, {"allocatedResources": {"storage": "1Gi"}})
    found = looked(namespace, "explain", "pod/db-0")["data"]
    (finding,) = found["findings"]
    assert (found["full"], found["cause"], finding["cause"]) == (None, None, "pod-backing-off")
    assert [" delete pod db-0 " in each for each in finding["commands"]] == [True] * commands


@pytest.mark.root
def test_a_floor_is_no_drift_and_a_template_is_no_volume(namespace):
    floor = {"annotations": {"volgrow.io/min-size": "data=2Gi"}}
    sizes = {"data": "1Gi", "wal": "1Gi"}
    namespace.create(manifests.stateful_set("db", namespace.name, 1, sizes, namespace.default_class, metadata=floor))
    namespace.pod("db-0", namespace.bound_claim("data-db-0", "2Gi"), namespace.bound_claim("wal-db-0", "2Gi"))
    arguments = ("status", "sts/db", "--kubeconfig", namespace.kubeconfig)
    found = json.loads(run_here(*arguments, "-o", "json").stdout)
    assert [(each["template"], each["cause"]) for each in found] == [("data", None)] * 2 + [
        ("wal", "template-drift")
    ] * 2
    fields = [found[1][name] for name in ("storage_class", "driver", "pods", "owner")]
    assert fields == [namespace.default_class, namespace.driver, ["db-0"], "sts/db"]
    table = run_here(*arguments).stdout
    assert "sts/db[wal]" in table and "Total: 4GiB provisioned" in table


@pytest.mark.parametrize(
    ("status", "cause", "code"), [("Inaccessible", "volume-inaccessible", 1), ("Degraded", "volume-abnormal", 0)]
)
def test_what_a_drivers_health_check_says_is_a_finding(tmp_path, status, cause, code):
    health = {"healthConditions": [{"status": status, "reason": "VolumeNotFound"}]}
    bound = {"phase": "Bound", "capacity": {"storage": "1Gi"}, "healthStatus": health}
    (dump := tmp_path / "dump.json").write_text(
        json.dumps(manifests.claim("data", "shop", "1Gi", "fast", status=bound))
    )
    assert json.loads(run_here("explain", "-f", dump, "-o", "json", expect=code).stdout)[0]["cause"] == cause


@pytest.mark.root
def test_a_resizers_error_does_not_pass_for_growth_that_outdates_the_sample(namespace, kubelet):
    claim = namespace.bound_claim("data", "10Gi")
    namespace.pod("db", claim, node=f"{namespace.name}-node")
    kubelet.report("data", 10 * GIB, 100, age_minutes=1)
    refuse(namespace, claim, "20Ti")  # by the same manager as wrote the capacity
    assert looked(namespace, "status", "pvc/data")["data"]["full"]


@pytest.mark.root
def test_a_claim_that_a_migration_shrank_is_not_advised_to_grow_back(namespace):
    namespace.create(manifests.stateful_set("db", namespace.name, 2, {"data": "2Gi"}, namespace.default_class))
    shrunk, _ = (namespace.bound_claim(f"data-db-{ordinal}", "1Gi") for ordinal in range(2))
    writers = [each | {"manager": "volgrow"} for each in shrunk["metadata"]["managedFields"]]
    namespace.admin.patch(shrunk, {"metadata": {"managedFields": writers}})
    assert [each["cause"] for each in looked(namespace, "status", "pvc").values()] == [None, "template-drift"]


@pytest.mark.root
def test_whoever_may_not_exec_is_told_so_and_gets_no_verdict(namespace):
    namespace.pod("db", namespace.bound_claim())
    viewer = namespace.account(namespace_rules=[manifests.rule("persistentvolumeclaims pods", "get list")])
    shown = run_here("explain", "pvc/data", "--exec", "-o", "json", "--kubeconfig", viewer.kubeconfig)
    (found,) = json.loads(shown.stdout)
    assert found["full"] is None and any(
        "df in container main" in each and "pods/exec" in each for each in found["unseen"]
    )
