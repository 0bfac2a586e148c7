"""The blocks of a volume file that have keys of their own: capability, mount_options and topology_request."""

from collections.abc import Iterator, Mapping, Sequence

from volgrow.core.text import MASK
from volgrow.spec.tree import Document, Entry, Items
from volgrow.spec.values import (
    advice,
    block_of,
    by_key,
    is_null,
    quoted,
    read_text,
    read_verbatim,
    winner,
    wrong_kind,
)
from volgrow.spec.volume import ACCESS_MODES, ATTACHMENT_MODES, Capability, MountOptions, TopologyRequest

_MODES = {"access_mode": ACCESS_MODES, "attachment_mode": ATTACHMENT_MODES}


def _members(document: Document, entry: Entry, keys: Sequence[str]) -> dict[str, list[Entry]]:
    """Inside these blocks Nomad refuses an unknown key, and case matters."""
    members = block_of(document, entry).entries
    for member in members:
        if member.key not in keys:
            problem = f"{entry.key} has no key {quoted(member.key)}; {advice(member.key, keys)}"
            raise document.error(member.offset, problem)
    return by_key(member for member in members if not is_null(member.value))


def read_capability(document: Document, entry: Entry) -> Capability:
    members = _members(document, entry, tuple(_MODES))
    modes = []
    for key, choices in _MODES.items():
        if key not in members:
            raise document.error(entry.offset, f"this capability needs {key}: one of {', '.join(choices)}")
        member = winner(document, members[key], -1)
        mode = read_text(document, member)
        if mode not in choices:
            raise document.error(member.value.offset, f"unknown {key} {quoted(mode)}; {advice(mode, choices)}")
        modes.append(mode)
    return Capability(*modes)


def read_mount_options(document: Document, entry: Entry) -> MountOptions:
    members = _members(document, entry, ("fs_type", "mount_flags"))
    fs_type = ""
    if "fs_type" in members:
        fs_type = read_verbatim(document, "fs_type", winner(document, members["fs_type"], -1).value)
    flags = []
    for index, member in enumerate(members.get("mount_flags", ())):
        if not isinstance(member.value, Items):
            raise wrong_kind(document, "mount_flags", member.value, 'a list, as in ["noatime"]')
        if index:
            document.warn(member.offset, "'mount_flags' is repeated, and the lists are joined; write one list")
        flags += [read_verbatim(document, "a mount flag", value) for value in member.value.values]
    if MASK in flags:
        raise document.error(entry.offset, f"{MASK} is what Nomad shows instead of mount flags; write the real ones")
    return MountOptions(fs_type, tuple(flags))


def read_topology_request(document: Document, entry: Entry) -> TopologyRequest:
    members = _members(document, entry, ("required", "preferred"))
    return TopologyRequest(
        required=_topologies(document, members.get("required", [])),
        preferred=_topologies(document, members.get("preferred", [])),
    )


def _topologies(document: Document, entries: Sequence[Entry]) -> tuple[Mapping[str, str], ...]:
    """The first block that names any segment counts."""
    readings = [tuple(_segments(document, entry)) for entry in entries]
    for index, reading in enumerate(readings):
        if reading:
            winner(document, entries, index)
            return reading
    return ()


def _segments(document: Document, entry: Entry) -> Iterator[dict[str, str]]:
    for topology in _nested(document, entry, "topology"):
        for segments in _nested(document, topology, "segments"):
            if members := by_key(block_of(document, segments).entries):
                yield {
                    key: read_verbatim(document, quoted(key), winner(document, group, -1).value)
                    for key, group in members.items()
                }


def _nested(document: Document, entry: Entry, key: str) -> Iterator[Entry]:
    for member in block_of(document, entry).entries:
        if member.key == key:
            yield member
        else:
            document.warn(member.offset, f"unknown key {quoted(member.key)} is ignored; did you mean {key}?")
