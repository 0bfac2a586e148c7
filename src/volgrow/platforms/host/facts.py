"""What only this host knows about a volume."""

from dataclasses import dataclass

from volgrow.core.view import VolumeView


@dataclass(frozen=True, slots=True, kw_only=True)
class HostView(VolumeView):
    """An id is enough to find it, whatever namespace its file gives."""

    kind = "host"

    uid: str = ""
    last_path: str | None = None  # where it is or was last mounted
    turned_read_only: bool = False  # the kernel shows a mount that was made writable as read-only
    record_damage: str | None = None  # with it, nothing else is known
    image_damage: str | None = None

    @property
    def target(self) -> str:
        return self.name

    @property
    def target_namespace(self) -> None:
        return None
