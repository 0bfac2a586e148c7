"""Growing a claim that a chart, a manifest or an operator owns."""

import json

import pytest

from tests.support import manifests
from tests.support.programs import require_tool, run

pytestmark = pytest.mark.root


def bind(namespace):
    (claim,) = namespace.list("PersistentVolumeClaim")
    volume = manifests.volume_for(claim, claim["spec"]["volumeName"], namespace.driver, "data", "1Gi")
    namespace.admin.patch_status(namespace.create(volume), {"phase": "Bound"})
    return namespace.admin.patch_status(claim, {"phase": "Bound", "capacity": {"storage": "1Gi"}})


@pytest.mark.parametrize(("tool", "owner"), [("helm", "the Helm release db"), ("kubectl", "")])
def test_the_owners_next_update_does_not_conflict_with_ours(namespace, volgrow, as_json, tmp_path, tool, owner):
    file = tmp_path / "templates/pvc.yaml"
    file.parent.mkdir()
    (tmp_path / "Chart.yaml").write_text("apiVersion: v2\nname: db\nversion: 1.0.0\n")

    def deploy(size):
        spec = {"volumeName": f"{namespace.name}-data"}
        file.write_text(json.dumps(manifests.claim("data", namespace.name, size, namespace.default_class, spec=spec)))
        action = ("upgrade", "--install", "db", tmp_path) if tool == "helm" else ("apply", "--server-side", "-f", file)
        run(require_tool(tool), *action, "--kubeconfig", namespace.kubeconfig)

    deploy("1Gi")
    claim = bind(namespace)
    said = volgrow("resize", "pvc/data", "2Gi", "--no-wait", "--kubeconfig", namespace.kubeconfig, expect=3)
    assert owner in said.stderr and (not owner or "volgrow drift pvc/data" in said.stderr.splitlines()[-1])
    assert as_json(namespace, "status", "pvc/data", expect=3)[0]["state"] == "growing"  # its time is still known
    deploy("3Gi")
    assert namespace.admin.get(claim)["spec"]["resources"]["requests"]["storage"] == "3Gi"


def test_an_operators_claim_grows_only_after_a_question(namespace, volgrow):
    owner = {"apiVersion": "db.example.com/v1", "kind": "Cluster", "name": "orders", "uid": "1", "controller": True}
    claim = namespace.bound_claim(metadata={"ownerReferences": [owner]})
    command = ("resize", "pvc/data", "2Gi", "--no-wait", "--kubeconfig", namespace.kubeconfig)
    assert "the operator of Cluster orders" in volgrow(*command, expect=2).stderr
    assert "the operator of Cluster orders" in volgrow(*command, "--dry-run").stderr
    assert namespace.admin.get(claim) == claim
    assert "requested" in volgrow(*command, "--yes", expect=3).stdout


def test_a_claim_that_git_owns_says_what_to_change_there(namespace, volgrow):
    namespace.bound_claim(metadata={"annotations": {"argocd.argoproj.io/tracking-id": "shop:/PVC:shop/data"}})
    said = volgrow("resize", "pvc/data", "2Gi", "--dry-run", "--kubeconfig", namespace.kubeconfig).stderr
    assert "Argo CD's application shop keeps the old size" in said and "volgrow drift pvc/data --repo ." in said
