"""Locks between commands: two bytes of one empty file for each volume.

Open-file-description locks exclude tasks of one process as well as other processes, end with their holder,
and can be tested without being taken.
"""

import asyncio
import fcntl
import hashlib
import os
import struct
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from volgrow.core.errors import Refused

_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid
_POLL_SECONDS = 0.02


def _range(kind: int, volume_id: str, first: int, length: int) -> bytes:
    slot = int.from_bytes(hashlib.sha256(volume_id.encode(errors="replace")).digest()[:7])
    return _FLOCK.pack(kind, os.SEEK_SET, 2 * slot + first, length, 0)


class Locks:
    def __init__(self, directory: Path) -> None:
        self._path = directory / "volgrow.lock"

    @contextmanager
    def _opened(self) -> Iterator[int]:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise Refused(f"cannot open {self._path}: {error.strerror}; choose a --state-dir you can write") from error
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    @asynccontextmanager
    async def exclusive(self, volume_id: str) -> AsyncIterator[None]:
        with self._opened() as descriptor:
            while True:
                try:
                    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _range(fcntl.F_WRLCK, volume_id, 0, 1))
                    break
                except BlockingIOError:
                    await asyncio.sleep(_POLL_SECONDS)  # a blocking wait could not be cancelled
            yield

    @contextmanager
    def presence(self, volume_id: str) -> Iterator[None]:
        """Show that a command is still at work between tries, while another may change the request."""
        with self._opened() as descriptor:
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _range(fcntl.F_RDLCK, volume_id, 1, 1))
            yield

    def is_worked_on(self, volume_id: str) -> bool:
        try:
            with self._path.open("rb") as file:
                found = fcntl.fcntl(file, fcntl.F_OFD_GETLK, _range(fcntl.F_WRLCK, volume_id, 0, 2))
        except OSError:
            return False
        return bool(_FLOCK.unpack(found)[0] != fcntl.F_UNLCK)
