"""Whether two PVs are the same storage, or one lies inside the other. Deleting or filling one then harms the other."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from itertools import chain, product

import msgspec

from volgrow.core.errors import CannotLook, Refused
from volgrow.core.text import one_line
from volgrow.kube.client import ApiClient
from volgrow.kube.objects import Object
from volgrow.kube.resources import Json
from volgrow.platforms.kubernetes.objects.full import PVS

_Place = tuple[str, ...]  # the kind of storage, and then a path in it

# For each source of a PV, its kind of storage and the fields that make the path.
_SOURCES = {
    "hostPath": ("node", "path"),
    "local": ("node", "path"),
    "nfs": ("nfs", "server", "path"),
    "cephfs": ("cephfs", "path"),
    "glusterfs": ("glusterfs", "endpoints", "path"),
    "iscsi": ("iscsi", "iqn", "lun"),
    "rbd": ("rbd", "pool", "image"),
    "awsElasticBlockStore": ("ebs", "volumeID"),
    "gcePersistentDisk": ("gce", "pdName"),
    "azureDisk": ("azure", "diskURI"),
    "cinder": ("cinder", "volumeID"),
    "vsphereVolume": ("vsphere", "volumePath"),
}


def _place(kind: str, *parts: object) -> _Place:
    return kind, *filter(None, posixpath.normpath("/" + "/".join(map(str, parts))).split("/"))


def _places(spec: Json) -> list[_Place]:
    places = [
        _place(kind, *(spec[source].get(key, "") for key in keys))
        for source, (kind, *keys) in _SOURCES.items()
        if source in spec
    ]
    if csi := spec.get("csi"):
        places.append(_place(csi["driver"], *re.split("[#:]", csi["volumeHandle"])))
        # The NFS and SMB drivers put the PV's name in the handle, so only these show that two have one folder.
        given = {key.lower(): value for key, value in (csi.get("volumeAttributes") or {}).items()}
        if "server" in given and (share := given.get("share") or given.get("path")):
            places.append(_place("nfs", given["server"], share, given.get("subdir", "")))
        if given.get("source", "").startswith("//"):
            places.append(_place("smb", given["source"].lower(), given.get("subdir", "").lower()))
    return places


def _may_share_a_node(*specs: Json) -> bool:
    def allowed(spec: Json) -> list[dict[str, set[str]]]:
        terms = spec.get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", [{}])
        rules = ([*term.get("matchExpressions", ()), *term.get("matchFields", ())] for term in terms)
        return [{rule["key"]: set(rule["values"]) for rule in each if rule["operator"] == "In"} for each in rules]

    return any(all(a[key] & b[key] for key in a.keys() & b.keys()) for a, b in product(*map(allowed, specs)))


def overlaps(one: Json, other: Json) -> bool:
    return any(
        a[: len(b)] == b[: len(a)] and (a[0] != "node" or _may_share_a_node(one, other))
        for a, b in product(_places(one), _places(other))
    )


def _describe(spec: Json) -> str:
    kind, *path = (_places(spec) or [("unknown storage",)])[-1]
    return one_line(f"{kind}:/{'/'.join(path)}")


async def storage_of(client: ApiClient, pv_name: str) -> str:
    return _describe((await client.get(PVS.read_as(Json), pv_name))["spec"])


class _EncodedPv(Object, frozen=True):
    spec: msgspec.Raw = msgspec.Raw(b"{}")


def _prefixes(place: _Place) -> list[_Place]:
    return [place[:length] for length in range(1, len(place) + 1)]


async def sharers(client: ApiClient, pv_names: Collection[str]) -> dict[str, str | None]:
    """`shared_storage` for each of those PVs that exists, from one list."""
    specs: dict[str, bytes] = {}  # far smaller than when decoded
    listing = await client.list(PVS.read_as(_EncodedPv), keep=lambda pv: specs.update({pv.key: bytes(pv.spec)}))
    if listing.undecodable:
        raise CannotLook(f"PV {listing.undecodable[0].key} is unreadable, and may share storage with another")
    own = {name: msgspec.json.decode(spec) for name, spec in specs.items() if name in pv_names}
    at, below = defaultdict[_Place, list[str]](list), defaultdict[_Place, list[str]](list)
    for name, spec in own.items():
        for place in _places(spec):
            at[place].append(name)
            for prefix in _prefixes(place):
                below[prefix].append(name)
    found: dict[str, str | None] = dict.fromkeys(own)
    for other, encoded in specs.items():
        for place in _places(spec := msgspec.json.decode(encoded)):
            for name in chain(below.get(place, ()), *(at.get(prefix, ()) for prefix in _prefixes(place))):
                if name != other and not found[name] and overlaps(own[name], spec):
                    found[name] = (
                        f"PV {name} ({_describe(own[name])}) shares storage with PV {other} ({_describe(spec)})"
                    )
    return found


async def shared_storage(client: ApiClient, pv_name: str) -> str | None:
    """A clause that names another PV of the cluster whose path or handle equals, holds or lies in this one's."""
    if pv_name not in (found := await sharers(client, [pv_name])):
        raise Refused(f"PV {pv_name} has gone")
    return found[pv_name]
