"""A mount as the commands see it, with the drawing of its stack."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from volgrow.core.sizes import format_size
from volgrow.core.view import VolumeView
from volgrow.platforms.disks.layers.blank import BlankDisk
from volgrow.platforms.disks.layers.filesystem import MountedFilesystem
from volgrow.platforms.disks.mounts import DiskMount
from volgrow.platforms.disks.stack import BlockLayer

if TYPE_CHECKING:  # which loads the host's store
    from volgrow.platforms.disks.owners import MountOwner


@dataclass(frozen=True, slots=True, kw_only=True)
class DiskView(VolumeView):
    kind: ClassVar[str] = "disk"

    mount: DiskMount
    stack: MountedFilesystem
    owner: "MountOwner | None" = None
    blank_disks: tuple[BlankDisk, ...] = ()  # that could join its volume group
    unmounted: str | None = None  # the mount point that the path was meant for, with nothing mounted on it

    @property
    def target(self) -> str:
        return self.name

    @property
    def own_fields(self) -> dict[str, Any]:
        layers = [
            {
                "kind": layer.kind,
                "name": layer.name,
                "size_bytes": layer.size_bytes or None,
                "unclaimed_bytes": None if layer.fault and not layer.unclaimed_bytes else layer.unclaimed_bytes,
                "below": [lower.name for lower in layer.below],
            }
            for layer in self.stack.walk()
        ]
        return {"layers": tuple(layers)}

    @property
    def drawing(self) -> tuple[str, ...]:
        """From the disks up, each layer indented further than those that it rests on."""
        layers = list(self.stack.walk())
        labels = ["  " * _height(layer) + str(layer) for layer in layers]
        width = max(map(len, labels))
        lines = []
        for label, layer in zip(labels, layers, strict=True):
            size = format_size(layer.size_bytes) if layer.size_bytes else "-"
            notes = [layer.detail]
            if layer is self.stack and self.usage:
                notes.append(
                    f"{format_size(self.usage.used_bytes)} used, {format_size(self.usage.available_bytes)} free"
                )
            mark = f"<- {format_size(layer.unclaimed_bytes)} unclaimed" if layer.unclaimed_bytes else ""
            lines.append(
                f"{label:<{width}}  {size:>10}  {', '.join(filter(None, notes))}".rstrip() + f"  {mark}".rstrip()
            )
        return tuple(lines)


def _height(layer: BlockLayer) -> int:
    return max((_height(lower) + 1 for lower in layer.below), default=0)
