"""Two kernel interfaces that the standard library leaves raw: byte locks and the mount table."""

import fcntl
import hashlib
import os
import re
import struct
from pathlib import Path

_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


def byte_for(name: str) -> int:
    """The offset, below 2^56, that stands for a name in a lock file."""
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:7])


def lock_byte(fd: int, command: int, kind: int, offset: int) -> int:
    """Apply an F_OFD_* command to one byte, and return the kind of lock that the kernel answers with.

    Such a lock belongs to the open file, so it lasts while any child process or loop device shares that file.
    """
    answer = fcntl.fcntl(fd, command, _FLOCK.pack(kind, os.SEEK_SET, offset, 1, 0))
    return int(_FLOCK.unpack(answer)[0])


def mountinfo() -> list[list[str]]:
    """The fields of each mount, in the order of proc_pid_mountinfo(5), with their escapes undone."""
    lines = os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).split("\n")
    return [[_unescape(field) for field in line.split(" ")] for line in lines if line]


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field) if "\\" in field else field
