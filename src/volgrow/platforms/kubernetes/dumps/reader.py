"""PVCs' views from files: kubectl's YAML and JSON, and pasted text, for a cluster that we cannot reach."""

import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from volgrow.core.errors import BadInput, NotFound
from volgrow.core.sizes import MIB
from volgrow.core.targets import Scope, Target
from volgrow.core.view import VolumeView
from volgrow.platforms.kubernetes.dumps.dump import Dump

MAX_DUMP_BYTES = 256 * MIB


def views_in_scope(paths: Sequence[str], target: Target, scope: Scope) -> list[VolumeView]:
    """The PVCs in those files, or in that namespace of them, or the one that the target names."""
    if scope.selector is not None or scope.kubeconfig or scope.context:
        raise BadInput("-l, --kubeconfig and --context are for a live cluster, and -f reads none")
    namespace = None if scope.all_namespaces else scope.namespace
    views = [
        view
        for view in read_dumps(paths, target.name, namespace)
        if target.name in (None, view.name) and namespace in (None, view.namespace)
    ]
    if not views:
        raise NotFound(f"the input holds no {target}" + (f" in namespace {namespace}" if namespace else ""))
    return views


def read_dumps(paths: Sequence[str], name: str | None = None, namespace: str | None = None) -> list[VolumeView]:
    """`-` is standard input. The limit of size is for all of them together."""
    dump, room = Dump(), MAX_DUMP_BYTES
    try:
        for path in paths:
            source = "standard input" if path == "-" else path
            data = _read(path, source, room)
            room -= len(data)
            dump.add(data, source)
            del data
        return dump.views(name, namespace)
    except MemoryError:
        raise BadInput("there is not enough memory to read the input; dump one namespace at a time") from None


def _read(path: str, source: str, room: int) -> bytes:
    try:
        if path == "-":
            if sys.stdin is None:
                raise BadInput("standard input is closed")
            return _read_at_most(sys.stdin.buffer, source, room)
        with Path(path).open("rb") as file:
            return _read_at_most(file, source, room)
    except OSError as error:
        raise BadInput(f"cannot read {source}: {error.strerror}") from error


def _read_at_most(file: BinaryIO, source: str, room: int) -> bytes:
    """In pieces, since one read would reserve all the room at once."""
    if os.fstat(file.fileno()).st_size <= room:
        gathered = io.BytesIO()
        while gathered.tell() <= room and (piece := file.read(MIB)):
            gathered.write(piece)
        if gathered.tell() <= room:
            return gathered.getvalue()
    raise BadInput(f"{source} takes the input over {MAX_DUMP_BYTES // MIB}MiB; dump one namespace at a time")
