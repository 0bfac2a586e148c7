"""Where this host's state lives."""

import os
from pathlib import Path


def state_directory(explicit: str | None) -> Path:
    chosen = explicit or os.environ.get("VOLGROW_STATE_DIR")
    if chosen:
        # Drivers and the kernel's mount table know only real, absolute paths.
        return Path(chosen).expanduser().resolve()
    if os.geteuid() == 0:
        return Path("/var/lib/volgrow").resolve()
    return (Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "volgrow").resolve()
