"""The fields of `kubectl describe` for a PVC, PV, pod or StorageClass, as an object in the API's shape."""

import re
from typing import Any

from volgrow.platforms.kubernetes.pasted.notice import NAME
from volgrow.platforms.kubernetes.pasted.tables import DELETED, QUANTITY, access_modes

_FIELD = re.compile(r"[ \t]{0,60}([A-Z][A-Za-z ]{1,30}):(?:[ \t]++(.*)|$)")
_ANNOTATION = re.compile(r"((?:volume|pv)\.(?:alpha\.|beta\.)?kubernetes\.io/[\w-]{1,63})[:=] ?(\S{1,253})")
_SOURCES = {"NFS": "nfs", "HostPath": "hostPath", "LocalVolume": "local", "FlexVolume": "flexVolume"}
_ENDS = ("Events", "Conditions")


def starts_description(line: str) -> bool:
    found = _FIELD.match(line)
    return bool(found and found[1] == "Name" and re.fullmatch(NAME, (found[2] or "").strip()))


def is_field(line: str) -> bool:
    """A label and a value, aligned as `describe` aligns them."""
    found = _FIELD.match(line)
    return bool(found and (found[1] in _ENDS or found[2] is None or line[found.end(1) + 1 :].startswith(("  ", "\t"))))


class Description:
    """One object's lines, taken as they come."""

    def __init__(self, first_line: str) -> None:
        self.indent = len(first_line) - len(first_line.lstrip())
        self._values: dict[str, list[str]] = {}
        self._label = ""
        self.take(first_line)

    def take(self, line: str) -> None:
        if found := _FIELD.match(line):
            self._label, line = found[1], found[2] or ""
        self._values.setdefault(self._label, []).append(line.strip())

    def _value(self, label: str, pattern: str = NAME) -> str | None:
        found = re.match(rf"(?:{pattern})(?!\S)", self._values.get(label, [""])[0])
        return found and found[0]

    @property
    def name(self) -> str:
        return self._value("Name") or ""

    @property
    def namespace(self) -> str | None:
        return self._value("Namespace")

    @property
    def kind(self) -> str:
        marks = {"Claim": "PersistentVolume", "Provisioner": "StorageClass", "Node": "Pod", "Containers": "Pod"}
        marks |= dict.fromkeys(("Volume", "StorageClass", "Used By", "Mounted By"), "PersistentVolumeClaim")
        kind = next((kind for label, kind in marks.items() if label in self._values), "")
        return "" if self._values.keys() & {"Pod Template", "API Version"} else kind

    @property
    def users(self) -> list[str] | None:
        """The pods that a claim lists, if it lists them."""
        names = self._values.get("Used By", self._values.get("Mounted By"))
        return None if names is None else [name for name in names if re.fullmatch(NAME, name)]

    @property
    def claim_names(self) -> list[str]:
        return [name for name in self._values.get("ClaimName", ()) if re.fullmatch(NAME, name)]

    def as_object(self) -> dict[str, Any] | None:
        bodies = {
            "PersistentVolumeClaim": self._claim,
            "PersistentVolume": self._volume,
            "Pod": self._pod,
            "StorageClass": self._class,
        }
        if self.kind not in bodies:
            return None
        annotations = dict(_ANNOTATION.findall("\n".join(self._values.get("Annotations", ()))))
        metadata = {"name": self.name, "namespace": self.namespace, "annotations": annotations}
        return {
            "kind": self.kind,
            "metadata": metadata | (DELETED if self._phase == "Terminating" else {}),
            **bodies[self.kind](),
        }

    @property
    def _phase(self) -> str | None:
        return self._value("Status", r"\w+")

    def _claim(self) -> dict[str, Any]:
        spec = {
            "volumeName": self._value("Volume"),
            "storageClassName": self._value("StorageClass"),
            "volumeMode": self._value("VolumeMode", "Block"),
            "accessModes": access_modes(self._value("Access Modes", r"\S+")),
        }
        phase = self._phase if self._phase in ("Pending", "Lost") else "Bound"
        return {"spec": spec, "status": {"phase": phase, "capacity": {"storage": self._value("Capacity", QUANTITY)}}}

    def _volume(self) -> dict[str, Any]:
        spec: dict[str, Any] = {"capacity": {"storage": self._value("Capacity", QUANTITY)}}
        if claim := self._value("Claim", f"{NAME}/{NAME}"):
            spec["claimRef"] = dict(zip(("namespace", "name"), claim.split("/"), strict=True))
        source, driver = self._value("Type", r"\w+") or "", self._value("Driver", r"\S+")
        if source == "CSI" and driver:
            spec["csi"] = {"driver": driver, "volumeHandle": self._value("VolumeHandle", r"\S+")}
        elif source in _SOURCES:
            spec[_SOURCES[source]] = {}
        return {"spec": spec}

    def _pod(self) -> dict[str, Any]:
        claims = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in self.claim_names]
        node = (self._value("Node", rf"{NAME}(?:/\S*)?") or "").partition("/")[0]
        return {"spec": {"nodeName": node, "volumes": claims}, "status": {"phase": self._phase}}

    def _class(self) -> dict[str, Any]:
        expands = self._value("AllowVolumeExpansion", "True") is not None
        return {"provisioner": self._value("Provisioner", r"\S+"), "allowVolumeExpansion": expands}
