"""Reading and checking the fields of requests."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from volgrow.core.failures import Code
from volgrow.core.text import shorten
from volgrow.csi import csi_pb2 as pb
from volgrow.driver.filesystems import FILESYSTEMS
from volgrow.linux.errors import CallFailed
from volgrow.linux.mounts import Options

_Mode = pb.VolumeCapability.AccessMode
_SUPPORTED_MODES = (_Mode.SINGLE_NODE_WRITER, _Mode.SINGLE_NODE_READER_ONLY, _Mode.SINGLE_NODE_MULTI_WRITER)
# Nomad sends an unquoted true as "1".
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def invalid(message: str) -> CallFailed:
    return CallFailed(Code.INVALID_ARGUMENT, message)


def require(request: Any, *names: str) -> None:
    present = {field.name for field, _ in request.ListFields()}
    for name in names:
        if name not in present:
            raise invalid(f"{name} is required")


def real_path(text: str) -> Path:
    """A path as the mount table spells it."""
    if not text.startswith("/") or "\0" in text:
        raise invalid(f"{shorten(text, 200)!r} is not an absolute path")
    return Path(os.path.realpath(text))


def capacity_range(message: pb.CapacityRange) -> tuple[int, int]:
    required, limit = message.required_bytes, message.limit_bytes
    if required < 0 or limit < 0:
        raise invalid("capacity_range is negative")
    if 0 < limit < required:
        raise CallFailed(Code.OUT_OF_RANGE, f"required_bytes {required} exceeds maximum allowed, limit_bytes {limit}")
    return required, limit


def is_thin(parameters: Mapping[str, str]) -> bool:
    text = parameters.get("thin", "false")
    if text.lower() not in _BOOLEANS:
        raise invalid(f"the parameter thin is {shorten(text, 40)!r}; use true or false")
    return _BOOLEANS[text.lower()]


@dataclass(frozen=True, slots=True)
class Use:
    """A volume capability that this driver supports."""

    is_raw: bool
    fs_type: str | None
    mount_flags: Options
    reader_only: bool


def read_use(capability: pb.VolumeCapability) -> Use:
    if capability.WhichOneof("access_type") is None:
        raise invalid("a volume capability needs block or mount")
    if capability.access_mode.mode not in _SUPPORTED_MODES:
        raise invalid("an image file lives on one node; use the access mode single-node-writer or -reader-only")
    fs_type = capability.mount.fs_type.lower()
    if fs_type and fs_type not in FILESYSTEMS:
        raise invalid(f"the filesystem {shorten(fs_type, 40)!r} is not supported; use one of {', '.join(FILESYSTEMS)}")
    if any("\0" in flag for flag in capability.mount.mount_flags):
        raise invalid("a mount flag contains a zero byte")
    return Use(
        is_raw=capability.HasField("block"),
        fs_type=fs_type or None,
        mount_flags=Options.parse(capability.mount.mount_flags),
        reader_only=capability.access_mode.mode == _Mode.SINGLE_NODE_READER_ONLY,
    )


def named_filesystem(uses: Sequence[Use]) -> str | None:
    names = sorted({use.fs_type for use in uses if use.fs_type})
    if len(names) > 1:
        raise invalid(f"one volume cannot be both {' and '.join(names)}")
    return names[0] if names else None
