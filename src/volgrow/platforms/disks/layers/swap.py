"""Swap that lies in a partition's way. Once it is off, its header is all there is to move."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from volgrow.core.errors import Refused
from volgrow.core.sizes import KIB, format_size
from volgrow.platforms.disks.devices import RUN_FOLDER, BlockDevice, read_at
from volgrow.platforms.disks.stack import LayerStep, Obstacle

HEADER_BYTES = os.sysconf("SC_PAGE_SIZE")
_SPARE_MEMORY_SHARE = 20  # a twentieth of the memory stays available


@dataclass(frozen=True, slots=True, kw_only=True)
class SwapArea:
    number: int  # of its partition
    path: str
    is_active: bool = False
    priority: int = -1  # below 0 the kernel chooses
    reminder: Path | None = None  # it is to be on at the end
    is_owed: bool = False  # an interrupted run has left that reminder
    obstacle: Obstacle | None = None
    look_again: Callable[[], "SwapArea | None"] = field(default=lambda: None, compare=False)

    def _is_on(self) -> bool:
        return _use_of(self.path) is not None

    def _is_off(self) -> bool:
        if (now := self.look_again()) and now.obstacle:
            raise now.obstacle.refusal()
        return not self._is_on()

    def turning_off(self) -> list[LayerStep]:
        if self.obstacle:
            raise self.obstacle.refusal()
        step = LayerStep(summary=f"swap {self.path} off", command=("swapoff", self.path), is_done=self._is_off)
        return [step] if self.is_active else []

    def turning_on(self) -> list[LayerStep]:
        priority = ("--priority", str(self.priority)) if self.priority >= 0 else ()
        step = LayerStep(
            summary=f"swap {self.path} back on",
            command=("swapon", *priority, self.path),
            is_done=self._is_on,
            reminder=self.reminder,
        )
        return [step] if self.reminder else []

    def copying(self, what: str, source: tuple[str, int], target: tuple[str, int], count_bytes: int) -> LayerStep:
        """Each place is a device and an offset. The target may lie within the swap as it is now."""

        def is_done() -> bool:
            if self._is_on():
                raise Refused(f"something has turned the swap {self.path} on again", cause="step-failed")
            return read_at(*source, count_bytes) == read_at(*target, count_bytes)

        places = (f"if={source[0]}", f"skip={source[1]}", f"of={target[0]}", f"seek={target[1]}")
        how = (f"bs={count_bytes}", "count=1", "iflag=skip_bytes", "oflag=seek_bytes", "conv=notrunc,fsync")
        return LayerStep(
            summary=f"{what} of {self.path} to its new place", command=("dd", *places, *how), is_done=is_done
        )


def _use_of(path: str) -> tuple[int, int] | None:
    """How much is swapped out to it, and its priority. None if it is off."""
    with suppress(FileNotFoundError):  # a kernel without swap, or a partition that is being added again
        for name, kind, _, used, priority in map(str.split, Path("/proc/swaps").read_text().splitlines()[1:]):
            if kind == "partition" and Path(name).exists() and Path(name).stat().st_rdev == Path(path).stat().st_rdev:
                return int(used) * KIB, int(priority)
    return None


def _lack_of_memory(path: str, used_bytes: int) -> Obstacle | None:
    kib = {name: int(value) for name, value in re.findall(r"(\w+):\s*(\d+)", Path("/proc/meminfo").read_text())}
    room = max(kib["MemAvailable"] - kib["MemTotal"] // _SPARE_MEMORY_SHARE, 0) * KIB
    detail = f"{format_size(used_bytes)} is swapped out to {path}, and memory has room for {format_size(room)}"
    return Obstacle("swap-not-movable", detail) if used_bytes > room else None


def read_swap(device: BlockDevice, table_id: str) -> SwapArea | None:
    """By what the partition holds, whatever its type says. None if that is not swap, or something else is using it."""
    path, number = device.path, int(device.text("partition"))
    use = _use_of(path)
    signature = device.signature()
    if not use and (signature not in ("swap", "swsuspend") or device.is_held()):
        return None
    stem = f"swap-{table_id}-{number}-priority"
    reminder = next(RUN_FOLDER.glob(f"{stem}*"), None) or (RUN_FOLDER / f"{stem}{use[1]}" if use else None)
    image = Obstacle("swap-not-movable", f"{path} holds a hibernation image")
    return SwapArea(
        number=number,
        path=path,
        is_active=use is not None,
        priority=int(reminder.name.removeprefix(stem)) if reminder else -1,
        reminder=reminder,
        is_owed=reminder is not None and reminder.exists(),
        obstacle=image if signature == "swsuspend" else _lack_of_memory(path, use[0]) if use else None,
        look_again=lambda: read_swap(device, table_id),
    )
