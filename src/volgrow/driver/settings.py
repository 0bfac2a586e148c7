"""The driver's settings, from flags and the environment."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from volgrow.core.errors import BadInput
from volgrow.core.sizes import MAX_BYTES, MIB, parse_size
from volgrow.driver.filesystems import FILESYSTEMS
from volgrow.driver.space import SpacePolicy
from volgrow.linux.paths import state_directory

_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9.-]{0,61}[A-Za-z0-9])?")
_DEFAULT_MIN_FREE_BYTES = 256 * MIB


class Expansion(StrEnum):
    ONLINE = "online"  # the controller grows the image, in use or not
    OFFLINE = "offline"  # the controller grows it only while it is not staged
    NODE = "node"  # the node grows the image as well as the filesystem


@dataclass(frozen=True, slots=True, kw_only=True)
class DriverSettings:
    images: Path
    name: str
    node_id: str
    expansion: Expansion
    default_fs: str
    space: SpacePolicy


def _given(flag: str, value: str | None) -> tuple[str, str | None]:
    """Where a setting came from, and its text."""
    if value is not None:
        return f"--{flag}", value
    variable = "VOLGROW_LOOP_" + flag.upper().replace("-", "_")
    return variable, os.environ.get(variable) or None


def _choice(flag: str, value: str | None, choices: Collection[str], default: str) -> str:
    source, text = _given(flag, value)
    if text is None:
        return default
    if text not in choices:
        raise BadInput(f"{source} is {text!r}; use one of {', '.join(choices)}")
    return text


def _size(flag: str, value: str | None, default: int) -> int:
    source, text = _given(flag, value)
    try:
        return default if text is None else parse_size(text)
    except BadInput as error:
        raise BadInput(f"{source}: {error}") from error


def read_settings(
    *,
    state_dir: str | None = None,
    name: str = "volgrow-loop",
    node_id: str | None = None,
    expansion: str | None = None,
    default_fs: str | None = None,
    max_volume_size: str | None = None,
    min_free: str | None = None,
) -> DriverSettings:
    if not _NAME.fullmatch(name):
        raise BadInput(
            f"--name is {name!r}; use up to 63 letters, digits, dots and dashes, a letter or digit outermost"
        )
    return DriverSettings(
        images=state_directory(state_dir) / "images",
        name=name,
        node_id=node_id or os.uname().nodename,
        expansion=Expansion(_choice("expansion", expansion, list(Expansion), Expansion.ONLINE)),
        default_fs=_choice("default-fs", default_fs, FILESYSTEMS, "ext4"),
        space=SpacePolicy(
            max_volume_bytes=_size("max-volume-size", max_volume_size, 0) or MAX_BYTES,
            min_free_bytes=_size("min-free", min_free, _DEFAULT_MIN_FREE_BYTES),
        ),
    )
