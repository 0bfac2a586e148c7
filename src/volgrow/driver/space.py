"""Choosing an image's size, and reserving the host's space for it."""

import errno
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from volgrow.core.failures import Code
from volgrow.core.sizes import MAX_BYTES, MIB, format_exact, format_size, round_up
from volgrow.driver.images import Image, LockedImage, Recipe, free_space_lock
from volgrow.linux.errors import CallFailed
from volgrow.linux.files import opened
from volgrow.linux.syscalls import KEEP_SIZE, fallocate

SECTOR_BYTES = 512
# The host's filesystem needs a few blocks to record where the image's are.
_BOOKKEEPING_BYTES = MIB


def _allocated_bytes(path: Path) -> int:
    return path.stat().st_blocks * 512


def lost_bytes(image: Image) -> int:
    """How much of a reserved image has become holes."""
    return 0 if image.recipe().thin else max(0, image.size_bytes() - _allocated_bytes(image.path))


def require_room_for_metadata(image: Image, needed_bytes: int) -> None:
    """A filesystem that grows into holes takes its new metadata from the host, and is damaged if that fails midway."""
    host = os.statvfs(image.folder)
    free_bytes = host.f_bavail * host.f_frsize
    if free_bytes < needed_bytes and (image.recipe().thin or lost_bytes(image)):
        raise CallFailed(
            Code.OUT_OF_RANGE,
            f"not enough space in {image.folder} to grow the filesystem of {image.id}: its new metadata needs "
            f"up to {format_size(needed_bytes)}, and {format_size(free_bytes)} is free",
        )


@dataclass(frozen=True, slots=True)
class SpacePolicy:
    max_volume_bytes: int
    min_free_bytes: int

    def choose_size(self, required_bytes: int, limit_bytes: int) -> int:
        """Round up to a whole MiB, or to a whole sector where a limit leaves no room for that."""
        if required_bytes > self.max_volume_bytes:
            raise CallFailed(
                Code.OUT_OF_RANGE,
                f"{format_exact(required_bytes)} exceeds maximum allowed volume size "
                f"{format_exact(self.max_volume_bytes)} (--max-volume-size)",
            )
        ceiling = min(limit_bytes or MAX_BYTES, self.max_volume_bytes)
        for unit in (MIB, SECTOR_BYTES):
            if (size := round_up(required_bytes, unit)) <= ceiling:
                return size
        raise CallFailed(
            Code.OUT_OF_RANGE,
            f"{format_exact(required_bytes)} rounds up to {format_exact(size)}, a whole number of sectors, which is "
            f"over the limit of {format_exact(ceiling)}; the largest size that fits is {ceiling // MIB}MiB",
        )

    def available_bytes(self, folder: Path) -> int:
        host = os.statvfs(folder)
        return max(0, host.f_bavail * host.f_frsize - self.min_free_bytes - _BOOKKEEPING_BYTES)

    def require_room(self, path: Path, size_bytes: int, recipe: Recipe) -> None:
        present_bytes = path.stat().st_size
        # This releases whatever a killed call had allocated beyond the end.
        os.truncate(path, present_bytes)
        largest = _allocated_bytes(path) + self.available_bytes(path.parent)
        if recipe.thin or size_bytes <= largest:
            return
        largest -= largest % MIB
        fits = f"the largest size that fits is {format_exact(largest)}" if largest > present_bytes else "no more fits"
        raise CallFailed(
            Code.OUT_OF_RANGE,
            f"not enough space in {path.parent} for {format_exact(size_bytes)}: {fits}, "
            f"keeping {format_size(self.min_free_bytes)} free (--min-free)",
        )

    def extend(self, path: Path, size_bytes: int, recipe: Recipe) -> None:
        """Give a file the larger size and its blocks, or leave it as it was."""
        with opened(path, os.O_RDWR) as fd:
            present_bytes = os.fstat(fd).st_size
            if size_bytes <= present_bytes:
                return
            with free_space_lock(path.parent):
                self.require_room(path, size_bytes, recipe)
                try:
                    if not recipe.thin:
                        # The size changes afterwards, in one step, so no kill leaves a size that nobody asked for.
                        fallocate(fd, KEEP_SIZE, present_bytes, size_bytes - present_bytes)
                    os.ftruncate(fd, size_bytes)
                except OSError as error:
                    os.ftruncate(fd, present_bytes)  # a failed fallocate keeps the blocks it got
                    raise _allocation_failure(error, path.parent, size_bytes) from error
            os.fsync(fd)

    def reserve_again(self, image: LockedImage) -> None:
        """Fill the holes if the host has room. If it has none, the volume's condition reports them."""
        if not lost_bytes(image):
            return
        with free_space_lock(image.folder), opened(image.path, os.O_RDWR) as fd, suppress(OSError):
            if lost_bytes(image) <= self.available_bytes(image.folder):
                fallocate(fd, KEEP_SIZE, 0, os.fstat(fd).st_size)


def _allocation_failure(error: OSError, folder: Path, size_bytes: int) -> CallFailed:
    size = format_exact(size_bytes)
    match error.errno:
        case errno.ENOSPC | errno.EDQUOT:
            return CallFailed(Code.OUT_OF_RANGE, f"not enough space in {folder} for {size}: {error.strerror}")
        case errno.EFBIG:
            return CallFailed(Code.OUT_OF_RANGE, f"{size} exceeds maximum allowed size of a file in {folder}")
        case errno.EOPNOTSUPP:
            message = f"the filesystem of {folder} cannot reserve space; set the parameter thin to true"
            return CallFailed(Code.INVALID_ARGUMENT, message)
    return CallFailed(Code.INTERNAL, f"cannot allocate {size} in {folder}: {error.strerror}")
