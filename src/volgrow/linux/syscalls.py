"""System calls that the standard library lacks. Each raises OSError as its own functions do."""

import ctypes
import os

KEEP_SIZE, PUNCH_HOLE = 1, 2

_NO_FOLLOW = 8
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result != 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))


def fallocate(fd: int, mode: int, offset: int, length: int) -> None:
    """Not os.posix_fallocate: where the call is unsupported, that one writes into the file, which may be in use."""
    call = getattr(_libc, "fallocate64", None) or _libc.fallocate
    _check(call(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length)))


def mount(source: os.PathLike[str], target: os.PathLike[str], fs_type: str, flags: int, data: str = "") -> None:
    """Not mount(8), whose command line would show the options to every user."""
    _check(
        _libc.mount(os.fsencode(source), os.fsencode(target), fs_type.encode(), ctypes.c_ulong(flags), data.encode())
    )


def unmount(target: os.PathLike[str]) -> None:
    _check(_libc.umount2(os.fsencode(target), _NO_FOLLOW))
