"""Whether the scheduler has a node for a pod. It has no dry run, so its hard rules are repeated here, with no I/O.

Those that are left out, such as topology spread and host ports, are taken to allow every node.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from volgrow.core.sizes import exact_quantity
from volgrow.kube.resources import Json
from volgrow.platforms.kubernetes.objects.statefulset import Selector

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def _field(fields: Json, *path: str) -> Any:
    for name in path:
        fields = fields.get(name) or {}
    return fields


def _meets(requirement: Json, labels: Mapping[str, str]) -> bool:
    if requirement["operator"] not in ("Gt", "Lt"):
        return msgspec.convert({"matchExpressions": [requirement]}, Selector).matches(labels)
    try:
        excess = int(labels[requirement["key"]]) - int(requirement["values"][0])
    except (KeyError, ValueError):
        return False
    return excess > 0 if requirement["operator"] == "Gt" else excess < 0


def _selects(node_selector: Json, node: Json) -> bool:
    labels, fields = _field(node, "metadata", "labels"), {"metadata.name": node["metadata"]["name"]}
    return not node_selector or any(
        all(_meets(each, labels) for each in term.get("matchExpressions", ()))
        and all(_meets(each, fields) for each in term.get("matchFields", ()))
        for term in node_selector["nodeSelectorTerms"]
        if term
    )


def _tolerates(toleration: Json, taint: Json) -> bool:
    has_value = toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", "")
    return has_value and all(toleration.get(key, "") in ("", taint[key]) for key in ("key", "effect"))


def why_barred(spec: Json, node: Json, pvs: Iterable[Json]) -> str | None:
    """Why a pod with that spec and those PVs may not run on the node, however empty that is."""
    for pv in pvs:
        if not _selects(_field(pv, "spec", "nodeAffinity", "required"), node):
            return f"cannot reach PV {pv['metadata']['name']}"
    is_named = spec.get("nodeName", "") in ("", node["metadata"]["name"])
    is_labelled = _field(spec, "nodeSelector").items() <= _field(node, "metadata", "labels").items()
    if not (is_named and is_labelled and _selects(_field(spec, "affinity", "nodeAffinity", _REQUIRED), node)):
        return "is not among those that it asks for"
    effects = ("NoExecute",) if spec.get("nodeName") else ("NoExecute", "NoSchedule")  # no scheduler sees that pod
    for taint in (*([_CORDON] if _field(node, "spec", "unschedulable") else []), *_field(node, "spec", "taints")):
        if taint["effect"] in effects and not any(_tolerates(each, taint) for each in spec.get("tolerations", ())):
            return "is cordoned" if taint is _CORDON else f"has the taint {taint['key']}"
    return None


def amounts_of(spec: Json, side: str = "requests") -> Counter[str]:
    """A pod's `requests` or `limits`, in thousandths."""

    def read(amounts: Json) -> Counter[str]:
        return Counter({name: thousandths(quantity) for name, quantity in amounts.items()})

    running, peak = Counter[str](), Counter[str]()
    for container in spec.get("initContainers", ()):
        own = read(_field(container, "resources", side))
        peak |= running + own
        if container.get("restartPolicy") == "Always":
            running += own
    running += sum((read(_field(each, "resources", side)) for each in spec["containers"]), Counter[str]())
    return (
        (running | peak | read(_field(spec, "resources", side))) + read(_field(spec, "overhead")) + read({"pods": "1"})
    )


def thousandths(quantity: str) -> int:
    return int(exact_quantity(quantity) * 1000)


@dataclass(frozen=True, slots=True)
class PlacedPod:
    """What matters of a pod that stays."""

    node: str
    namespace: str
    labels: dict[str, str]
    priority: int
    requests: Counter[str]

    @classmethod
    def of(cls, pod: Json) -> "PlacedPod":
        metadata, spec = pod["metadata"], pod["spec"]
        labels, priority = _field(metadata, "labels"), spec.get("priority", 0)
        return cls(spec.get("nodeName", ""), metadata["namespace"], labels, priority, amounts_of(spec))


def why_crowded(pod: Json, node: Json, nodes: Sequence[Json], others: Sequence[PlacedPod]) -> str | None:
    """Why the other pods leave it no place on the node. Those of a lower priority would be preempted."""
    spec, labels_by_node = pod["spec"], {each["metadata"]["name"]: _field(each, "metadata", "labels") for each in nodes}
    name, staying = node["metadata"]["name"], [each for each in others if each.priority >= spec.get("priority", 0)]
    taken = sum((each.requests for each in staying if each.node == name), Counter[str]())
    allocatable = _field(node, "status", "allocatable")
    for resource, amount in amounts_of(spec).items():
        if resource in allocatable and amount + taken[resource] > thousandths(allocatable[resource]):
            return f"has too little {resource} left"
    for term in _field(spec, "affinity", "podAntiAffinity", _REQUIRED):
        key, spaces = term["topologyKey"], term.get("namespaces") or [pod["metadata"]["namespace"]]
        if (domain := labels_by_node[name].get(key)) is not None and "labelSelector" in term:
            selector = msgspec.convert(term["labelSelector"], Selector)
            near = (each for each in staying if labels_by_node.get(each.node, {}).get(key) == domain)
            if any(each.namespace in spaces and selector.matches(each.labels) for each in near):
                return "is near a pod that it must avoid"
    return None
