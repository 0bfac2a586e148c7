"""The one retry policy: exponential backoff with jitter."""

import random
from dataclasses import dataclass

_JITTER = 0.1


@dataclass(frozen=True, slots=True)
class Backoff:
    start_seconds: float
    max_seconds: float

    def delay(self, failures: int) -> float:
        """Seconds to wait after that many failures in a row. Jitter keeps a herd from retrying in step."""
        doubled = self.start_seconds * 2.0 ** min(failures - 1, 62)
        return min(doubled, self.max_seconds) * random.uniform(1, 1 + _JITTER)


COMMAND_BACKOFF = Backoff(0.25, 15)  # for a command that someone is waiting on
