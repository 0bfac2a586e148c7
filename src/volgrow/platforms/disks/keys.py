"""The keys of LUKS devices. They pass only through memory and cryptsetup's input."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from volgrow.core.errors import Refused
from volgrow.core.sizes import MIB, format_size
from volgrow.linux.mountinfo import table_rows
from volgrow.linux.tools import ToolResult, run_tool
from volgrow.platforms.disks.stack import LayerStep

_LARGEST_KEY_BYTES = 8 * MIB  # cryptsetup's own limit
_KEY_FOLDERS = ("/etc/cryptsetup-keys.d", "/run/cryptsetup-keys.d")  # where systemd looks if crypttab names no file


def _needed(detail: str) -> Refused:
    return Refused(detail, cause="luks-key-needed")


def _read_key_file(path: str, offset_bytes: int = 0, size_bytes: int = 0) -> bytes:
    """Every byte is part of the key, a final newline too."""
    try:
        with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
            if offset_bytes:
                file.seek(offset_bytes)
            key = file.read(min(size_bytes or _LARGEST_KEY_BYTES + 1, _LARGEST_KEY_BYTES + 1))
    except OSError as error:
        # Without its name, which may be the passphrase itself, given by mistake.
        raise _needed(f"cannot read the key file: {error.strerror}") from error
    if len(key) > _LARGEST_KEY_BYTES:
        raise _needed(f"the key file is larger than {format_size(_LARGEST_KEY_BYTES)}")
    return key


def stored_key(name: str, uuid: str) -> Callable[[], bytes] | None:
    """What reads the key file that /etc/crypttab gives for that device, which it may know by another name."""
    for row in table_rows("/etc/crypttab"):
        own_name, source, path, options = [*row, "", "", ""][:4]
        if own_name != name and not source.replace("-", "").strip('"').lower().endswith(uuid):
            continue
        settings = {key: value for key, _, value in (each.partition("=") for each in options.split(","))}
        extent = [settings.get(key, "0") for key in ("keyfile-offset", "keyfile-size")]
        paths = [path] if path.startswith("/") else [f"{folder}/{own_name}.key" for folder in _KEY_FOLDERS]
        # With a script the field is only its argument. A pipe or a socket might never answer.
        found = [each for each in paths if os.path.isfile(each) or _is_block_device(each)]  # noqa: PTH113
        if found and "keyscript" not in settings and all(each.isdecimal() and len(each) < 19 for each in extent):
            return partial(_read_key_file, found[0], *map(int, extent))
    return None


def _is_block_device(path: str) -> bool:
    return path.startswith("/dev/") and Path(path).is_block_device()


def _tried(key: bytes, device: str) -> ToolResult:
    return run_tool("cryptsetup", "open", "--test-passphrase", "--key-file", "-", device, stdin=key)


def _key_for(step: LayerStep, device: str, given: bytes | None, ask_secret: Callable[[str], str | None]) -> bytes:
    with suppress(Refused):
        if step.stored_key and not _tried(stored := step.stored_key(), device).status:
            return stored
    if (key := given) is None:
        if (typed := ask_secret(f"Passphrase for {device}: ")) is None:
            wrong = ", and the key file in /etc/crypttab does not open it" if step.stored_key else ""
            raise _needed(f"the LUKS device on {device} can be resized only with its key{wrong}")
        key = typed.encode(errors="surrogateescape")
    if (result := _tried(key, device)).status:
        newline = "; its final newline counts as part of the key" if key.endswith(b"\n") else ""
        raise _needed(f"the {'passphrase' if given is None else 'key file'} does not open {device}{newline}: {result}")
    return key


def checked_keys(
    steps: Sequence[LayerStep], key_file: str | None, ask_secret: Callable[[str], str | None]
) -> dict[str, bytes]:
    """A key for each device that the steps need one for, tried before anything is written."""
    needy = {step.key_of: step for step in steps if step.key_of}
    given = _read_key_file(key_file) if needy and key_file is not None else None
    return {device: _key_for(step, device, given, ask_secret) for device, step in needy.items()}
