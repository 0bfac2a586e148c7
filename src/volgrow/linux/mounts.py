"""The mount table, and changes to it."""

import errno
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from volgrow.core.failures import Code
from volgrow.linux import syscalls
from volgrow.linux.errors import CallFailed
from volgrow.linux.mountinfo import mountinfo

_READ_ONLY, _REMOUNT, _BIND = 1, 32, 4096
# An option that sets a bit of mount(2)'s flags, the option that clears it, and the bit.
_SWITCHES = (
    ("ro", "rw", _READ_ONLY),
    ("nosuid", "suid", 2),
    ("nodev", "dev", 4),
    ("noexec", "exec", 8),
    ("sync", "async", 16),
    ("dirsync", None, 128),
    ("nosymfollow", "symfollow", 256),
    ("noatime", "atime", 1024),
    ("nodiratime", "diratime", 2048),
    ("silent", "loud", 1 << 15),
    ("relatime", "norelatime", 1 << 21),
    ("iversion", "noiversion", 1 << 23),
    ("strictatime", "nostrictatime", 1 << 24),
    ("lazytime", "nolazytime", 1 << 25),
)
_SETS = {option: bit for option, _, bit in _SWITCHES}
_CLEARS = {option: bit for _, option, bit in _SWITCHES}
_FOR_FSTAB = re.compile(r"|defaults|auto|noauto|nofail|nouser|_netdev|[xX]-.*")
_OPTION = re.compile(r'(?:"[^"]*"|[^,])+')  # an SELinux context has commas inside its quotes
_LOOP_SOURCE = re.compile(r"/dev/(loop\d+)")
_LOOP_NODE = re.compile(r"/(loop\d+)(//deleted)?")


@dataclass(frozen=True, slots=True, repr=False)
class Options:
    flags: int = 0
    for_filesystem: tuple[str, ...] = ()

    @classmethod
    def parse(cls, texts: Iterable[str]) -> "Options":
        flags, rest = 0, []
        for option in (option.strip() for text in texts for option in _OPTION.findall(text)):
            if option in _SETS or option in _CLEARS:
                flags = (flags | _SETS.get(option, 0)) & ~_CLEARS.get(option, 0)
            elif not _FOR_FSTAB.fullmatch(option):
                rest.append(option)
        return cls(flags, tuple(rest))

    @property
    def read_only(self) -> bool:
        return bool(self.flags & _READ_ONLY)


@dataclass(frozen=True, slots=True)
class Mount:
    point: Path
    fs_type: str
    options: Options
    loop_name: str | None
    is_raw: bool  # the device's own file is bound here


def parse_mount(fields: list[str]) -> Mount:
    root, point, own_options = fields[3:6]
    fs_type, source, shared_options = fields[fields.index("-", 6) + 1 :][:3]
    # The source, not the device number, which btrfs makes up.
    loop = _LOOP_SOURCE.fullmatch(source)
    node = _LOOP_NODE.fullmatch(root) if fs_type in ("devtmpfs", "tmpfs") else None
    options = Options.parse([own_options, "ro" if shared_options.split(",")[0] == "ro" else ""])
    found = loop or node
    return Mount(Path(point), fs_type, options, found[1] if found else None, node is not None)


def mount_table() -> list[Mount]:
    return [parse_mount(fields) for fields in mountinfo()]


def mount_at(point: Path) -> Mount | None:
    """The topmost mount at exactly this path."""
    return next((mount for mount in reversed(mount_table()) if mount.point == point), None)


def mounts_of(loop_name: str) -> list[Mount]:
    return [mount for mount in mount_table() if mount.loop_name == loop_name]


def uncovered_mounts_of(loop_name: str) -> list[Mount]:
    """Those whose path leads to them, and not to another filesystem that was mounted on top."""
    topmost = {mount.point: mount for mount in mount_table()}
    return [mount for mount in topmost.values() if mount.loop_name == loop_name]


def mount_filesystem(device: Path, point: Path, fs_type: str, options: Options) -> None:
    try:
        syscalls.mount(device, point, fs_type, options.flags, ",".join(options.for_filesystem))
    except OSError as error:
        code, hint = {
            errno.ENODEV: (Code.INTERNAL, f"this kernel has no {fs_type} support"),
            errno.EBUSY: (Code.FAILED_PRECONDITION, "it is in use elsewhere, read-only or as a raw device"),
        }.get(error.errno or 0, (Code.INTERNAL, "check the mount flags, and see dmesg for the kernel's reason"))
        raise CallFailed(code, f"cannot mount {fs_type} at {point}: {error.strerror}; {hint}") from error


def bind(source: Path, point: Path) -> None:
    syscalls.mount(source, point, "", _BIND)


def restrict(mount: Mount, options: Options) -> None:
    """Add flags to a bind mount, which the kernel cannot do while making it."""
    if options.flags & ~mount.options.flags:
        syscalls.mount(mount.point, mount.point, "", _REMOUNT | _BIND | mount.options.flags | options.flags)


def unmount(point: Path) -> None:
    try:
        syscalls.unmount(point)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        message = f"cannot unmount {point}: it is in use; `fuser -vm` on that path shows by what"
        raise CallFailed(Code.FAILED_PRECONDITION, message) from error
