"""Where each kind of object lives in the API, and the type that it is decoded into."""

import re
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from volgrow.core.errors import BadInput
from volgrow.core.text import quoted
from volgrow.kube.objects import FullObject, Object

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")
Json = dict[str, Any]

_MAX_NAME_LENGTH = 253


def sanitize(name: str) -> str:
    """Make a Lease's name as the CSI sidecars do."""
    return re.sub("-$", "-X", re.sub("[^A-Za-z0-9-]", "-", name))


def path_segment(name: str) -> str:
    # The server routes on the decoded path, so quoting alone would not keep a slash from naming something else.
    if name in ("", ".", "..") or "/" in name or "%" in name or len(name) > _MAX_NAME_LENGTH or not name.isprintable():
        raise BadInput(f"{quoted(name)} cannot be the name of a Kubernetes object or namespace")
    return quote(name, safe="")


@dataclass(frozen=True)
class Resource(Generic[T_co]):
    api_version: str
    kind: str
    plural: str
    decoded_as: type[T_co]
    namespaced: bool = True

    def read_as(self, decoded_as: type[U]) -> "Resource[U]":
        """The same resource, decoded into another struct, or into `Json` to keep every field."""
        return Resource(self.api_version, self.kind, self.plural, decoded_as, self.namespaced)

    @property
    def root(self) -> str:
        return f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"

    def path(self, namespace: str | None = None, name: str | None = None, subresource: str | None = None) -> str:
        """Without a namespace, the collection across all of them."""
        path = self.root
        if self.namespaced and (namespace is not None or name is not None):
            path += f"/namespaces/{path_segment(namespace or '')}"
        path += f"/{self.plural}"
        if name is not None:
            path += f"/{path_segment(name)}"
        return f"{path}/{subresource}" if subresource else path


EVENTS = Resource("v1", "Event", "events", Object)
SECRETS = Resource("v1", "Secret", "secrets", Object)
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps", Object)
QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas", Object)
NODES = Resource("v1", "Node", "nodes", Object, namespaced=False)
NAMESPACES = Resource("v1", "Namespace", "namespaces", FullObject, namespaced=False)
STATEFULSETS = Resource("apps/v1", "StatefulSet", "statefulsets", FullObject)
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases", Object)
