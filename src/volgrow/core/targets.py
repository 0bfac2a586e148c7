"""What a command acts on, and where to look for it."""

from dataclasses import dataclass

# The words that alone mean all of one kind. There can be no more, since any other is a host volume's id.
BARE_KINDS = frozenset(("host", "pvc", "persistentvolumeclaim", "sts", "statefulset", "statefulset.apps", "nomad"))


@dataclass(frozen=True, slots=True)
class Target:
    kind: str
    name: str | None = None  # None means all of that kind

    def __str__(self) -> str:
        if self.name is None:
            return self.kind
        return self.name if self.kind == MOUNTS.kind else f"{self.kind}/{self.name}"


MOUNTS = Target("disk")  # each is named by its path alone


@dataclass(frozen=True, slots=True, kw_only=True)
class Scope:
    """Where to look for a target. Each platform reads its own settings and ignores the rest."""

    namespace: str | None = None
    all_namespaces: bool = False
    selector: str | None = None
    kubeconfig: str | None = None
    context: str | None = None
    as_user: str | None = None
    storage_class: str | None = None
    state_dir: str | None = None

    def namespace_or(self, default: str) -> str | None:
        """The namespace to look in, or None for all of them."""
        return None if self.all_namespaces else self.namespace or default
