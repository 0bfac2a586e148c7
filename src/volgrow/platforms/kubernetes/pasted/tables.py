"""The tables of `kubectl get pvc`, `get pv` and `get storageclass`, as objects in the API's shape, and that of `df`."""

import re
from dataclasses import dataclass
from typing import Any

from volgrow.platforms.kubernetes.pasted.notice import NAME

QUANTITY = r"\d{1,19}(?:\.\d{1,9})?(?:[KMGTPE]i|[kMGTPEm])?"
_MODES = r"(?:RWO|ROX|RWX|RWOP)(?:,\w{3,4}){0,3}"
# Rows are known by their shape, since `| grep` leaves no heading.
_CLAIM = re.compile(
    rf"(?:(?P<namespace>[a-z0-9-]{{1,63}}) )?(?:persistentvolumeclaim/)?(?P<name>{NAME}) "
    r"(?:(?P<phase>Bound|Terminating"
    rf"|Lost) (?P<volume>{NAME}) (?P<size>{QUANTITY})(?: (?P<modes>{_MODES})(?: (?P<class>{NAME}) )?)?|Pending\b)"
)
_VOLUME = re.compile(
    rf"(?:persistentvolume/)?(?P<name>{NAME}) (?P<size>{QUANTITY}) {_MODES} (?:Retain|Delete|Recycle) \w{{1,12}} "
    rf"(?P<namespace>[a-z0-9-]{{1,63}})/(?P<claim>{NAME})"
)
_CLASS = re.compile(
    rf"(?:storageclass\S{{0,20}}/)?(?P<name>{NAME})(?: \(default\))? (?P<provisioner>\S{{1,253}}) (?:Retain|Delete) "
    r"(?:Immediate|WaitForFirstConsumer) (?P<expands>true|false)"
)
_CRASHING_POD = re.compile(
    rf"(?:{NAME} )?(?:pod/)?({NAME}) \d\d?/(\d\d?) (CrashLoopBackOff|OOMKilled|Error|ImagePullBackOff)\b"
)
_DF_SIZE = r"\d{1,15}(?:[.,]\d{1,3})?[KMGTP]?"
_DF = re.compile(
    rf"(?:(?P<device>\S+) )?(?:[a-z]\w{{1,10}} )?({_DF_SIZE}) ({_DF_SIZE}) ({_DF_SIZE}) \d{{1,3}}% (?P<point>/\S*)$"
)
_SYSTEM_MOUNT = re.compile(r"/(?:$|(?:dev|proc|sys|run|etc|boot|snap|var/run)(?:/|$))")
_HEADING = re.compile(
    r"(?:NAMESPACE )?(?:NAME|LAST SEEN|LASTSEEN) [A-Z]{3}|Filesystem (?:Type )?(?:Size|1K-blocks) "
    r"|Type (?:Reason|Status) |-{3}[ |-]*$"
)
_LONGEST_ROW = 1000
ACCESS_MODES = {"RWO": "ReadWriteOnce", "ROX": "ReadOnlyMany", "RWX": "ReadWriteMany", "RWOP": "ReadWriteOncePod"}
# Any time will do: only whether the field is set counts.
DELETED = {"deletionTimestamp": "2000-01-01T00:00:00Z"}


@dataclass(frozen=True, slots=True)
class DfRow:
    device: str
    point: str
    filesystem_bytes: int
    used_bytes: int
    available_bytes: int

    @property
    def is_the_systems(self) -> bool:
        return self.device in ("tmpfs", "overlay", "shm", "udev", "devtmpfs") or bool(_SYSTEM_MOUNT.match(self.point))


def _cells(line: str) -> str:
    return " ".join(line.split()) if len(line) <= _LONGEST_ROW else ""


def is_heading(line: str) -> bool:
    return _HEADING.match(_cells(line)) is not None


def access_modes(text: str | None) -> list[str]:
    return [ACCESS_MODES[mode] for mode in (text or "").split(",") if mode in ACCESS_MODES]


def object_in(line: str, heading: str) -> dict[str, Any] | None:
    cells = _cells(line)
    if (row := _CLAIM.match(cells)) and (row["phase"] or "VOLUME" in heading):
        is_terminating = row["phase"] == "Terminating"
        return {
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": row["name"], "namespace": row["namespace"], **(DELETED if is_terminating else {})},
            "spec": {
                "volumeName": row["volume"],
                "storageClassName": row["class"],
                "accessModes": access_modes(row["modes"]),
            },
            "status": {
                "phase": "Bound" if is_terminating else row["phase"] or "Pending",
                "capacity": {"storage": row["size"]},
            },
        }
    if row := _VOLUME.match(cells):
        spec = {"capacity": {"storage": row["size"]}, "claimRef": {"namespace": row["namespace"], "name": row["claim"]}}
        return {"kind": "PersistentVolume", "metadata": {"name": row["name"]}, "spec": spec}
    if row := _CLASS.match(cells):
        fields = {"provisioner": row["provisioner"], "allowVolumeExpansion": row["expands"] == "true"}
        return {"kind": "StorageClass", "metadata": {"name": row["name"]}, **fields}
    return None


def resizer_trouble_in(line: str) -> str | None:
    """A row of `kubectl get pods` for a resizer, or for a driver's controller, that keeps crashing."""
    row = _CRASHING_POD.match(_cells(line))
    if row and ("resizer" in row[1] or (row[2] != "1" and re.search("csi.*(?:controller|provisioner)", row[1]))):
        return f"pod {row[1]} is {row[3]}"
    return None


def df_row_in(line: str) -> DfRow | None:
    row = _DF.match(_cells(line))
    return row and DfRow(row["device"] or "", row["point"], *(_df_bytes(row[number]) for number in (2, 3, 4)))


def _df_bytes(text: str) -> int:
    """Without -h, df counts KiB."""
    power = "KMGTP".find(text[-1]) + 1 or 1
    return int(float(text.rstrip("KMGTP").replace(",", ".")) * 1024**power)
