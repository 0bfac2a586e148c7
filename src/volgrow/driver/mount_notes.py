"""How each staging and publish path was asked for, so that a repeat can be told from a different request.

The mount table cannot tell: it rewrites flags, and a kill may come between a bind mount and its restriction.
"""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from volgrow.core.failures import Code
from volgrow.driver.images import Image
from volgrow.linux.errors import CallFailed
from volgrow.linux.mounts import Mount, Options


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _summary(options: Options) -> str:
    """Only a digest, since flags can hold passwords."""
    return _digest(repr((options.flags, sorted(set(options.for_filesystem)))).encode())


def _folder(image: Image) -> Path:
    return image.folder.parent / "mount-notes"


def forget_all(image: Image) -> None:
    for note in _folder(image).glob(f"{image.id}@*"):
        with suppress(OSError):
            note.unlink()


@dataclass(frozen=True, slots=True)
class MountNote:
    image: Image
    point: Path

    @property
    def _path(self) -> Path:
        return _folder(self.image) / f"{self.image.id}@{_digest(os.fsencode(self.point))}"

    def write(self, options: Options) -> None:
        """Before mounting. A full host must not stop a mount, so the note is a link, and may be left out."""
        self.remove()
        with suppress(OSError):
            self._path.parent.mkdir(0o700, exist_ok=True)
            self._path.symlink_to(_summary(options))

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def require_repeat(self, mount: Mount, options: Options, *, always_read_only: bool = False) -> None:
        """A mount without a note is judged by whether it is writable, which the table does tell."""
        try:
            is_repeat = str(self._path.readlink()) == _summary(options)
        except OSError:
            is_repeat = always_read_only or mount.options.read_only == options.read_only
        if not is_repeat:
            state = "read-only" if mount.options.read_only else "writable"
            message = f"volume {self.image.id} is already mounted {state} at {self.point}, with other flags"
            raise CallFailed(Code.ALREADY_EXISTS, message)
