"""The command that was probably meant, for what people type first."""

import re
import shlex
from collections.abc import Sequence

from volgrow.operations.targets import is_kind

_OTHER_WORDS = {
    **dict.fromkeys(("grow", "expand", "extend", "enlarge"), "resize"),
    **dict.fromkeys(("shrink", "reduce"), "migrate"),
    **dict.fromkeys(("get", "list", "ls"), "status"),
    **dict.fromkeys(("describe", "why"), "explain"),
}
_SIZE = re.compile(r"[-+]?[\d.]+(%|[kmgtpe]i?b?)", re.IGNORECASE)


def _with_slash(words: Sequence[str]) -> list[str]:
    """kubectl also takes a kind and a name as two words."""
    for place, (before, kind, name) in enumerate(zip(words, words[1:], words[2:], strict=False), 1):
        is_value = before.startswith("-") and "=" not in before and before != "-A"
        if is_kind(kind) and not is_value and not name.startswith("-") and not _SIZE.fullmatch(name):
            return [*words[:place], f"{kind}/{name}", *words[place + 2 :]]
    return list(words)


def hint(typed: Sequence[str]) -> str | None:
    """For a command line that was refused."""
    words = [part for word in typed for part in (word.split("=", 1) if word.startswith("--size=") else [word])]
    if not words:
        return None
    meant = _with_slash([_OTHER_WORDS.get(words[0], words[0]), *words[1:]])
    size = next(filter(_SIZE.fullmatch, meant), None)
    if size and meant[0] in ("resize", "migrate"):
        if size.startswith("-"):
            rest = shlex.join(word for word in meant[1:] if word not in (size, "--size"))
            return f"Nothing shrinks in place. To copy to a smaller volume:\n  volgrow migrate {rest} --size NEW_SIZE"
        meant = [word for word in meant if word != "--size"]
        if meant[0] == "migrate":
            meant.insert(meant.index(size), "--size")
    return None if meant == words else f"Did you mean:\n  volgrow {shlex.join(meant)}"
