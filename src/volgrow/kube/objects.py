"""What every Kubernetes object has, cut down to the fields in use.

An informer may hold every object of a kind, so these are small, frozen and invisible to the garbage collector.
Quantities and times stay as text, so that one odd value cannot make an object unreadable.
"""

from collections.abc import Hashable
from datetime import UTC, datetime
from functools import lru_cache

from msgspec import Struct, field
from msgspec.structs import force_setattr


def object_key(namespace: str | None, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def format_time(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@lru_cache(maxsize=1024, typed=True)
def _first_seen(value: Hashable) -> Hashable:
    return value


class Part(Struct, frozen=True, gc=False, rename="camel"):
    """The base of every piece of an object. Unknown fields are skipped without being built."""

    def share(self, *names: str) -> None:
        """Keep one copy of values that thousands of objects repeat, which halves the size of a cache."""
        for name in names:
            force_setattr(self, name, _first_seen(getattr(self, name)))


class Metadata(Part, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class OwnerReference(Part, frozen=True, omit_defaults=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    block_owner_deletion: bool = False


class FullMetadata(Metadata, frozen=True):
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()
    generation: int = 0
    deletion_timestamp: str | None = None


class Object(Part, frozen=True):
    metadata: Metadata = Metadata()

    @property
    def key(self) -> str:
        return object_key(self.metadata.namespace, self.metadata.name)


class FullObject(Object, frozen=True):
    metadata: FullMetadata = field(default_factory=FullMetadata)


class Reference(Part, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""

    def __post_init__(self) -> None:
        self.share("namespace")


class Condition(Part, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None
