"""The objects of a pasted text, each from all the tables and descriptions that show it."""

from collections.abc import Iterator
from typing import Any

from volgrow.platforms.kubernetes.pasted.scanning import Paste

_PVC = "PersistentVolumeClaim"


def merged_objects(paste: Paste, *, has_claims: bool) -> list[dict[str, Any]]:
    """A later value replaces an earlier one. Namesakes are one object unless both give their namespaces."""
    has_claims = has_claims or any(item["kind"] == _PVC for item in paste.objects)
    objects: dict[tuple[str, str, str | None], dict[str, Any]] = {}
    namespaces = {
        item["metadata"]["name"]: item["metadata"]["namespace"]
        for item in paste.objects
        if item["metadata"].get("namespace")
    }
    for item in [*([] if has_claims else _claims_behind(paste)), *paste.objects]:
        name = item["metadata"]["name"]
        key = (item["kind"], name, item["metadata"].get("namespace") or namespaces.get(name))
        objects[key] = _merged(objects.get(key, {}), item)
    return list(objects.values())


def _merged(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return old | {
        key: _merged(old.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in new.items()
        if value is not None
    }


def _claims_behind(paste: Paste) -> Iterator[dict[str, Any]]:
    """A PV or a pod that is shown without any PVC still names one."""
    volumes = [item for item in paste.objects if item.get("spec", {}).get("claimRef")]
    for volume in volumes:
        yield {"kind": _PVC, "metadata": volume["spec"]["claimRef"], "spec": {"volumeName": volume["metadata"]["name"]}}
    for pod in () if volumes else paste.descriptions:
        if pod.kind == "Pod" and len(pod.claim_names) == 1:
            yield {"kind": _PVC, "metadata": {"namespace": pod.namespace, "name": pod.claim_names[0]}}
