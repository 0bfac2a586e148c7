"""The keys of LUKS devices. They pass only through memory and cryptsetup's input."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from volgrow.core.errors import Refused
from volgrow.core.sizes import MIB, format_size
from volgrow.linux.tools import run_tool
from volgrow.platforms.disks.stack import LayerStep

_LARGEST_KEY_BYTES = 8 * MIB  # cryptsetup's own limit


def _needed(detail: str) -> Refused:
    return Refused(detail, cause="luks-key-needed")


def _read_key_file(path: str) -> bytes:
    """Every byte is part of the key, a final newline too."""
    try:
        with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
            key = file.read(_LARGEST_KEY_BYTES + 1)
    except OSError as error:
        # Without its name, which may be the passphrase itself, given by mistake.
        raise _needed(f"cannot read the key file: {error.strerror}") from error
    if len(key) > _LARGEST_KEY_BYTES:
        raise _needed(f"the key file is larger than {format_size(_LARGEST_KEY_BYTES)}")
    return key


def checked_keys(
    steps: Sequence[LayerStep], key_file: str | None, ask_secret: Callable[[str], str | None]
) -> dict[str, bytes]:
    """A key for each device that the steps need one for, tried before anything is written."""
    devices = [step.key_of for step in steps if step.key_of]
    from_file = _read_key_file(key_file) if devices and key_file is not None else None
    keys = {}
    for device in devices:
        if (key := from_file) is None:
            if (typed := ask_secret(f"Passphrase for {device}: ")) is None:
                raise _needed(f"the LUKS device on {device} can be resized only with its key")
            key = typed.encode(errors="surrogateescape")
        result = run_tool("cryptsetup", "open", "--test-passphrase", "--key-file", "-", device, stdin=key)
        if result.status:
            newline = "; its final newline counts as part of the key" if key.endswith(b"\n") else ""
            raise _needed(f"the {'key file' if key_file else 'passphrase'} does not open {device}{newline}: {result}")
        keys[device] = key
    return keys
