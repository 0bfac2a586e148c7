"""What a command acts on: `host/ID`, `ID`, `pvc/NAME`, `sts/NAME`, `nomad/ID`, or all of one kind."""

from dataclasses import dataclass
from enum import StrEnum

from volgrow.core.errors import BadInput


class TargetKind(StrEnum):
    HOST = "host"
    CLAIM = "pvc"
    STATEFULSET = "sts"
    NOMAD = "nomad"


# kubectl's own spellings, so that the output of `kubectl get -o name` is a target.
_KINDS = {kind.value: kind for kind in TargetKind} | {
    "persistentvolumeclaim": TargetKind.CLAIM,
    "statefulset": TargetKind.STATEFULSET,
    "statefulset.apps": TargetKind.STATEFULSET,
}


@dataclass(frozen=True, slots=True)
class Target:
    kind: TargetKind
    name: str | None = None  # None means all of that kind

    def __str__(self) -> str:
        return self.kind if self.name is None else f"{self.kind}/{self.name}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Scope:
    """Where to look for a target. Each platform reads its own settings and ignores the rest."""

    namespace: str | None = None
    all_namespaces: bool = False
    selector: str | None = None
    kubeconfig: str | None = None
    context: str | None = None
    state_dir: str | None = None

    def namespace_or(self, default: str) -> str | None:
        """The namespace to look in, or None for all of them."""
        return None if self.all_namespaces else self.namespace or default


def parse_target(text: str) -> Target:
    prefix, slash, name = text.partition("/")
    if not text or (slash and (not name or prefix not in _KINDS)):
        raise BadInput(f"{text!r} is not a target; write ID, host/ID, pvc/NAME, sts/NAME or nomad/ID")
    if prefix in _KINDS:
        return Target(_KINDS[prefix], name or None)
    return Target(TargetKind.HOST, text)


def host_target(volume_id: str) -> str:
    """An id as a command must spell it. Bare, some would name another platform's volume, or an option."""
    is_ambiguous = volume_id in _KINDS or "/" in volume_id or volume_id.startswith("-")
    return f"host/{volume_id}" if is_ambiguous else volume_id


def host_id(text: str) -> str:
    """For the commands that work only on this host, where a bare word is always an id."""
    target = parse_target(text) if "/" in text else Target(TargetKind.HOST, text)
    if target.kind is not TargetKind.HOST or not target.name:
        raise BadInput(f"{text!r} is not a volume on this host, and this command works only here")
    return target.name
