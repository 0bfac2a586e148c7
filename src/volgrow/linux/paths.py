"""Where this host's state lives, and paths as drivers and the kernel's mount table spell them."""

import os
from pathlib import Path

from volgrow.core.errors import BadInput


def real_path(text: str) -> Path:
    try:
        path = Path(text).expanduser().resolve()
        str(path).encode()
    except UnicodeEncodeError as error:
        raise BadInput(f"cannot use {text}: its full path is not UTF-8, which drivers require") from error
    except (OSError, RuntimeError, ValueError) as error:
        raise BadInput(f"cannot use {text}: {error}") from error
    if any(map(os.path.islink, (path, *path.parents))):  # from Python 3.13, `resolve` stops at a loop in silence
        raise BadInput(f"cannot use {text}: Symlink loop from {path}")
    return path


def state_directory(explicit: str | None) -> Path:
    chosen = explicit or os.environ.get("VOLGROW_STATE_DIR")
    if chosen:
        return real_path(chosen)
    if os.geteuid() == 0:
        return real_path("/var/lib/volgrow")
    return real_path(f"{os.environ.get('XDG_STATE_HOME') or '~/.local/state'}/volgrow")
