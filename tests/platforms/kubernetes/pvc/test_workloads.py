"""pod/NAME, deploy/NAME and pv/NAME."""

import pytest

from tests.support import manifests

pytestmark = pytest.mark.root


def targets(results):
    return [result["target"] for result in results]


def test_each_kind_names_the_claims_behind_it(namespace, as_json):
    data, logs = namespace.bound_claim("data"), namespace.bound_claim("logs")
    namespace.bound_claim("other")
    namespace.pod("db", data, logs)
    namespace.create(manifests.deployment("web", namespace.name, [logs]))
    assert targets(as_json(namespace, "status", "pods/db")) == ["pvc/data", "pvc/logs"]
    assert targets(as_json(namespace, "explain", "deployment.apps/web")) == ["pvc/logs"]
    (grown,) = as_json(namespace, "resize", f"pv/{data['spec']['volumeName']}", "2Gi", "--no-wait", expect=3)
    assert (grown["target"], grown["requested_bytes"]) == ("pvc/data", 2 * 2**30)


def test_a_pod_with_several_claims_is_not_grown_on_a_guess(namespace, volgrow, as_json):
    namespace.pod("db", namespace.bound_claim("data"), namespace.bound_claim("logs"))
    refused = volgrow("resize", "pod/db", "2Gi", "--yes", "--kubeconfig", namespace.kubeconfig, expect=2)
    assert "name one of pvc/data, pvc/logs" in refused.stderr
    assert targets(as_json(namespace, "resize", "pod/db", "2Gi", "--all", "--dry-run")) == ["pvc/data", "pvc/logs"]


def test_what_leads_to_no_claim_says_so(namespace, volgrow):
    claim = namespace.bound_claim()
    namespace.pod("bare")
    namespace.pod("early", {"metadata": {"name": "absent"}, "spec": {}})
    namespace.create(manifests.volume_for(claim, f"{namespace.name}-old", namespace.driver, "old", "1Gi"))
    for target, words in {
        "pod/nobody": "pod/nobody does not exist in namespace",
        "pod/bare": "uses no PersistentVolumeClaim",
        "pod/early": "uses pvc/absent, which does not exist",
        f"pv/{namespace.name}-old": "is bound to no claim",
    }.items():
        assert words in volgrow("status", target, "--kubeconfig", namespace.kubeconfig, expect=1).stderr


def test_a_procedure_that_left_a_claim_absent_is_found_through_its_workload(namespace, volgrow, as_json):
    gone, labels = {"metadata": {"name": "data"}, "spec": {}}, {"labels": {"volgrow.io/record": "procedure"}}
    namespace.create(manifests.deployment("web", namespace.name, [gone]))
    namespace.create(manifests.manifest("v1", "ConfigMap", "volgrow-procedure-data", namespace.name, metadata=labels))
    (result,) = as_json(namespace, "explain", "deploy/web", expect=3)
    assert (result["target"], result["cause"]) == ("pvc/data", "procedure-interrupted")
    namespace.bound_claim()
    said = volgrow("resize", "deploy/web", "2Gi", "--dry-run", "--kubeconfig", namespace.kubeconfig).stderr
    assert "pvc/data has an unfinished procedure" in said
