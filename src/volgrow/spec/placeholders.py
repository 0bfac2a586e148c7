"""Secrets that a template tool was meant to fill in. Nomad expands nothing, and would store the placeholder."""

import re

from volgrow.core.text import quoted
from volgrow.spec.volume import VolumeSpec

_BARE_VARIABLE = re.compile(r"\$[A-Z_][A-Z0-9_]*")


def _is_placeholder(value: str) -> bool:
    has_braces = any("}" in value.partition(opening)[2] for opening in ("${", "{{"))
    return has_braces or bool(_BARE_VARIABLE.fullmatch(value))


def placeholders(spec: VolumeSpec) -> list[str]:
    """Where they are, without their values. An empty secret is what a variable leaves if it is unset."""
    places = [f"secret {quoted(key)}" for key, value in spec.secrets.items() if not value or _is_placeholder(value)]
    return [*places, "a mount flag"] if any(map(_is_placeholder, spec.mount_flags)) else places
