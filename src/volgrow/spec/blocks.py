"""The blocks of a volume file that have keys of their own: capability, mount_options and topology_request."""

from collections.abc import Iterator, Mapping, Sequence

from volgrow.core.text import MASK, quoted
from volgrow.spec.tree import Block, Document, Items, Scalar, TreeEntry
from volgrow.spec.values import (
    advice,
    block_of,
    blocks_of,
    by_key,
    is_null,
    read_text,
    read_verbatim,
    winner,
    wrong_kind,
)
from volgrow.spec.volume import ATTACHMENT_MODES, Capability, MountOptions, TopologyRequest


def members_of(document: Document, entry: TreeEntry, keys: Sequence[str]) -> dict[str, list[TreeEntry]]:
    """Inside these blocks Nomad refuses an unknown key, and case matters."""
    members = block_of(document, entry).entries
    for member in members:
        if member.key not in keys:
            problem = f"{entry.key} has no key {quoted(member.key)}; {advice(member.key, keys)}"
            raise document.error(member.offset, problem)
    return by_key(member for member in members if not is_null(member.value))


def read_capability(document: Document, entry: TreeEntry, access_modes: Sequence[str]) -> Capability:
    allowed = {"access_mode": access_modes, "attachment_mode": ATTACHMENT_MODES}
    members = members_of(document, entry, tuple(allowed))
    modes = []
    for key, choices in allowed.items():
        if key not in members:
            raise document.error(entry.offset, f"this capability needs {key}: one of {', '.join(choices)}")
        member = winner(document, members[key], -1)
        mode = read_text(document, member)
        if mode not in choices:
            raise document.error(member.value.offset, f"unknown {key} {quoted(mode)}; {advice(mode, choices)}")
        modes.append(mode)
    return Capability(*modes)


def read_mount_options(document: Document, entry: TreeEntry) -> MountOptions:
    members = members_of(document, entry, ("fs_type", "mount_flags"))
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


def read_topology_request(document: Document, entry: TreeEntry) -> TopologyRequest:
    members = members_of(document, entry, ("required", "preferred"))
    return TopologyRequest(
        required=_topologies(document, members.get("required", [])),
        preferred=_topologies(document, members.get("preferred", [])),
    )


def _topologies(document: Document, entries: Sequence[TreeEntry]) -> tuple[Mapping[str, str], ...]:
    """The first block that names any segment counts."""
    readings = [(block, tuple(_segments(document, block))) for entry in entries for block in blocks_of(document, entry)]
    filled = [(block, reading) for block, reading in readings if reading]
    for block, _ in filled[1:]:
        document.warn(block.offset, f"{entries[0].key!r} is repeated, and an earlier one counts; merge them")
    return filled[0][1] if filled else ()


def _segments(document: Document, block: Block) -> Iterator[dict[str, str]]:
    for topology in _nested(document, block, "topology"):
        for segments in _nested(document, topology, "segments"):
            if segments.entries:
                yield {
                    key: read_verbatim(document, quoted(key), winner(document, group, -1).value)
                    for key, group in by_key(segments.entries).items()
                }


def _nested(document: Document, block: Block, key: str) -> Iterator[Block]:
    for member in block.entries:
        if member.key == key:
            yield from blocks_of(document, member)
        elif isinstance(member.value, Scalar):
            raise document.error(member.offset, f"expected a {key} block here")
        else:
            document.warn(member.offset, f"unknown key {quoted(member.key)} is ignored; did you mean {key}?")
