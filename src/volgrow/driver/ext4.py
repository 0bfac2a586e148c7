"""ext4, the one filesystem that can also grow while it is not mounted."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from volgrow.core.failures import Code
from volgrow.core.sizes import MIB
from volgrow.driver.images import LockedImage, Recipe, Work
from volgrow.linux.errors import CallFailed
from volgrow.linux.ext4 import SUPERBLOCK_OFFSET, Superblock, has_stale_groups, superblock_bytes
from volgrow.linux.files import opened, sync
from volgrow.linux.tools import ToolResult, find_tool, run_tool

_GROUP_BYTES = 128 * MIB
_UUID = slice(0x68, 0x78)
_E2FSCK_REPAIRED = (0, 1, 2, 3)
_E2FSCK_LEFT_ERRORS, _E2FSCK_COULD_NOT_RUN = 4, 8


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
    present = superblock_bytes(image.path)
    return copy.is_file() and copy.stat().st_size == len(present) and copy.read_bytes()[_UUID] == present[_UUID]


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
            os.pwrite(fd, copy.read_bytes(), SUPERBLOCK_OFFSET)
        result = _e2fsck(image, "-y")
    _require_sound(image, result)
    image.finish()


def grow_detached(image: LockedImage) -> None:
    with suppress(OSError):  # a full host must not keep the volume from growing into space that it already has
        image.file("superblock").write_bytes(superblock_bytes(image.path))
        sync(image.file("superblock"))
    image.begin(Work.GROWTH)
    eager = {} if image.recipe().thin else {"RESIZE2FS_FORCE_ITABLE_INIT": "1"}
    run_tool("resize2fs", image.path, lock_fd=image.lock_fd, environment=eager).require_success()
    image.finish()


def require_fresh_groups(device: Path) -> None:
    if has_stale_groups(device.name, Superblock.read(device)):
        raise CallFailed(
            Code.FAILED_PRECONDITION,
            "a power cut interrupted its growth, so the filesystem cannot be resized online under this mount; "
            "it will grow once the volume is unmounted, or when it is next mounted",
        )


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
