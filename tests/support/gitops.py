"""Argo CD's and Flux's kinds on a real API server. Their controllers do not run: a test writes what they would."""

from tests.support.admin_client import ApiError, collection_path
from tests.support.manifests import manifest
from tests.support.waiting import wait_for

API_VERSIONS = {
    "Application": "argoproj.io/v1alpha1",
    "Kustomization": "kustomize.toolkit.fluxcd.io/v1",
    "HelmRelease": "helm.toolkit.fluxcd.io/v2",
    "GitRepository": "source.toolkit.fluxcd.io/v1",
}
REPOSITORY = "https://git.example.com/team/fleet.git"


def create_custom(namespace, new):
    """Create an object of any kind, and first its CustomResourceDefinition if there is none."""
    group, version = new["apiVersion"].split("/")
    plural = collection_path(new["apiVersion"], new["kind"]).rpartition("/")[2]
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": new["kind"], "plural": plural},
        "versions": versions,
    }
    definition = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec)
    if not namespace.admin.find(definition):
        namespace.admin.create(definition)

    def created():
        try:
            return namespace.admin.create(new)
        except ApiError as error:
            if error.status != 404:
                raise

    return wait_for(created, f"the server to serve {plural}")


def deployer(namespace, kind, name, spec, by=None, **more):
    """Create one, and return the metadata that it gives the objects that it manages. `by` is such metadata."""
    new = manifest(API_VERSIONS[kind], kind, name, namespace.name, spec=spec, **more)
    new["metadata"] |= by or {}
    create_custom(namespace, new)
    if kind == "Application":
        return {"annotations": {"argocd.argoproj.io/tracking-id": f"{namespace.name}_{name}:/Kind:{namespace.name}/x"}}
    prefix = API_VERSIONS[kind].partition("/")[0]
    return {"labels": {f"{prefix}/name": name, f"{prefix}/namespace": namespace.name}}


def flux_kustomization(namespace, name, path, by=None, **spec):
    deployer(namespace, "GitRepository", name, {"url": REPOSITORY})
    spec |= {"path": path, "sourceRef": {"kind": "GitRepository", "name": name}}
    return deployer(namespace, "Kustomization", name, spec, by)
