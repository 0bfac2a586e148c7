"""Reading and checking the fields of requests."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from volgrow.core.failures import Code
from volgrow.core.sizes import format_exact
from volgrow.core.text import shorten
from volgrow.csi import csi_pb2 as pb
from volgrow.driver.filesystems import FILESYSTEMS, identify
from volgrow.driver.images import Image
from volgrow.linux.errors import CallFailed
from volgrow.linux.mounts import Options

_Mode = pb.VolumeCapability.AccessMode
_MULTI_NODE_MODES = (_Mode.MULTI_NODE_READER_ONLY, _Mode.MULTI_NODE_SINGLE_WRITER, _Mode.MULTI_NODE_MULTI_WRITER)
_ONE_NODE = "an image file lives on one node; use the access mode single-node-writer or -reader-only"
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


def read_use(capability: pb.VolumeCapability, unsupported: Code = Code.INVALID_ARGUMENT) -> Use:
    """CSI gives each call its own code for a capability that is well formed but not supported."""
    if capability.WhichOneof("access_type") is None or not capability.access_mode.mode:
        raise invalid("a volume capability needs an access mode, and block or mount")
    if capability.access_mode.mode not in _SUPPORTED_MODES:
        raise CallFailed(unsupported, _ONE_NODE)
    fs_type = capability.mount.fs_type.lower()
    if fs_type and fs_type not in FILESYSTEMS:
        message = f"the filesystem {shorten(fs_type, 40)!r} is not supported; use one of {', '.join(FILESYSTEMS)}"
        raise CallFailed(unsupported, message)
    if any("\0" in flag for flag in capability.mount.mount_flags):
        raise invalid("a mount flag contains a zero byte")
    return Use(
        is_raw=capability.HasField("block"),
        fs_type=fs_type or None,
        mount_flags=Options.parse(capability.mount.mount_flags),
        reader_only=capability.access_mode.mode == _Mode.SINGLE_NODE_READER_ONLY,
    )


def check_expansion(image: Image, capability: pb.VolumeCapability, limit_bytes: int) -> None:
    """The capability is optional here, and callers fill it in only partly."""
    if capability.access_mode.mode in _MULTI_NODE_MODES:
        raise invalid(_ONE_NODE)
    named, held = capability.mount.fs_type.lower(), identify(image.path)
    if named and held and named != held:
        raise invalid(f"volume {image.id} holds {held}, not {shorten(named, 40)}")
    if 0 < limit_bytes < image.size_bytes():
        sizes = f"{format_exact(image.size_bytes())}, more than the limit of {format_exact(limit_bytes)}"
        raise CallFailed(Code.OUT_OF_RANGE, f"volume {image.id} already has {sizes}, and volumes never shrink")


def named_filesystem(uses: Sequence[Use]) -> str | None:
    names = sorted({use.fs_type for use in uses if use.fs_type})
    if len(names) > 1:
        raise invalid(f"one volume cannot be both {' and '.join(names)}")
    return names[0] if names else None
