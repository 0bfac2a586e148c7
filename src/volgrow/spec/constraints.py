"""The constraint blocks that choose a dynamic host volume's node."""

from volgrow.spec.blocks import members_of
from volgrow.spec.tree import Document, TreeEntry
from volgrow.spec.values import read_text, winner
from volgrow.spec.volume import Constraint

# Each is an operator and its value in one. If a block has several, the last of these counts.
_SHORTHANDS = ("version", "semver", "regexp", "set_contains")
_DISTINCT = ("distinct_hosts", "distinct_property")


def read_constraint(document: Document, entry: TreeEntry) -> Constraint:
    members = members_of(document, entry, ("attribute", "operator", "value", *_SHORTHANDS, *_DISTINCT))
    texts = {key: read_text(document, winner(document, group, -1)) for key, group in members.items()}
    operator, value = texts.get("operator") or "=", texts.get("value", "")
    for shorthand in _SHORTHANDS:
        if shorthand in texts:
            operator, value = shorthand, texts[shorthand]
    if operator in _DISTINCT or texts.keys() & _DISTINCT:
        raise document.error(entry.offset, "host volumes of one name are always on distinct hosts; remove this block")
    return Constraint(texts.get("attribute", ""), operator, value)
