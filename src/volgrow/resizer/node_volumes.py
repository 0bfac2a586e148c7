"""--node-deployment: which PVs belong to the resizer on one node."""

import logging
from collections.abc import Mapping

from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.kube.objects import Part
from volgrow.kube.rbac import missing_permissions, permissions
from volgrow.kube.resources import NODES, Json
from volgrow.platforms.kubernetes.objects.minimal import PVS, Pv, PvSpec

log = logging.getLogger(__name__)

_HOST_NAME = "kubernetes.io/hostname"
_MOST_NAMED = 100  # PVs without affinity. Every node would otherwise log them all.


class _NodeRequirement(Part, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def is_met_by(self, facts: Mapping[str, str]) -> bool:
        value = facts.get(self.key)
        match self.operator:
            case "In" | "NotIn":
                return (value in self.values) == (self.operator == "In")
            case "Exists" | "DoesNotExist":
                return (value is not None) == (self.operator == "Exists")
        try:
            excess = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return {"Gt": excess > 0, "Lt": excess < 0}.get(self.operator, False)


class _NodeTerm(Part, frozen=True):
    match_expressions: tuple[_NodeRequirement, ...] = ()
    match_fields: tuple[_NodeRequirement, ...] = ()


class _NodeTerms(Part, frozen=True):
    node_selector_terms: tuple[_NodeTerm, ...] = ()


class _RequiredNodes(Part, frozen=True):
    required: _NodeTerms = _NodeTerms()


class _PlacedPvSpec(PvSpec, frozen=True):
    node_affinity: _RequiredNodes = _RequiredNodes()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.share("node_affinity")


class PlacedPv(Pv, frozen=True):
    spec: _PlacedPvSpec = _PlacedPvSpec()


PLACED_PVS = PVS.read_as(PlacedPv)


class OwnNode:
    """`topology` is the driver's, from NodeGetInfo, which is what a provisioner builds a PV's affinity from."""

    def __init__(self, name: str, topology: Mapping[str, str]) -> None:
        self._name = name
        self._topology = dict(topology)
        self._labels = {_HOST_NAME: name} | self._topology
        self._named: set[str] = set()

    async def read_labels(self, client: ApiClient) -> None:
        """A PV made by hand may select by any label. The stock role cannot read the Node, so ask first."""
        try:
            if not await client.until_answered(lambda: missing_permissions(client, "", permissions("get", NODES))):
                node = await client.until_answered(lambda: client.get(NODES.read_as(Json), self._name))
                self._labels = node["metadata"].get("labels", {}) | self._topology
        except ApiError as error:
            client.report(error)
        log.info("Serving one node's volumes", extra={"node": self._name, "labels": self._labels})

    def owns(self, volume: Pv) -> bool:
        assert isinstance(volume, PlacedPv)
        terms, name = volume.spec.node_affinity.required.node_selector_terms, volume.metadata.name
        if not terms and name not in self._named and len(self._named) < _MOST_NAMED:
            self._named.add(name)
            log.warning("No node's resizer serves a volume without node affinity", extra={"volume": name})
        return any(map(self._matches, terms))

    def _matches(self, term: _NodeTerm) -> bool:
        verdicts = [each.is_met_by(self._labels) for each in term.match_expressions]
        verdicts += [each.is_met_by({"metadata.name": self._name}) for each in term.match_fields]
        return bool(verdicts) and all(verdicts)
