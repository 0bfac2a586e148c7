"""Whether two PVs are the same storage, or one lies inside the other. Deleting or filling one then harms the other."""

import posixpath
import re
from itertools import product

from volgrow.core.errors import CannotLook
from volgrow.core.text import one_line
from volgrow.kube.client import ApiClient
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


async def shared_storage(client: ApiClient, pv_name: str) -> str | None:
    """A clause that names another PV of the cluster whose path or handle equals, holds or lies in this one's."""
    own = (await client.get(PVS.read_as(Json), pv_name))["spec"]

    def if_overlapping(pv: Json) -> Json | None:
        return pv if pv["metadata"]["name"] != pv_name and overlaps(own, pv["spec"]) else None

    listing = await client.list(PVS.read_as(Json), keep=if_overlapping)
    if listing.undecodable:
        raise CannotLook(f"PV {listing.undecodable[0].key} is unreadable, and may share storage with PV {pv_name}")
    for pv in listing.items:
        return (
            f"PV {pv_name} ({_describe(own)}) shares storage with PV {pv['metadata']['name']} ({_describe(pv['spec'])})"
        )
    return None
