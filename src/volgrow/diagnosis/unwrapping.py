"""An error travels through SDKs, gRPC, loggers and events, and each wraps or escapes it. This gets at its words."""

import re
from collections.abc import Iterator

from volgrow.core.failures import Code

_ESCAPE = re.compile(r"\\++(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|([nrt]))?")
_ENTITIES = {"&quot;": '"', "&#34;": '"', "&#39;": "'", "&gt;": ">", "&lt;": "<"}
# Go's spelling, then those of the Rust, Python and JavaScript libraries.
_STATUS = re.compile(
    r"rpc error: ?code ?= ?(\w{2,20})(?: desc ?=)?|\bstatus: ([A-Z]\w{2,20}), message|StatusCode\.([A-Z_]{2,20})"
    r"|Error: \d\d? ([A-Z_]{2,20}):"
)
_CODES = {code.label.lower(): code for code in Code} | {"cancelled": Code.CANCELLED}
_SAYS_NOTHING = (Code.OK, Code.UNKNOWN, Code.INTERNAL)
_NOISE = str.maketrans("", "", " \"'`\u2018\u2019\u201c\u201d")

# A name that someone chose, such as "snapshot-quota", says nothing about the error.
_NAMED = re.compile(
    r"""(?i)\b(volume|pvc|pv|claims?|persistentvolumeclaims?|pod|disk|namespace|name|resizer|plugin|user|secrets?)"""
    r"""[:=]? ?(?:"[^" ]{1,253}"|'[^' ]{1,253}')"""
)
# Addresses, places in the source, and the kubelet's and Nomad's names for their steps.
_LOCATION = re.compile(
    r"\bhttps?://\S++|\b\w{1,60}\.go:\d++|\b(?:Mount|Map|Attach)Volume\.\w++|Expander\.NodeExpand failed to expand"
    r"|NodeExpandVolume\.\w++|unable to update volume(?=: (?:\d+ errors? occurred|unable to expand|volume))"
    # A response's headers, a timeout that is only a setting, and the function that looked for something.
    r"|\b[A-Z][A-Za-z]{0,20}(?:-[A-Za-z]{1,20}){1,5}:\[[^\]]{0,200}\]|\b[Tt]imeout=\d"
    r"|\b[A-Z][A-Za-z]{1,40}Volume(?=:? (?:failed to|unable to|could not|cannot) (?:find|locate) (?!it\b))"
)
_CHUNK = re.compile(r"[\w./'@-]++|[<>]")
_WORD = re.compile(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+|[<>]")
_TOOL = re.compile(
    r"resize2fs|e2fsck|dumpe2fs|xfs_\w+|btrfs|fsadm|fsck(?:\.\w+)?|blkid|blockdev|findmnt|lsblk|cryptsetup|multipathd?"
    r"|iscsiadm|udevadm|growpart|sfdisk|lvextend|lvresize|losetup|nsenter|ntfsresize"
)
_HYPHENATED = re.compile(r"(?i)(?:in|on|off|read|multi|super|non|not|hot|re|rate|over|time|file|out-of)-[a-z]+")
_STATUS_NUMBERS = frozenset(("127", "401", "403", "404", "408", "429", "502", "503", "504", "507"))
_BEFORE_A_SIZE = frozenset(("size", "to", "of", "from", "than", "current", "requested", "extended", "line", "volume"))
_CONTRACTIONS = {"cannot": "can not", "can't": "can not", "cant": "can not", "won't": "not", "couldn't": "could not"}
_FILLERS = frozenset(
    "a an the is are was were be been has have had does do did it its this that currently yet still presently "  # noqa: SIM905
    "you your will would please any given specified".split()
)


def unescaped(message: str) -> str:
    """One line, with JSON's and Go's escapes undone however many times they were applied."""

    def meaning(found: re.Match[str]) -> str:
        digits = found[1] or found[2]
        return chr(int(digits, 16)) if digits else " " if found[3] else ""

    text = _ESCAPE.sub(meaning, message)
    for entity, character in _ENTITIES.items():
        text = text.replace(entity, character)
    return " ".join(text.split())


def specific_code(text: str) -> Code | None:
    """The innermost gRPC code that says anything: a driver often wraps its backend's code in Internal."""
    codes = (_CODES.get("".join(filter(None, found)).lower().replace("_", "")) for found in _STATUS.findall(text))
    return next((code for code in reversed(list(codes)) if code is not None and code not in _SAYS_NOTHING), None)


def squeezed(text: str) -> str:
    """For comparing wordings. Without its spaces, a line that was wrapped in mid-word reads like a whole one."""
    return text.lower().translate(_NOISE)


def words_of(text: str) -> list[str]:
    """The words that carry meaning, in the singular. `VolumeInUse` gives three, and ids, sizes and codes give none."""
    words: list[str] = []
    for chunk in _CHUNK.findall(_NAMED.sub(r"\1", _LOCATION.sub(" ", _STATUS.sub(" ", text)))):
        if chunk.rstrip(".") in _STATUS_NUMBERS:
            words += [] if words and words[-1] in _BEFORE_A_SIZE else [chunk.rstrip(".")]
        else:
            words += (singular(word) for word in _words_in(chunk) if word not in _FILLERS)
    return words


def singular(word: str) -> str:
    return word[:-1] if len(word) > 3 and word.endswith("s") and not word.endswith(("ss", "us", "is")) else word


def _words_in(chunk: str) -> Iterator[str]:
    chunk = chunk.strip(".'-")
    lowered = chunk.lower()
    folder, _, name = lowered.rpartition("/")
    if _TOOL.fullmatch(name) or folder.endswith(("/bin", "/sbin")):
        yield "tool"
    elif lowered.startswith(("/dev/", "/sys/", "/host/dev/")):
        yield "devicepath"
    elif lowered.startswith("/") and ("kubelet" in lowered or "/csi/" in lowered):
        yield "mountpath"
    elif lowered == "fork/exec":
        yield "exec"
    elif lowered in ("i/o", "input/output"):
        yield "io"
    elif lowered in _CONTRACTIONS or lowered.endswith("n't"):
        yield from _CONTRACTIONS.get(lowered, "not").split()
    elif not _is_identifier(chunk):
        yield from (word.lower() for word in _WORD.findall(chunk.removesuffix("'s")))


def _is_identifier(chunk: str) -> bool:
    has_a_names_marks = "/" in chunk or "@" in chunk or any(map(str.isdigit, chunk))
    is_a_domain = chunk.count(".") > 1 and chunk.islower()
    return has_a_names_marks or is_a_domain or ("-" in chunk and not _HYPHENATED.fullmatch(chunk))
