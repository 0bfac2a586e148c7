"""A volume's id on the command line."""

from volgrow.core.targets import BARE_KINDS


def host_target(volume_id: str) -> str:
    """An id as a command must spell it. Bare, some would name another platform's volume, or an option."""
    is_ambiguous = volume_id in BARE_KINDS or "/" in volume_id or volume_id.startswith("-")
    return f"host/{volume_id}" if is_ambiguous else volume_id
