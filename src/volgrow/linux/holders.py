"""What keeps a filesystem alive, in any mount namespace that has a process."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from volgrow.core.text import one_line
from volgrow.linux.mountinfo import mountinfo
from volgrow.linux.mounts import parse_mount

_PROCESSES = Path("/proc")
_SHOWN = 5


def _namespaces() -> Iterator[tuple[str, list[list[str]]]]:
    """Each table that may be read, ours first, with the words that tell a reader where it is."""
    seen: set[Path] = set()
    for process in (_PROCESSES / "self", *_PROCESSES.glob("[0-9]*")):
        with suppress(OSError):  # it has ended, or is not ours to look at
            namespace = (process / "ns/mnt").readlink()
            if namespace not in seen:
                name = (process / "comm").read_text(errors="replace").strip()
                where = f" in the mount namespace of process {process.name} ({name})" if seen else ""
                table = mountinfo(process.name)
                seen.add(namespace)
                yield where, table


def mounts_anywhere(matches: Callable[[list[str]], bool]) -> str:
    """In words, the mounts whose fields match. Empty if there is none."""
    places = [f"{fields[4]}{where}" for where, table in _namespaces() for fields in table if matches(fields)]
    more = f" and {len(places) - _SHOWN} more" if len(places) > _SHOWN else ""
    return one_line(f"mounted at {', '.join(places[:_SHOWN])}{more}") if places else ""


def loop_holders(names: list[str]) -> str:
    """In words, what holds these loop devices."""
    devices = " and ".join(f"/dev/{name}" for name in names) or "a loop device"
    held = mounts_anywhere(lambda fields: parse_mount(fields).loop_name in names)
    return f"it is on {devices}, {held or 'which a process holds open or which was attached by hand'}"
