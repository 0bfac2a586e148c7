"""The size that a `+SIZE` came to, kept until it is reported, so that a repeat does not add it twice."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from volgrow.core.sizes import SizeRequest
from volgrow.linux.files import sync
from volgrow.linux.paths import state_directory
from volgrow.platforms.disks.devices import RUN_FOLDER


class TargetMemo:
    def __init__(self, point: Path, state_dir: str | None) -> None:
        name = f"target-of-{hashlib.sha256(os.fsencode(point)).hexdigest()[:32]}"
        # The first outlives a power cut. The second has room when the root filesystem has none.
        self._paths = (state_directory(state_dir) / name, RUN_FOLDER / name)

    def write(self, size: SizeRequest, present_bytes: int, target_bytes: int) -> None:
        self.remove()
        for path in self._paths:
            with suppress(OSError):
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # A short link appears whole or not at all, and takes no block.
                path.symlink_to(json.dumps([_digest(size), present_bytes, target_bytes]))
                sync(path.parent)

    def remove(self) -> None:
        for path in self._paths:
            with suppress(OSError):
                path.unlink()
                sync(path.parent)

    def target_bytes(self, size: SizeRequest, present_bytes: int) -> int | None:
        """If that request was interrupted after the filesystem had begun to grow."""
        for path in self._paths:
            with suppress(OSError, ValueError, TypeError):
                request, before, target = json.loads(str(path.readlink()))
                if request == _digest(size) and before < present_bytes <= target:
                    return int(target)
        return None


def _digest(size: SizeRequest) -> str:
    return hashlib.sha256(repr(size).encode()).hexdigest()[:8]
