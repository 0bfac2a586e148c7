"""Block devices as sysfs shows them, and questions put to the storage tools."""

import errno
import json
import os
import stat
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from volgrow.core.errors import Refused
from volgrow.linux.errors import ToolMissing
from volgrow.linux.files import opened
from volgrow.linux.tools import ToolResult, find_tool
from volgrow.platforms.disks.stack import BlockLayer, Obstacle

RUN_FOLDER = Path("/run/volgrow")  # in memory, so it has room when the root filesystem has none
SYSFS_SECTOR_BYTES = 512  # whatever the disk's own
_ANSWER_SECONDS = 120


@dataclass(frozen=True, slots=True)
class BlockDevice:
    folder: Path

    @classmethod
    def numbered(cls, major_minor: str) -> "BlockDevice":
        return cls(Path("/sys/dev/block", major_minor).resolve())

    @classmethod
    def at(cls, path: str) -> "BlockDevice":
        found = Path(path).stat()
        if not stat.S_ISBLK(found.st_mode):
            raise OSError(errno.ENOTBLK, "it is not a block device", path)
        return cls.numbered(f"{os.major(found.st_rdev)}:{os.minor(found.st_rdev)}")

    @property
    def kernel_name(self) -> str:
        return self.folder.name

    @property
    def path(self) -> str:
        mapped = self.text("dm/name")
        return f"/dev/mapper/{mapped}" if mapped else f"/dev/{self.kernel_name.replace('!', '/')}"

    def text(self, attribute: str) -> str:
        """Empty if this kind of device has no such attribute."""
        try:
            return os.fsdecode((self.folder / attribute).read_bytes()).removesuffix("\n")
        except FileNotFoundError:
            return ""

    def size_bytes(self) -> int:
        return int((self.folder / "size").read_text()) * SYSFS_SECTOR_BYTES

    def sector_bytes(self) -> int:
        return int(self.text("queue/logical_block_size") or self.text("../queue/logical_block_size"))

    def signature(self) -> str:
        """What it holds, in wipefs's words. Empty if nothing is recognised."""
        found = ask("wipefs", "--no-act", "--noheadings", "--output", "TYPE", self.path).stdout.split()
        return " and ".join(dict.fromkeys(found))

    def is_held(self) -> bool:
        """The kernel knows of every mount, swap and device on it, in any namespace."""
        try:
            with opened(Path(self.path).resolve(), os.O_RDONLY | os.O_EXCL):
                return False
        except OSError:
            return True

    def has(self, size_bytes: int) -> Callable[[], bool]:
        return lambda: self.size_bytes() >= size_bytes

    def slaves(self) -> list["BlockDevice"]:
        return [BlockDevice(link.resolve()) for link in sorted(self.folder.glob("slaves/*"))]


ReadLayer = Callable[[BlockDevice], BlockLayer]


def read_at(path: str, offset_bytes: int, count_bytes: int) -> bytes:
    """From the disk itself: a disk and its partitions each have a cache, and swap goes through neither."""
    try:
        with opened(Path(path).resolve()) as fd:
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
            return os.pread(fd, count_bytes, offset_bytes)
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}") from error


def ask(tool: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Run a tool that only reads."""
    if os.geteuid() != 0:
        raise Refused("that needs root", cause="root-needed")
    command, env = [find_tool(tool), *arguments], {**os.environ, "LC_ALL": "C"}
    try:
        done = subprocess.run(
            command, input="", capture_output=True, errors="replace", env=env, timeout=_ANSWER_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise Refused(f"{tool} gave no answer in {_ANSWER_SECONDS} s") from error
    if done.returncode:
        raise Refused(str(ToolResult(tool, done.returncode, done.stderr or done.stdout)))
    return done


def json_in(answer: subprocess.CompletedProcess[str]) -> Any:
    """Some versions print their warnings before it."""
    try:
        return json.loads(answer.stdout[answer.stdout.index("{") :], strict=False)
    except ValueError as error:
        raise Refused(f"{answer.args[0]} printed no valid JSON: {error}") from error


def cause_of(error: Refused) -> str | None:
    return "tool-missing" if isinstance(error, ToolMissing) else error.cause


def unread(what: str, error: Refused, *, is_local: bool = False) -> Obstacle:
    return Obstacle(cause_of(error) or "layer-unreadable", f"cannot read {what}: {error}", is_local)
