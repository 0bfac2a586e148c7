"""Grow CSI volumes safely on Kubernetes, Nomad and one Linux host.

The names in `__all__` are the whole public interface. Every module inside the package is private.
"""

from typing import TYPE_CHECKING, Any

from volgrow.core.version import __version__ as __version__

__all__ = [
    "BadInput",
    "CannotLook",
    "Drift",
    "Finding",
    "Move",
    "NotFound",
    "Refused",
    "Unfinished",
    "VolgrowError",
    "VolumeFile",
    "VolumeSpec",
    "VolumeStatus",
    "Waste",
    "abort",
    "delete",
    "drift",
    "explain",
    "migrate",
    "parse_size",
    "read_volume_file",
    "rebind",
    "resize",
    "status",
    "waste",
]

if TYPE_CHECKING:
    from volgrow.library import (
        BadInput,
        CannotLook,
        Drift,
        Finding,
        Move,
        NotFound,
        Refused,
        Unfinished,
        VolgrowError,
        VolumeFile,
        VolumeSpec,
        VolumeStatus,
        Waste,
        abort,
        delete,
        drift,
        explain,
        migrate,
        parse_size,
        read_volume_file,
        rebind,
        resize,
        status,
        waste,
    )
else:

    def __getattr__(name: str) -> Any:
        # Loaded on first use, because every command and the sidecar import this package too.
        if name not in __all__:
            raise AttributeError(f"module 'volgrow' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module("volgrow.library"), name)
