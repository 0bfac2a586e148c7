"""A mount hides its folder's owner and mode, which were often set for the program that is to use it."""

import os
import shlex
import stat
from contextlib import suppress
from pathlib import Path

from volgrow.platforms.host.record import Ownership

_ORDINARY = Ownership(0, 0, 0o755)
_AS_DRIVERS_MAKE_IT = (_ORDINARY, Ownership(0, 0, 0o777))


def _ownership(path: Path) -> Ownership | None:
    with suppress(OSError):
        found = path.stat()
        if stat.S_ISDIR(found.st_mode):
            return Ownership(found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode))
    return None


def chosen_for(folder: Path) -> Ownership | None:
    """None if nobody has prepared the folder."""
    found = _ownership(folder)
    return None if found == _ORDINARY else found


def _in_words(ownership: Ownership) -> str:
    return f"owner {ownership.uid}:{ownership.gid} and mode {ownership.mode:o}"


def pass_on(wanted: Ownership, root: Path, *, is_ours: bool) -> str | None:
    """Give it to a volume that was created here and is still untouched. Otherwise return a warning."""
    found = _ownership(root)
    with suppress(OSError):
        if is_ours and found in _AS_DRIVERS_MAKE_IT and all(each.name == "lost+found" for each in root.iterdir()):
            os.chown(root, wanted.uid, wanted.gid)
            root.chmod(wanted.mode)
    found = _ownership(root)
    if found is None or found == wanted:
        return None
    path = shlex.quote(str(root))
    return (
        f"warning: the folder {root} had {_in_words(wanted)}, but the volume mounted on it has {_in_words(found)}; "
        f"to change that, run `chown {wanted.uid}:{wanted.gid} {path} && chmod {wanted.mode:o} {path}`"
    )
