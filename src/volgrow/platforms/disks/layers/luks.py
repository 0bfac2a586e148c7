"""An open LUKS device. Growing it writes nothing to the disk."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from volgrow.core.errors import Refused
from volgrow.core.sizes import MIB, format_size
from volgrow.platforms.disks.devices import SYSFS_SECTOR_BYTES, BlockDevice, ReadLayer, ask, unread
from volgrow.platforms.disks.keys import stored_key
from volgrow.platforms.disks.stack import BlockLayer, LayerPlan, LayerStep, Obstacle, round_down

_USUAL_HEADER_BYTES = {"LUKS1": 2 * MIB, "LUKS2": 16 * MIB}


@dataclass(frozen=True, slots=True, kw_only=True)
class Luks(BlockLayer):
    device: BlockDevice
    holder_path: str  # an LV's name is no path
    header_bytes: int
    sector_bytes: int = SYSFS_SECTOR_BYTES
    needs_key: bool = False
    stored_key: Callable[[], bytes] | None = field(default=None, compare=False)

    def size_on(self, below_bytes: Sequence[int]) -> int:
        return round_down(below_bytes[0] - self.header_bytes, self.sector_bytes)

    def _plan(self, size_bytes: int) -> LayerPlan:
        [holder] = self.below
        if size_bytes <= self.size_bytes:
            return LayerPlan(self.size_bytes, holder.plan(0).steps)
        lower = holder.plan(size_bytes + self.header_bytes)
        size = lower.size_bytes - self.header_bytes
        if size % self.sector_bytes:
            detail = (
                f"{holder.name} is no multiple of the {self.sector_bytes}-byte sectors of {self.name}, which cannot "
                "grow, or be opened again, until that device is enlarged to a whole number of MiB"
            )
            raise Obstacle("layer-unsupported", detail).refusal()
        step = LayerStep(
            summary=f"{self} to {format_size(size)}",
            command=("cryptsetup", "resize", *(["--key-file", "-"] if self.needs_key else []), Path(self.name).name),
            is_done=self.device.has(size),
            key_of=self.holder_path if self.needs_key else None,
            stored_key=self.stored_key,
        )
        return LayerPlan(size, (*lower.steps, step))


def read_luks(device: BlockDevice, read: ReadLayer) -> Luks:
    version, size_bytes = device.text("dm/uuid").split("-")[1], device.size_bytes()
    lower = device.slaves()[0]
    holder = read(lower)
    seen = Luks(
        kind=version,
        name=device.path,
        size_bytes=size_bytes,
        below=(holder,),
        shares=(size_bytes,),
        device=device,
        holder_path=lower.path,
        header_bytes=min(holder.size_bytes - size_bytes, _USUAL_HEADER_BYTES[version]),
    )
    if any(layer.is_suspended for layer in holder.walk()):
        return seen
    try:
        status = dict(re.findall(r"(?m)^ +([a-z ]+): +(\S+)", ask("cryptsetup", "status", device.path).stdout))
    except Refused as error:
        return replace(seen, fault=unread(f"the LUKS header of {holder.name}", error, is_local=True))
    header_bytes = int(status["offset"]) * SYSFS_SECTOR_BYTES
    detached = Obstacle("layer-unsupported", f"{device.path} has a detached LUKS header", is_local=True)
    return replace(
        seen,
        header_bytes=header_bytes,
        shares=(header_bytes + size_bytes,),
        sector_bytes=int(status.get("sector size", SYSFS_SECTOR_BYTES)),
        needs_key=status.get("key location") == "keyring",
        stored_key=stored_key(device.text("dm/name"), device.text("dm/uuid").split("-")[2]),
        fault=None if header_bytes else detached,
    )
