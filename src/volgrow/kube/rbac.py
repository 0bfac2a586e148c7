"""Asking the API server what we may do, so that no procedure lacks a permission once a pod has stopped."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from volgrow.core.errors import Refused
from volgrow.kube.client import ApiClient
from volgrow.kube.resources import Json, Resource

_REVIEWS = Resource(
    "authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", Json, namespaced=False
)


@dataclass(frozen=True, slots=True)
class Permission:
    verb: str
    resource: Resource[object]
    subresource: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource.plural}/{self.subresource}".rstrip("/")


def permissions(verbs: str, resource: Resource[object], subresource: str = "") -> tuple[Permission, ...]:
    return tuple(Permission(verb, resource, subresource) for verb in verbs.split())


async def _is_granted(client: ApiClient, namespace: str, permission: Permission) -> bool:
    attributes = {
        "verb": permission.verb,
        "group": permission.resource.api_version.rpartition("/")[0],
        "resource": permission.resource.plural,
        "subresource": permission.subresource,
        "namespace": namespace if permission.resource.namespaced else "",
    }
    if (key := tuple(attributes.values())) not in client.access_reviews:
        review = await client.create(_REVIEWS, {"spec": {"resourceAttributes": attributes}})
        client.access_reviews[key] = bool(review["status"]["allowed"])
    return client.access_reviews[key]


async def missing_permissions(client: ApiClient, namespace: str, wanted: Iterable[Permission]) -> list[str]:
    """Those that are not granted, each as a verb and a resource."""
    distinct = {str(permission): permission for permission in wanted}
    granted = await asyncio.gather(*(_is_granted(client, namespace, permission) for permission in distinct.values()))
    return [name for name, is_granted in zip(distinct, granted, strict=True) if not is_granted]


async def require_permissions(client: ApiClient, namespace: str, wanted: Iterable[Permission], purpose: str) -> None:
    """`purpose` is the subject of the refusal, such as "pvc/data: a rebind"."""
    if missing := await missing_permissions(client, namespace, wanted):
        raise Refused(f"{purpose} needs RBAC permissions that you lack: {', '.join(missing)}. Nothing was changed.")
