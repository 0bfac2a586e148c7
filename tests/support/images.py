"""Container images made on the spot from this machine's programs."""

import hashlib
import io
import json
import platform
import re
import shlex
import tarfile
from pathlib import Path

from tests.support.manifests import IMAGE, RSYNC_IMAGE
from tests.support.programs import require_tool, run

IDLE = ["sh", "-c", "trap exit TERM; sleep 86400 & wait"]


def write_stock_images(folder):
    """Busybox, and busybox with rsync."""
    return [
        write_image(folder / "busybox.tar", IMAGE, [add_busybox]),
        write_image(folder / "rsync.tar", RSYNC_IMAGE, [add_busybox, add_rsync]),
    ]


def write_image(path, tag, fillers, **settings):
    """Write an image that containerd and buildah can read. Each filler adds the files of one layer to a TarFile."""
    layers = {f"{number}.tar": _layer(fill) for number, fill in enumerate(fillers)}
    index = [{"Config": "config.json", "RepoTags": [tag], "Layers": list(layers)}]
    members = layers | {"config.json": _config(layers.values(), settings), "manifest.json": json.dumps(index).encode()}
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def add_busybox(layer):
    busybox = require_tool("busybox")
    layer.add(busybox, "bin/busybox")
    for applet in sorted(set(run(busybox, "--list").stdout.split()) - {"busybox"}):
        link = tarfile.TarInfo(f"bin/{applet}")
        link.type, link.linkname = tarfile.SYMTYPE, "busybox"
        layer.addfile(link)
    scratch = tarfile.TarInfo("tmp")
    scratch.type, scratch.mode = tarfile.DIRTYPE, 0o1777
    layer.addfile(scratch)


def add_libraries(layer, programs, env=None):
    """Add the shared libraries that these programs need, and their loader."""
    listing = run("ldd", *programs, env=env).stdout
    for name, path in sorted(set(re.findall(r"^\t(?:(\S+) => )?(/\S+) \(", listing, re.MULTILINE))):
        layer.add(path, f"lib/{Path(name).name}" if name else path.lstrip("/"))


def add_rsync(layer):
    rsync, env = Path(require_tool("rsync")), {}
    if rsync.read_bytes().startswith(b"#!"):  # The installer's wrapper, for libraries that the system lacks.
        setting, _, rsync, _ = shlex.split(rsync.read_text(), comments=True)
        env = dict([setting.split("=", 1)])
    layer.add(rsync, "bin/rsync")
    add_libraries(layer, [rsync], env)


def _layer(fill):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", dereference=True) as layer:
        fill(layer)
    return content.getvalue()


def _config(layers, settings):
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers]},
        "config": {"Env": ["PATH=/bin"], "Cmd": IDLE} | settings,
    }
    return json.dumps(config).encode()
