"""ext4, the one filesystem that can also grow while it is not mounted."""

import os
import shlex
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from volgrow.core.failures import Code
from volgrow.core.sizes import KIB, MIB
from volgrow.driver.images import LockedImage, Recipe, Work, opened, sync
from volgrow.linux.errors import CallFailed
from volgrow.linux.tools import ToolResult, find_tool, run_tool

_GROUP_BYTES = 128 * MIB
_SUPERBLOCK_OFFSET = _SUPERBLOCK_BYTES = KIB
_HAS_ERRORS, _IS_64BIT = 0x2, 0x80
_UUID = slice(0x68, 0x78)
_LARGEST_PAGE_BYTES = 64 * KIB  # resize2fs rounds down to whole pages
_E2FSCK_REPAIRED = (0, 1, 2, 3)
_E2FSCK_LEFT_ERRORS, _E2FSCK_COULD_NOT_RUN = 4, 8


def _superblock_bytes(path: Path) -> bytes:
    with opened(path) as fd:
        return os.pread(fd, _SUPERBLOCK_BYTES, _SUPERBLOCK_OFFSET)


@dataclass(frozen=True, slots=True)
class Superblock:
    size_bytes: int
    unusable_tail_bytes: int
    has_errors: bool

    @classmethod
    def read(cls, path: Path) -> "Superblock":
        """Read an image, or the device of a mounted filesystem, whose cache the kernel shares with us."""
        data = _superblock_bytes(path)

        def field(offset: int, kind: str = "I") -> int:
            return int(struct.unpack_from("<" + kind, data, offset)[0])

        blocks = field(0x4) + (field(0x150) << 32 if field(0x60) & _IS_64BIT else 0)
        block_bytes, group_blocks = KIB << min(field(0x18), 6), field(0x20) or 1
        groups, in_last_group = divmod(blocks - field(0x14), group_blocks)
        tail = _LARGEST_PAGE_BYTES
        if in_last_group == 0:
            # A new group is only begun if it has room for its inodes, the group descriptors and 50 blocks more.
            tail += field(0x28) * field(0x58, "H") + groups * 64 + (field(0xCE, "H") + 56) * block_bytes
        return cls(blocks * block_bytes, tail, bool(field(0x3A, "H") & _HAS_ERRORS))

    def fills(self, device_bytes: int) -> bool:
        return device_bytes - self.size_bytes < self.unusable_tail_bytes


def mkfs_options(size_bytes: int, recipe: Recipe) -> list[str]:
    # With meta_bg growth only appends. Without it, growth past 1024 times the first size moves blocks, and can fail.
    options = ["-q", "-F", "-m", "0", "-O", "64bit,meta_bg,^resize_inode"]
    # The block size and the inodes per group are fixed for life, so a small volume gets those of a large one.
    options += ["-b", "4096"]
    options += ["-N", "8192"] if size_bytes < _GROUP_BYTES else ["-i", "16384"]
    # Lazy initialisation would have the kernel zero the inode tables later, by punching holes.
    return options if recipe.thin else [*options, "-E", "nodiscard,lazy_itable_init=0,lazy_journal_init=0"]


def _errors_message(image: LockedImage) -> str:
    command = f"e2fsck -f {shlex.quote(str(image.path))}"
    return f"the filesystem has errors and cannot grow. Please run '{command}' while the volume is unmounted"


def _e2fsck(image: LockedImage, how: str) -> ToolResult:
    return run_tool("e2fsck", "-f", how, image.path, lock_fd=image.lock_fd)


def _require_sound(image: LockedImage, result: ToolResult) -> None:
    if result.status in _E2FSCK_REPAIRED:
        return
    if result.status > 0 and result.status & _E2FSCK_LEFT_ERRORS:
        # Not FAILED_PRECONDITION, which callers read as "wait until it is no longer in use".
        raise CallFailed(Code.INTERNAL, f"{_errors_message(image)} ({result})")
    result.require_success()


def check_before_growth(image: LockedImage) -> None:
    """Make only the repairs that are safe without a person."""
    find_tool("resize2fs")
    _require_sound(image, _e2fsck(image, "-p"))


def _is_copy_for(image: LockedImage, copy: Path) -> bool:
    data = copy.read_bytes() if copy.is_file() and copy.stat().st_size == _SUPERBLOCK_BYTES else b""
    return data[_UUID] == _superblock_bytes(image.path)[_UUID]


def repair_interrupted_growth(image: LockedImage) -> None:
    """The filesystem was checked just before, so whatever is wrong now is the half-done growth."""
    result, copy = _e2fsck(image, "-y"), image.file("superblock")
    if (
        result.status == _E2FSCK_COULD_NOT_RUN
        and "Superblock checksum does not match" in result.output
        and _is_copy_for(image, copy)
    ):
        # resize2fs writes the superblock a few bytes at a time, and a small filesystem has no backup of it.
        with opened(image.path, os.O_RDWR) as fd:
            os.pwrite(fd, copy.read_bytes(), _SUPERBLOCK_OFFSET)
        result = _e2fsck(image, "-y")
    _require_sound(image, result)
    image.finish()


def grow_detached(image: LockedImage) -> None:
    with suppress(OSError):  # a full host must not keep the volume from growing into space that it already has
        image.file("superblock").write_bytes(_superblock_bytes(image.path))
        sync(image.file("superblock"))
    image.begin(Work.GROWTH)
    eager = {} if image.recipe().thin else {"RESIZE2FS_FORCE_ITABLE_INIT": "1"}
    run_tool("resize2fs", image.path, lock_fd=image.lock_fd, environment=eager).require_success()
    image.finish()


def explain_refusal(image: LockedImage, device: Path, result: ToolResult) -> None:
    """The kernel gives the same EPERM for a damaged filesystem and for a missing capability."""
    if "Permission denied to resize" not in result.output:
        return
    if Superblock.read(device).has_errors:
        raise CallFailed(Code.FAILED_PRECONDITION, _errors_message(image))
    raise CallFailed(
        Code.FAILED_PRECONDITION,
        "the kernel refuses to grow a mounted ext4 without CAP_SYS_RESOURCE; "
        "it will grow once the volume is unmounted, or when it is next mounted",
    )
