"""A container that keeps failing, as evidence about a volume that it mounts."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True)
class Crash:
    pod: str
    container: str
    at: datetime | None
    restarts: int
    has_restarted: bool  # so its last words are in the previous log
    no_space: str | None  # its own line that says so, if that may be about this volume
    is_sole_volume: bool  # the container mounts no other PVC that the line could be about
