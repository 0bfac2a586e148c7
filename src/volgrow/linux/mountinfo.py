"""The kernel's table of mounts."""

import os
import re
from pathlib import Path


def mountinfo(process: str = "self") -> list[list[str]]:
    """The fields of each mount, in the order of proc_pid_mountinfo(5), with their escapes undone."""
    lines = os.fsdecode(Path("/proc", process, "mountinfo").read_bytes()).split("\n")
    return [[_unescape(field) for field in line.split(" ")] for line in lines if line]


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field) if "\\" in field else field


def fstab_points() -> list[str]:
    """Where /etc/fstab mounts something. It has the escapes of the kernel's table."""
    try:
        rows = [line.split() for line in Path("/etc/fstab").read_bytes().splitlines()]
    except OSError:
        return []
    return [_unescape(os.fsdecode(row[1])) for row in rows if row[1:] and row[0][:1] != b"#" and row[1][:1] == b"/"]


def mount_points() -> frozenset[str]:
    """From the mount table, since comparing device numbers misses a bind mount."""
    return frozenset(fields[4] for fields in mountinfo())


def mount_points_under(path: str) -> list[str]:
    """At the path or inside it, in an order in which they can be unmounted."""
    return sorted((point for point in mount_points() if f"{point}/".startswith(f"{path}/")), reverse=True)
