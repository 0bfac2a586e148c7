"""Who manages an object, and whether it would put a change back."""

import pytest

from tests.support.gitops import REPOSITORY, deployer, flux_kustomization
from volgrow.kube.client import ApiClient
from volgrow.kube.kubeconfig import load_config
from volgrow.kube.objects import FullMetadata
from volgrow.platforms.kubernetes.pvc.gitops import find_deployer

pytestmark = pytest.mark.root
SIZE = "/spec/resources/requests/storage"


async def managing(namespace, marks, kubeconfig=None):
    async with ApiClient(load_config(str(kubeconfig or namespace.kubeconfig), None)) as client:
        return await find_deployer(client, "PersistentVolumeClaim", FullMetadata("data", namespace.name, **marks))


async def test_a_helm_release_is_declared_where_its_kustomization_reads(namespace):
    apps = flux_kustomization(namespace, "apps", "./apps/db")
    found = await managing(namespace, deployer(namespace, "HelmRelease", "db", {}, apps))
    assert (found.repository, found.folder, found.reverts) == (REPOSITORY, "./apps/db", False)
    assert found.parent.reverts is True


@pytest.mark.parametrize(
    ("kind", "spec", "reverts"),
    [
        ("Application", {"syncPolicy": {"automated": {"selfHeal": True}}}, True),
        ("Application", {"syncPolicy": {"automated": {"selfHeal": True, "enabled": False}}}, False),
        ("Application", {"syncPolicy": {"automated": {}}}, False),
        ("Kustomization", {"suspend": True}, False),
        ("HelmRelease", {"driftDetection": {"mode": "enabled"}}, True),
    ],
)
async def test_only_a_deployer_that_heals_puts_a_change_back(namespace, kind, spec, reverts):
    assert (await managing(namespace, deployer(namespace, kind, "db", spec))).reverts is reverts


async def test_a_deployer_that_cannot_be_read_may_put_a_change_back(namespace):
    marks = flux_kustomization(namespace, "apps", "./apps", suspend=True)
    found = await managing(namespace, marks, namespace.account().kubeconfig)
    assert (found.source.name, found.reverts) == ("Flux's Kustomization apps", None)


async def test_the_instance_label_counts_only_if_the_application_lists_the_object(namespace):
    source = {"repoURL": "https://bot:hunter2@git.example.com/fleet", "path": "db"}
    listed = {"kind": "PersistentVolumeClaim", "namespace": namespace.name, "name": "data"}
    deployer(namespace, "Application", "listing", {"source": source}, status={"resources": [listed]})
    deployer(namespace, "Application", "namesake", {"source": source})
    found = await managing(namespace, {"labels": {"app.kubernetes.io/instance": "listing"}})
    assert (found.repository, found.folder) == ("https://git.example.com/fleet", "db")
    assert await managing(namespace, {"labels": {"app.kubernetes.io/instance": "namesake"}}) is None


async def test_argo_cds_ignore_rule_counts_only_if_a_sync_respects_it(namespace):
    rule = {"ignoreDifferences": [{"kind": "PersistentVolumeClaim", "jsonPointers": ["/spec/resources"]}]}
    respect = {"syncPolicy": {"syncOptions": ["RespectIgnoreDifferences=true"]}}
    assert not (await managing(namespace, deployer(namespace, "Application", "shown", rule))).ignores(SIZE)
    assert (await managing(namespace, deployer(namespace, "Application", "kept", rule | respect))).ignores(SIZE)
