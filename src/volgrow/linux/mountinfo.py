"""The kernel's table of mounts."""

import codecs
import os
import re
from pathlib import Path


def mountinfo(process: str = "self") -> list[list[str]]:
    """The fields of each mount, in the order of proc_pid_mountinfo(5), with their escapes undone."""
    lines = os.fsdecode(Path("/proc", process, "mountinfo").read_bytes()).split("\n")
    return [[_unescape(field) for field in line.split(" ")] for line in lines if line]


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field) if "\\" in field else field


def table_rows(path: str) -> list[list[str]]:
    """The fields of fstab or crypttab, which have the same escapes. None if it cannot be read."""
    try:
        rows = [line.split() for line in Path(path).read_bytes().removeprefix(codecs.BOM_UTF8).splitlines()]
    except OSError:
        return []
    return [[_unescape(os.fsdecode(field)) for field in row] for row in rows if row and not row[0].startswith(b"#")]


def fstab_points() -> list[str]:
    return [row[1] for row in table_rows("/etc/fstab") if row[1:] and row[1].startswith("/") and "\0" not in row[1]]


def mount_points() -> frozenset[str]:
    """From the mount table, since comparing device numbers misses a bind mount."""
    return frozenset(fields[4] for fields in mountinfo())


def mount_points_under(path: str) -> list[str]:
    """At the path or inside it, in an order in which they can be unmounted."""
    return sorted((point for point in mount_points() if f"{point}/".startswith(f"{path}/")), reverse=True)
