"""Container images made on the spot from this machine's programs: one of busybox, and one with rsync as well."""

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


def write_archive(folder):
    """Write both images in the form that `ctr images import` takes, and return the path."""
    layers = {"busybox.tar": _layer(add_busybox), "rsync.tar": _layer(_add_rsync)}
    index = [
        {"Config": "busybox.json", "RepoTags": [IMAGE], "Layers": ["busybox.tar"]},
        {"Config": "rsync.json", "RepoTags": [RSYNC_IMAGE], "Layers": list(layers)},
    ]
    members = layers | {image["Config"]: _config([layers[name] for name in image["Layers"]]) for image in index}
    members["manifest.json"] = json.dumps(index).encode()
    path = folder / "images.tar"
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


def _add_rsync(layer):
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


def _config(layers):
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers]},
        "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM; sleep 86400 & wait"]},
    }
    return json.dumps(config).encode()
