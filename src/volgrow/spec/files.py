"""Reading volume files, in HCL or JSON."""

import sys
from collections.abc import Iterable
from pathlib import Path

from volgrow.core.errors import BadInput
from volgrow.core.sizes import MIB
from volgrow.core.text import decode_text, quoted
from volgrow.spec.hcl_syntax import parse_hcl
from volgrow.spec.json_syntax import parse_json
from volgrow.spec.meaning import read_volume
from volgrow.spec.tree import Document
from volgrow.spec.volume import VolumeFile

MAX_FILE_BYTES = MIB


def parse_volume(data: bytes, source: str) -> VolumeFile:
    """Read a volume file's bytes. `source` names it in warnings and errors."""
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{source}: larger than 1MiB, which is the limit for a volume file")
    document = Document(decode_text(data, source), source)
    first = document.text.lstrip()[:1]
    if not first:
        raise document.error(0, "the file is empty")
    if first == "[":
        raise document.error(document.text.index("["), "a file holds one volume, not a list; give each its own file")
    root = parse_json(document) if first == "{" else parse_hcl(document)
    volume, host, states_secrets = read_volume(document, root)
    return VolumeFile(source, volume, document.warnings, host, states_secrets)


def read_volume_file(path: str) -> VolumeFile:
    """Read the file at `path`, or standard input for "-"."""
    source = "<stdin>" if path == "-" else path
    try:
        if path == "-":
            data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1) if sys.stdin else b""
        else:
            with Path(path).open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
    except IsADirectoryError as error:
        raise BadInput(f"{source}: is a folder; name the files in it, as in {Path(path) / '*.hcl'}") from error
    except OSError as error:
        raise BadInput(f"{source}: cannot read it: {error.strerror}") from error
    return parse_volume(data, source)


def read_volume_files(paths: Iterable[str]) -> list[VolumeFile]:
    """Read them all, or raise one error that has a line for each bad file."""
    files: dict[tuple[object, ...], VolumeFile] = {}
    problems = []
    for path in paths:
        try:
            file = read_volume_file(path)
        except BadInput as error:
            problems.append(str(error))
            continue
        # Host volumes may share a name, each on a node of its own.
        first = files.setdefault((file.volume.namespace or "default", file.volume.id, file.label, file.host), file)
        if first is not file:
            problems.append(f"{file.source}: volume {quoted(file.label)} is also defined in {first.source}; keep one")
    if problems:
        raise BadInput("\n".join(problems))
    return list(files.values())
