"""Asking the API server what we may do, so that no procedure fails for want of a right after a pod has stopped."""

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
class Right:
    verb: str
    resource: Resource[object]
    subresource: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource.plural}/{self.subresource}".rstrip("/")


def rights(verbs: str, resource: Resource[object], subresource: str = "") -> tuple[Right, ...]:
    return tuple(Right(verb, resource, subresource) for verb in verbs.split())


async def _is_granted(client: ApiClient, namespace: str, right: Right) -> bool:
    attributes = {
        "verb": right.verb,
        "group": right.resource.api_version.rpartition("/")[0],
        "resource": right.resource.plural,
        "subresource": right.subresource,
        "namespace": namespace if right.resource.namespaced else "",
    }
    review = await client.create(_REVIEWS, {"spec": {"resourceAttributes": attributes}})
    return bool(review["status"]["allowed"])


async def missing_rights(client: ApiClient, namespace: str, wanted: Iterable[Right]) -> list[str]:
    """Those that are not granted, each as a verb and a resource."""
    distinct = {str(right): right for right in wanted}
    granted = await asyncio.gather(*(_is_granted(client, namespace, right) for right in distinct.values()))
    return [name for name, is_granted in zip(distinct, granted, strict=True) if not is_granted]


async def require_rights(client: ApiClient, namespace: str, wanted: Iterable[Right], purpose: str) -> None:
    """`purpose` is the subject of the refusal, such as "pvc/data: a rebind"."""
    if missing := await missing_rights(client, namespace, wanted):
        raise Refused(f"{purpose} needs rights that you lack: {', '.join(missing)}. Nothing was changed.")
