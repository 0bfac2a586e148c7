"""A lock among the processes of one network namespace, which is what pods with one host name nearly always share.

It is an abstract Unix socket: it needs no file or permission, and the kernel frees it when its process dies.
"""

import hashlib
import socket
from typing import Self


class NameLock:
    """Leaving its `with` block releases it."""

    def __init__(self, name: str) -> None:
        self._address = f"\0volgrow-{hashlib.sha256(name.encode()).hexdigest()}"
        self._socket: socket.socket | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

    def acquire(self) -> bool:
        """Never waits. True if it is held, now or already."""
        if self._socket is None:
            candidate = socket.socket(socket.AF_UNIX)
            try:
                candidate.bind(self._address)
            except OSError:
                candidate.close()
                return False
            self._socket = candidate
        return True
