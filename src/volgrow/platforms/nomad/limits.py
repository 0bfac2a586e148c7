"""How far `resize` may take a volume of either type, and the capacity_max to store with the new size."""

from volgrow.core.errors import Refused
from volgrow.core.sizes import format_exact
from volgrow.diagnosis.rulebook import wording_of
from volgrow.platforms.nomad.facts import NomadView
from volgrow.platforms.nomad.wording import NomadWording
from volgrow.spec.volume import VolumeFile


def _states_one_size(file: VolumeFile) -> bool:
    """Many drivers want the two equal, and then the maximum is no limit. Nomad wants one for a host volume."""
    least, most = file.volume.capacity_min_bytes, file.volume.capacity_max_bytes
    return least > 0 and (most == least or (file.host is not None and not most))


def limit_for(view: NomadView, file: VolumeFile | None, size_bytes: int) -> tuple[int, tuple[str, ...]]:
    """The maximum, or 0 for none, and a note if it is a new one."""
    stored = view.limit_bytes or 0
    if file is None or not 0 < stored < size_bytes:
        return stored, ()
    rise = f"{view.target}: capacity_max rises from {format_exact(stored)} to"
    if _states_one_size(file) and view.requested_bytes == stored:
        is_current = file.volume.capacity_min_bytes == size_bytes
        reminder = "" if is_current else f"; write that size in {file.source} too"
        return size_bytes, (f"{rise} {format_exact(size_bytes)}, as it equals capacity_min{reminder}",)
    if (wanted := file.volume.capacity_max_bytes) >= size_bytes:
        return wanted, (f"{rise} {format_exact(wanted)}, as {file.source} says",)
    return stored, ()


def check_limit(view: NomadView, size_bytes: int, max_bytes: int) -> None:
    if size_bytes > max_bytes > 0:
        wording = wording_of(view)
        assert isinstance(wording, NomadWording)
        problem = f"{format_exact(size_bytes)} is above its capacity_max of {format_exact(max_bytes)}"
        message = f"{view.target}: {problem} (size-over-limit)\n{wording.past_limit(size_bytes)}"
        raise Refused(message, cause="size-over-limit")
