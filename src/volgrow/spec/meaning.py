"""From a file's tree to the volume that Nomad would make of it.

Nomad's rules for repeated keys follow no pattern, and it drops what it does not know. We keep each
of those meanings, so that a file is the same volume in both tools, and warn about it.
"""

import re

from volgrow.core.errors import BadInput
from volgrow.core.sizes import format_exact
from volgrow.core.text import quoted
from volgrow.spec.blocks import read_capability, read_mount_options, read_topology_request
from volgrow.spec.constraints import read_constraint
from volgrow.spec.placeholders import placeholders
from volgrow.spec.tree import Block, Document, Kind, Scalar, TreeEntry
from volgrow.spec.values import blocks_of, closest, is_null, read_map, read_size, read_text, winner
from volgrow.spec.volume import ACCESS_MODES, HOST_ACCESS_MODES, HostVolumeFields, TopologyRequest, VolumeSpec

_SHARED_KEYS = (
    "type",
    "id",
    "name",
    "namespace",
    "plugin_id",
    "capacity_min",
    "capacity_max",
    "capability",
    "parameters",
)
_OWN_KEYS = {
    "csi": ("external_id", "snapshot_id", "clone_id", "secrets", "context", "mount_options", "topology_request"),
    "host": ("node_id", "node_pool", "host_path", "capacity", "constraint"),
}
_TEXTS = (
    "id",
    "name",
    "namespace",
    "plugin_id",
    "external_id",
    "snapshot_id",
    "clone_id",
    "node_id",
    "node_pool",
    "host_path",
)
_MAPS = ("secrets", "parameters", "context")
_UNLABELLED = (
    "capacity_min",
    "capacity_max",
    "capacity",
    "capability",
    "constraint",
    "mount_options",
    "topology_request",
)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Where a text or map is spelt in several cases, Nomad looks first for the name of its Go field.
_GO_NAMES = {"id": "ID", "name": "Name", "namespace": "Namespace"}
_MISPLACED = {
    **dict.fromkeys(("access_mode", "attachment_mode"), "it belongs in a capability block"),
    **dict.fromkeys(("fs_type", "mount_flags"), "it belongs in a mount_options block"),
    **dict.fromkeys(("capacity", "size", "requestedcapacitymin"), "did you mean capacity_min?"),
    "requestedcapacitymax": "did you mean capacity_max?",
    "requestedcapabilities": "did you mean capability?",
    "variable": "volume files have no variables",
    "volume": "a volume file has its keys at the top level, with no block around them",
    "job": "this looks like a job file",
}


def read_volume(document: Document, root: Block) -> tuple[VolumeSpec, HostVolumeFields | None, bool]:
    """The volume, its fields as a host volume, and whether the file has a secrets block."""
    top = _TopLevel(document, root)
    top.check_type()
    modes = HOST_ACCESS_MODES if top.is_host else ACCESS_MODES
    options = top.one("mount_options", 0)
    volume = VolumeSpec(
        id=top.text("id"),
        name=top.text("name"),
        namespace=top.text("namespace"),
        plugin_id=top.text("plugin_id"),
        external_id=top.text("external_id"),
        snapshot_id=top.text("snapshot_id"),
        clone_id=top.text("clone_id"),
        capacity_min_bytes=top.size("capacity_min"),
        capacity_max_bytes=top.size("capacity_max"),
        capabilities=tuple(read_capability(document, entry, modes) for entry in top.every("capability")),
        mount_options=read_mount_options(document, options) if options else None,
        secrets=read_map(document, top.every("secrets"), secret=True),
        parameters=read_map(document, top.every("parameters")),
        context=read_map(document, top.every("context")),
        topology_request=top.topology_request(),
    )
    if not top.is_host:
        top.check_csi(volume)
        return volume, None, any(blocks_of(document, entry) for entry in top.every("secrets"))
    host = HostVolumeFields(
        node_id=top.text("node_id"),
        node_pool=top.text("node_pool"),
        constraints=tuple(read_constraint(document, entry) for entry in top.every("constraint")),
        host_path=top.text("host_path"),
        capacity_bytes=top.size("capacity"),
    )
    top.check_host(volume, host)
    return volume, host, False


