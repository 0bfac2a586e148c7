"""A container that keeps failing, as evidence about a volume that it mounts."""

import re
from dataclasses import dataclass
from datetime import datetime

# ENOSPC as the C library, Go, Node, MySQL and SQLite word it.
_NO_SPACE = re.compile(r"no space left on device|\bENOSPC\b|disk (?:is )?full|errno:? 28\b", re.IGNORECASE)
_OTHER_ENOSPC = re.compile("inotify|file watchers|semget|shmget|shared memory", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Crash:
    pod: str
    container: str
    at: datetime | None
    restarts: int
    has_restarted: bool  # so its last words are in the previous log
    no_space: str | None  # its own line that says so, if that may be about this volume
    is_sole_volume: bool  # the container mounts no other PVC that the line could be about


def says_no_space(text: str) -> bool:
    return bool(_NO_SPACE.search(text)) and not _OTHER_ENOSPC.search(text)
