"""containerd for a test node: no cgroups, and no network for pods that do not share the node's."""

import json

from tests.support.manifests import IMAGE
from tests.support.programs import require_tool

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

# containerd wants an address for each pod. This names one and sets nothing up.
_NETWORK_PLUGIN = """#!/bin/sh
cat > /dev/null
[ "$CNI_COMMAND" != ADD ] || echo '{"cniVersion": "0.3.1", "interfaces": [{"name": "eth0"}],
  "ips": [{"version": "4", "interface": 0, "address": "198.51.100.2/24"}]}'
"""


def write_config(folder):
    """Write containerd's settings and what they refer to, and return the path of the settings."""
    runc = folder / "runc-without-cgroups"
    runc.write_text(f'#!/bin/sh\nexec "{require_tool("runc")}" --rootless=true "$@"\n')
    runc.chmod(0o755)
    network = {"cniVersion": "0.3.1", "name": "none", "plugins": [{"type": "loopback"}]}
    (folder / "cni").mkdir()
    (folder / "cni/none.conflist").write_text(json.dumps(network))
    plugin = folder / "cni/loopback"
    plugin.write_text(_NETWORK_PLUGIN)
    plugin.chmod(0o755)
    config = folder / "containerd.toml"
    config.write_text(_CONFIG.format(folder=folder, image=IMAGE))
    return config
