"""The images folder. A volume exists exactly when its ID.img does.

ID.img         the data
ID.json        how the volume was made
ID.partial     an image being made, renamed to ID.img once it is whole
ID.unfinished  a note that a tool has begun to change ID.img in place
ID.superblock  ext4's superblock as it was before that
.locks         one byte of it is locked for each volume being worked on
"""

import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path

from volgrow.core.failures import Code
from volgrow.core.sizes import MIB
from volgrow.core.text import shorten
from volgrow.linux.errors import CallFailed
from volgrow.linux.files import opened, sync
from volgrow.linux.locks import byte_for, lock_byte

_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,127}")
_FREE_SPACE_BYTE = 0
_NOTE = re.compile(r"(format|growth) ([0-9]{1,19})")
_LONGEST_RECIPE_BYTES = 4096
_LONGEST_TAIL_BYTES = 128 * MIB  # what resize2fs cuts off is less than a block group


def id_for_name(name: str) -> str:
    """A plain name is its own id. Any other gets a digest after a "+", which no plain name contains."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    readable = "-".join(re.findall("[A-Za-z0-9]+", name))[:64] or "volume"
    return f"{readable}+{hashlib.sha256(name.encode()).hexdigest()[:32]}"


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


@contextmanager
def _locked_byte(folder: Path, command: int, offset: int) -> Iterator[int]:
    with opened(folder / ".locks", os.O_RDWR | os.O_CREAT) as fd:
        lock_byte(fd, command, fcntl.F_WRLCK, offset)
        try:
            yield fd
        finally:
            # Closing would not do: a child that another thread is starting holds a copy for a moment.
            lock_byte(fd, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, offset)


def free_space_lock(folder: Path) -> AbstractContextManager[int]:
    """Held from looking at the free space until taking it."""
    return _locked_byte(folder, fcntl.F_OFD_SETLKW, _FREE_SPACE_BYTE)


@dataclass(frozen=True, slots=True)
class Recipe:
    filesystem: str | None = None  # None for a raw device
    thin: bool = False


class Work(StrEnum):
    FORMAT = "format"
    GROWTH = "growth"


@dataclass(frozen=True, slots=True)
class Image:
    folder: Path
    id: str

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.id}.{suffix}"

    @property
    def path(self) -> Path:
        return self.file("img")

    def exists(self) -> bool:
        return self.path.is_file() and not self.path.is_symlink()

    def size_bytes(self) -> int:
        # resize2fs cuts off a tail that ext4 cannot use. The note keeps the size until the tail is put back.
        return max(self._note()[1], self.path.stat().st_size)

    def recipe(self) -> Recipe:
        path = self.file("json")
        if not os.path.lexists(path):
            return Recipe()  # an image that was copied in by hand
        with suppress(OSError, ValueError, RecursionError):
            with opened(Path(os.path.realpath(path)), os.O_RDONLY | os.O_NONBLOCK) as fd:
                fields = json.loads(os.read(fd, _LONGEST_RECIPE_BYTES))
            match fields:
                case {"filesystem": None | "ext4" | "xfs" | "btrfs" as filesystem, "thin": bool(thin)}:
                    return Recipe(filesystem, thin)
        raise CallFailed(Code.INTERNAL, f"{path} is damaged; remove it to go on with a fully reserved volume")

    def unfinished_work(self) -> Work | None:
        return self._note()[0]

    def _note(self) -> tuple[Work | None, int]:
        try:
            found = _NOTE.fullmatch(str(self.file("unfinished").readlink()))
        except FileNotFoundError:
            return None, 0
        except OSError:
            found = None
        if not found or int(found[2]) > self.path.stat().st_size + _LONGEST_TAIL_BYTES:
            raise self.damaged_note()
        return Work(found[1]), int(found[2])

    def damaged_note(self) -> CallFailed:
        advice = "a growth may have been cut short, so check the image's filesystem and then remove that file"
        return CallFailed(Code.INTERNAL, f"{self.file('unfinished')} is damaged; {advice}")


@dataclass(frozen=True, slots=True)
class LockedImage(Image):
    """An image that may be changed."""

    lock_fd: int

    def begin(self, work: Work) -> None:
        # A symbolic link appears whole or not at all, and takes no block on a full disk.
        self.file("unfinished").symlink_to(f"{work} {self.size_bytes()}")
        sync(self.folder)

    def finish(self) -> None:
        os.truncate(self.path, self.size_bytes())
        sync(self.path)
        self.file("unfinished").unlink()
        self.file("superblock").unlink(missing_ok=True)
        sync(self.folder)

    @contextmanager
    def creating(self, recipe: Recipe) -> Iterator[Path]:
        """Yield an empty file, which becomes the volume if the block succeeds."""
        partial = self.file("partial")
        self.remove()
        try:
            partial.touch(0o600, exist_ok=False)
            yield partial
            self.file("json").write_text(json.dumps(asdict(recipe)) + "\n")
            for path in (partial, self.file("json"), self.folder):
                sync(path)
        except BaseException:
            self.remove()
            raise
        partial.rename(self.path)
        sync(self.folder)

    def remove(self) -> None:
        for suffix in ("img", "unfinished", "superblock", "json", "partial"):
            self.file(suffix).unlink(missing_ok=True)
        sync(self.folder)


class ImageFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def all(self) -> list[Image]:
        images = (Image(self.path, name) for name in sorted(path.stem for path in self.path.glob("*.img")))
        return [image for image in images if is_id(image.id) and image.exists()]

    def find(self, volume_id: str) -> Image:
        image = Image(self.path, volume_id)
        if not (is_id(volume_id) and image.exists()):
            raise self._not_found(volume_id)
        return image

    @contextmanager
    def lock(self, volume_id: str) -> Iterator[LockedImage]:
        """Lock an id against every thread and process, whether or not its volume exists."""
        if not is_id(volume_id):
            raise self._not_found(volume_id)
        offset = 1 + byte_for(volume_id)
        try:
            with _locked_byte(self.path, fcntl.F_OFD_SETLK, offset) as fd:
                yield LockedImage(self.path, volume_id, fd)
        except BlockingIOError as error:
            raise CallFailed(Code.ABORTED, f"another operation on volume {volume_id} is still running") from error

    @contextmanager
    def lock_existing(self, volume_id: str) -> Iterator[LockedImage]:
        with self.lock(volume_id) as image:
            self.find(volume_id)
            yield image

    def discard_abandoned(self) -> None:
        """Free the space of creations that were cut short. Their callers have no id to delete."""
        for partial in self.path.glob("*.partial"):
            with suppress(CallFailed, OSError), self.lock(partial.stem) as image:
                if not image.exists():
                    image.remove()

    def _not_found(self, volume_id: str) -> CallFailed:
        return CallFailed(Code.NOT_FOUND, f"there is no volume {shorten(volume_id, 128)!r} in {self.path}")
