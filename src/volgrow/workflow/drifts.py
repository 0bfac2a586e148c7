"""What `drift` takes, and what it gives."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class DriftOptions:
    repo: str | None = None
    write: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Drift:
    """One declared size that is, or until `--write` was, too small. The fields of `-o json`; None is unknown."""

    target: str
    namespace: str
    declared_bytes: int | None
    capacity_bytes: int | None  # of the largest of its PVCs
    requested_bytes: int  # the largest request, which is the size to declare
    pvcs: tuple[str, ...]
    owner: str | None  # the operator
    source: str | None
    repository: str | None
    folder: str | None
    key: str | None  # in a chart's values, or else in the manifest
    file: str | None = None
    line: int | None = None
    candidates: tuple[str, ...] = ()  # each FILE:LINE that may be the place, where none is certain
    problem: str | None = None  # why there is no file, or why it must not be written
    written: bool = False
    commands: tuple[str, ...] = ()  # to run before the new size is deployed

    @property
    def remains(self) -> bool:
        return not self.written or bool(self.commands)
