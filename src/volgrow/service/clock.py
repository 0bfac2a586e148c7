"""A server's time, from its Date header. Its records are stamped by it, and this machine's clock may be hours off."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

# The header has whole seconds and takes time to arrive, so within this our own clock is the better guess.
_NOISE = timedelta(seconds=3)


class ServerClock:
    def __init__(self) -> None:
        self._ahead = timedelta()
        self._last_header = ""

    def observe(self, date_header: str) -> None:
        if date_header != self._last_header:
            self._last_header = date_header
            with suppress(ValueError, TypeError):  # no date, or one without a zone
                ahead = parsedate_to_datetime(date_header) - datetime.now(UTC)
                self._ahead = ahead if abs(ahead) > _NOISE else timedelta()

    def now(self) -> datetime:
        return datetime.now(UTC) + self._ahead
