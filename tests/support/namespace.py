"""One test's corner of an API server on which no controller runs: the test plays their part."""

import functools
import itertools
from dataclasses import dataclass
from pathlib import Path

from tests.support import manifests
from tests.support.admin_client import collection_path, path_of
from tests.support.api_server import ApiServer
from tests.support.manifests import manifest
from tests.support.waiting import wait_for

RBAC = "rbac.authorization.k8s.io"
_numbers = itertools.count(1)


@dataclass(frozen=True)
class Account:
    server: ApiServer
    user: str
    token: str
    kubeconfig: Path

    def requests(self):
        return self.server.requests(self.user)

    def refusals(self):
        """The (verb, resource) pairs that were forbidden to this account."""
        return {(request.verb, request.resource) for request in self.requests() if request.status == 403}


class Namespace:
    """`driver` is a driver name that no other test uses, and `kubeconfig` is the administrator's, set to here."""

    def __init__(self, server):
        self.server = server
        self.admin = server.admin
        self.name = f"test-{next(_numbers)}"
        self.driver = f"{self.name}.csi.example.com"
        self.kubeconfig = server.write_kubeconfig(self.name, server.token, self.name)
        self._cluster_objects = []
        self.admin.create(manifest("v1", "Namespace", self.name))
        self._add_default_account()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Empty the namespace, so that later tests which look at all namespaces see only their own objects."""
        core_kinds = ("Pod", "PersistentVolumeClaim", "ResourceQuota", "LimitRange", "ConfigMap")
        for api_version, kind in (("apps/v1", "StatefulSet"), *(("v1", kind) for kind in core_kinds)):
            for leftover in self.list(kind, api_version):
                self.admin.delete(leftover)
        for path in self._cluster_objects:
            self.admin.delete(path)

    def create(self, new):
        """Create any object. One that belongs to no namespace is also deleted with this one."""
        created = self.admin.create(new)
        if "namespace" not in created["metadata"]:
            self._cluster_objects.append(path_of(created))
        return created

    def list(self, kind, api_version="v1"):
        return self.admin.list(collection_path(api_version, kind, self.name))

    def events(self, about=None):
        """The events here, or those about one object."""
        uid = about and about["metadata"]["uid"]
        return [event for event in self.list("Event") if uid in (None, event["involvedObject"].get("uid"))]

    def storage_class(self, name=None, driver=None, **changes):
        """Create a class that allows expansion, and return its name."""
        name = name or f"{self.name}-class-{next(_numbers)}"
        self.create(manifests.storage_class(name, driver or self.driver, **changes))
        return name

    @functools.cached_property
    def default_class(self):
        return self.storage_class(self.name)

    def bound_claim(self, name="data", size="1Gi", *, storage_class=None, driver=None, volume=None, **changes):
        """A Bound claim and its volume, whose name and handle are NAMESPACE-NAME.

        `changes` are merged into the claim, as in `spec={"volumeMode": "Block"}`, and `volume` into the volume.
        """
        volume_name = f"{self.name}-{name}"
        class_name = self.default_class if storage_class is None else storage_class
        wanted = manifests.claim(name, self.name, size, class_name, spec={"volumeName": volume_name})
        claim = self.create(manifests.merged(wanted, changes))
        reserved = manifests.volume_for(claim, volume_name, driver or self.driver, volume_name, size, **volume or {})
        self.admin.patch_status(self.create(reserved), {"phase": "Bound"})
        status = {"phase": "Bound", "accessModes": claim["spec"]["accessModes"], "capacity": {"storage": size}}
        return self.admin.patch_status(claim, status)

    def volume_of(self, claim):
        return self.admin.get(f"/api/v1/persistentvolumes/{claim['spec']['volumeName']}")

    def request_size(self, claim, size):
        return self.admin.patch(claim, {"spec": {"resources": {"requests": {"storage": size}}}})

    def pod(self, name, *claims, phase="Running", node=manifests.NODE_NAME, **changes):
        """A pod that uses these claims, and is said to be in this phase on this node."""
        pod = manifests.pod(name, self.name, claims, spec={"nodeName": node})
        return self.admin.patch_status(self.create(manifests.merged(pod, changes)), {"phase": phase})

    def account(self, cluster_rules=(), namespace_rules=()):
        """A new service account that may do this much and no more. See `manifests.rule`."""
        name = f"{self.name}-account-{next(_numbers)}"
        self.create(manifest("v1", "ServiceAccount", name, self.name))
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": self.name}]
        for kind, where, rules in (("ClusterRole", None, cluster_rules), ("Role", self.name, namespace_rules)):
            if rules:
                self.create(manifest(f"{RBAC}/v1", kind, name, where, rules=list(rules)))
                role = {"apiGroup": RBAC, "kind": kind, "name": name}
                self.create(manifest(f"{RBAC}/v1", f"{kind}Binding", name, where, roleRef=role, subjects=subjects))
        account = self.sign_in(name)
        for granted in (*cluster_rules[:1], *namespace_rules[:1]):
            self.wait_until_allowed(account, granted)
        return account

    def editor(self, cluster_rules=()):
        """A new service account with the rights of the built-in `edit` role here, and these rules besides."""
        account = self.account(cluster_rules)
        subjects = [{"kind": "User", "name": account.user}]
        # `edit` is the sum of these two, and is empty on a server whose controllers do not run.
        for part, verb in (("system:aggregate-to-view", "get"), ("system:aggregate-to-edit", "patch")):
            role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": part}
            name = f"edit-{next(_numbers)}"
            self.create(manifest(f"{RBAC}/v1", "RoleBinding", name, self.name, roleRef=role, subjects=subjects))
            self.wait_until_allowed(account, manifests.rule("persistentvolumeclaims", verb))
        return account

    def sign_in(self, service_account):
        """The Account for a service account that exists here."""
        path = f"/api/v1/namespaces/{self.name}/serviceaccounts/{service_account}/token"
        token = self.admin.request("POST", path, {"spec": {}})["status"]["token"]
        kubeconfig = self.server.write_kubeconfig(f"{self.name}-{service_account}", token, self.name)
        return Account(self.server, f"system:serviceaccount:{self.name}:{service_account}", token, kubeconfig)

    def wait_until_allowed(self, account, rule):
        """The authorizer works from a cache, so a new role takes a moment to count."""
        resource, _, subresource = rule["resources"][0].partition("/")
        attributes = {
            "namespace": self.name,
            "verb": rule["verbs"][0],
            "group": rule["apiGroups"][0],
            "resource": resource,
            "subresource": subresource,
            "name": rule.get("resourceNames", [""])[0],
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        review = {"spec": {"user": account.user, "resourceAttributes": attributes}}
        wait_for(lambda: self.admin.request("POST", path, review)["status"]["allowed"], f"{account.user} to get {rule}")

    def _add_default_account(self):
        self.create(manifest("v1", "ServiceAccount", "default", self.name))
