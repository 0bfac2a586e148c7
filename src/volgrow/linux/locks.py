"""Locks on single bytes of a file, which the standard library leaves raw."""

import fcntl
import hashlib
import os
import struct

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