class _TopLevel:
    """The keys of a file, which ignore case."""

    def __init__(self, document: Document, root: Block) -> None:
        self._document = document
        self._offset = root.entries[0].offset if root.entries else root.offset
        self._entries: dict[str, list[TreeEntry]] = {}
        self._labelled: set[str] = set()
        types = [entry.value for entry in root.entries if entry.key.lower() == "type" and not is_null(entry.value)]
        self.is_host = bool(types) and isinstance(types[-1], Scalar) and types[-1].text.lower() == "host"
        self._keys = (*_SHARED_KEYS, *_OWN_KEYS["host" if self.is_host else "csi"])
        for entry in root.entries:
            key = entry.key.lower()
            if key not in self._keys:
                self._drop_unknown(entry)
            elif entry.labelled and key in _UNLABELLED:
                self._drop_labelled(entry)
            elif key in _TEXTS or not is_null(entry.value):
                self._entries.setdefault(key, []).append(entry)
        for key in (*_TEXTS, *_MAPS):
            self._keep_preferred_spelling(key)

    def _drop_unknown(self, entry: TreeEntry) -> None:
        key, value = entry.key.lower(), entry.value
        if key == "capacity" and isinstance(value, Scalar) and value.kind is Kind.STRING and not value.text.isdigit():
            raise self._document.error(entry.offset, "capacity cannot be set; did you mean capacity_min?")
        owners = (f'only a volume of type "{kind}" has it' for kind, keys in _OWN_KEYS.items() if key in keys)
        hint = _MISPLACED.get(key) or next(owners, None)
        if not hint and self._document.wants_warnings and (guess := closest(key, self._keys)):
            hint = f"did you mean {guess}?"
        self._document.warn(entry.offset, f"unknown key {quoted(entry.key)} is ignored; {hint or 'remove it'}")

    def _drop_labelled(self, entry: TreeEntry) -> None:
        self._labelled.add(entry.key.lower())
        is_json = self._document.text.lstrip().startswith("{")
        hint = "put each object inside it in a list: [{...}]" if is_json else f"write {entry.key} {{ with no label"
        self._document.warn(entry.offset, f"this {entry.key} is ignored; {hint}")

    def _keep_preferred_spelling(self, key: str) -> None:
        entries = self.every(key)
        if len({entry.key for entry in entries}) > 1:
            spelling = _GO_NAMES.get(key, key)
            if all(entry.key != spelling for entry in entries):
                spelling = entries[-1].key
            self._entries[key] = [entry for entry in entries if entry.key == spelling]
            for entry in entries:
                if entry.key != spelling:
                    self._document.warn(entry.offset, f"{entry.key!r} is ignored, since {spelling!r} is also given")

    def every(self, key: str) -> list[TreeEntry]:
        return self._entries.get(key, [])

    def one(self, key: str, index: int) -> TreeEntry | None:
        return winner(self._document, self._entries[key], index) if key in self._entries else None

    def text(self, key: str) -> str:
        entry = self.one(key, -1)
        text = read_text(self._document, entry) if entry else ""
        if entry and "\0" in text:
            raise self._document.error(entry.offset, f"{key} has a NUL character, so no command could name it")
        return text

    def size(self, key: str) -> int:
        entry = self.one(key, 0)
        return read_size(self._document, entry) if entry else 0

    def topology_request(self) -> TopologyRequest | None:
        if entry := self.one("topology_request", -1):
            return read_topology_request(self._document, entry)
        return TopologyRequest() if "topology_request" in self._labelled else None

    def _missing(self, problem: str) -> BadInput:
        """What is missing was often misspelt or misplaced, and then a warning says where."""
        return BadInput("\n".join([str(self._document.error(self._offset, problem)), *self._document.warnings]))

    def _error(self, key: str, problem: str) -> BadInput:
        return self._document.error(self._entries[key][0].offset, problem)

    def check_type(self) -> None:
        kind = self.text("type")
        if not kind:
            raise self._missing('the volume has no type; add type = "csi"')
        if kind.lower() not in _OWN_KEYS:
            raise self._error("type", f'unknown type {quoted(kind)}; write type = "csi" or type = "host"')

    def check_csi(self, volume: VolumeSpec) -> None:
        """What Nomad's server, or the driver, would refuse later."""
        if not volume.id:
            raise self._missing('the volume has no id; add one, as in id = "data"')
        if not volume.plugin_id:
            raise self._missing('the volume has no plugin_id; add one, as in plugin_id = "volgrow-loop"')
        if not volume.capabilities:
            raise self._missing(
                "the volume has no capability block; add one, as in "
                'capability { access_mode = "single-node-writer", attachment_mode = "file-system" }'
            )
        if volume.snapshot_id and volume.clone_id:
            raise self._error("clone_id", "a volume has one source; remove snapshot_id or clone_id")
        self._check_range(volume)
        for place in placeholders(volume):
            key = "secrets" if place.startswith("secret") else "mount_options"
            problem = f"{place} looks like a template's placeholder, which nothing will expand; fill it in first"
            self._document.warn(self._entries[key][0].offset, problem)

    def check_host(self, volume: VolumeSpec, host: HostVolumeFields) -> None:
        if not volume.name:
            raise self._missing('the volume has no name; add one, as in name = "data"')
        if volume.id and not _UUID.fullmatch(volume.id):
            raise self._error("id", "Nomad chooses a host volume's id; remove it, or give the whole UUID")
        if host.host_path and not host.node_id:
            raise self._error("host_path", "a folder is on one node; add its node_id")
        self._check_range(volume)
        if volume.capacity_min_bytes and not volume.capacity_max_bytes:
            problem = "Nomad wants capacity_max too, so the same size is sent for both; add one to set a limit"
            self._document.warn(self._entries["capacity_min"][0].offset, problem)

    def _check_range(self, volume: VolumeSpec) -> None:
        if volume.capacity_min_bytes > volume.capacity_max_bytes > 0:
            least, most = format_exact(volume.capacity_min_bytes), format_exact(volume.capacity_max_bytes)
            raise self._error("capacity_min", f"capacity_min ({least}) is above capacity_max ({most}); change one")
