"""Locks between commands: two bytes of one empty file for each volume.

Open-file-description locks exclude tasks of one process as well as other processes, end with their holder,
and can be tested without being taken.
"""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from volgrow.core.errors import Refused
from volgrow.linux.locks import byte_for, lock_byte

_POLL_SECONDS = 0.02


def _bytes_of(volume_id: str) -> tuple[int, int]:
    """The byte that excludes others, and the one that only shows presence."""
    first = 2 * byte_for(volume_id)
    return first, first + 1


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
                    lock_byte(descriptor, fcntl.F_OFD_SETLK, fcntl.F_WRLCK, _bytes_of(volume_id)[0])
                    break
                except BlockingIOError:
                    await asyncio.sleep(_POLL_SECONDS)  # a blocking wait could not be cancelled
            yield

    @contextmanager
    def presence(self, volume_id: str) -> Iterator[None]:
        """Show that a command is still at work between tries, while another may change the request."""
        with self._opened() as descriptor:
            lock_byte(descriptor, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, _bytes_of(volume_id)[1])
            yield

    def is_worked_on(self, volume_id: str) -> bool:
        try:
            with self._path.open("rb") as file:
                held = [lock_byte(file.fileno(), fcntl.F_OFD_GETLK, fcntl.F_WRLCK, at) for at in _bytes_of(volume_id)]
        except OSError:
            return False
        return any(kind != fcntl.F_UNLCK for kind in held)
