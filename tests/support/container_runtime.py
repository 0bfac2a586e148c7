"""containerd for the test node: no cgroups, no pod network, and one busybox image made on the spot."""

import hashlib
import io
import json
import platform
import tarfile

from tests.support.manifests import IMAGE
from tests.support.programs import require_tool, run

SOCKET = "/run/containerd/containerd.sock"  # In the node's own /run.

_CONFIG = """
version = 2
root = "{folder}/containerd"
state = "/run/containerd"
disabled_plugins = [
  "io.containerd.internal.v1.opt",
  "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.devmapper",
  "io.containerd.snapshotter.v1.zfs",
]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
restrict_oom_score_adj = true
disable_cgroup = true
disable_apparmor = true
cni.conf_dir = "{folder}/cni"
cni.bin_dir = "{folder}/cni"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.BinaryName = "{folder}/runc-without-cgroups"
"""


def write_config(folder):
    """Write containerd's settings and what they refer to, and return the path of the settings."""
    runc = folder / "runc-without-cgroups"
    runc.write_text(f'#!/bin/sh\nexec "{require_tool("runc")}" --rootless=true "$@"\n')
    runc.chmod(0o755)
    # Pods share the node's network, but the node is not Ready until some pod network is configured.
    network = {"cniVersion": "0.3.1", "name": "none", "plugins": [{"type": "loopback"}]}
    (folder / "cni").mkdir()
    (folder / "cni/none.conflist").write_text(json.dumps(network))
    config = folder / "containerd.toml"
    config.write_text(_CONFIG.format(folder=folder, image=IMAGE))
    return config


def write_image(folder):
    """Write the image in the form that `ctr images import` takes, and return its path."""
    layer = _busybox_layer()
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
        "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM; sleep 86400 & wait"]},
    }
    index = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    members = {
        "layer.tar": layer,
        "config.json": json.dumps(config).encode(),
        "manifest.json": json.dumps(index).encode(),
    }
    path = folder / "image.tar"
    with tarfile.open(path, "w") as image:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            image.addfile(member, io.BytesIO(content))
    return path


def _busybox_layer():
    busybox = require_tool("busybox")
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", dereference=True) as layer:
        layer.add(busybox, "bin/busybox")
        for applet in sorted(set(run(busybox, "--list").stdout.split()) - {"busybox"}):
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            layer.addfile(link)
    return content.getvalue()
