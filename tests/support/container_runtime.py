"""containerd for a test node: no cgroups, and a pod network that reaches only the run's own."""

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

# containerd calls it for a pod's lo and for its eth0. The cable goes with the pod, and its number gives the address.
_NETWORK_PLUGIN = """#!/bin/sh -e
cat > /dev/null
[ "$CNI_COMMAND" = ADD ] || exit 0
inside() { nsenter --net="$CNI_NETNS" ip "$@"; }
address=127.0.0.1
if [ "$CNI_IFNAME" != lo ]; then
    cable=$(printf %.15s "pod$CNI_CONTAINERID")
    ip link add "$cable" up type veth peer name eth0 netns "$CNI_NETNS"
    number=$(ip -oneline link show "$cable" | cut -d: -f1)
    address=10.244.$((number / 256)).$((number % 256))
    ip route add "$address" dev "$cable"
    inside address add "$address" dev eth0
fi
inside link set "$CNI_IFNAME" up
[ "$CNI_IFNAME" = lo ] || inside route add default dev eth0
printf '{"cniVersion": "0.3.1", "interfaces": [{"name": "%s"}],
  "ips": [{"version": "4", "interface": 0, "address": "%s/32"}]}' "$CNI_IFNAME" "$address"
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
