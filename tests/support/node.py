"""A whole one-node Kubernetes: API server, controller manager, scheduler, containerd and kubelet.

It shares the run's private network, and has mounts and processes of its own. Outside pytest: call `isolate()`, then
`with Node(folder) as node, Workload(node) as workload`.
"""

import contextlib
import json
from pathlib import Path

from tests.support import container_runtime
from tests.support.api_server import NODE_ADDRESS, ApiServer
from tests.support.isolation import in_new_namespaces
from tests.support.loop_devices import detach_loop_devices
from tests.support.manifests import NODE_NAME
from tests.support.programs import Program, free_port, require_tool, run

QUICK_SYNC = "2s"
DEFAULT_SYNC = "1m"


class Node:
    """`sync_frequency` is how often the kubelet looks at each pod unasked, and so notices an owed node step."""

    def __init__(self, folder, sync_frequency=QUICK_SYNC):
        self.folder = Path(folder)
        self.server = ApiServer(self.folder / "api")
        self.admin = self.server.admin
        self.kubelet_folder = self.folder / "kubelet"  # Inside the node, this is /var/lib/kubelet.
        self.sync_frequency = sync_frequency
        self._kubelet_port = free_port()
        self._running = contextlib.ExitStack()

    def __enter__(self):
        with contextlib.ExitStack() as self._running:
            self._running.callback(detach_loop_devices, self.folder)
            self._running.enter_context(self.server)
            self._start_controllers()
            self._make_namespaces()
            self._start_runtime()
            self._start_kubelet()
            self._kubelet.wait_for(self._is_ready, "the node to be Ready", timeout=180)
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def inside(self, *command):
        """The command, made to run among the node's mounts and processes."""
        return [*self._enter, *command]

    def set_sync_frequency(self, sync_frequency):
        """Restart the kubelet with another period, if it differs."""
        if sync_frequency != self.sync_frequency:
            self.sync_frequency = sync_frequency
            self._kubelet.kill()
            self._start_kubelet()
            healthy = ["get", "--raw", f"/api/v1/nodes/{NODE_NAME}/proxy/healthz"]
            self._kubelet.wait_for(lambda: self.server.kubectl(*healthy, expect=None).returncode == 0, "the kubelet")

    def _start(self, name, command):
        return self._running.enter_context(Program(command, self.folder / f"{name}.log"))

    def _start_controllers(self):
        common = [f"--kubeconfig={self.server.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        manager = [
            f"--root-ca-file={self.server.ca_file}",
            f"--service-account-private-key-file={self.server.folder}/sa.key",
            f"--flex-volume-plugin-dir={self.folder}/flex",
            "--pvclaimbinder-sync-period=1s",
        ]
        self._start("controller-manager", [require_tool("kube-controller-manager"), *common, *manager])
        self._start("scheduler", [require_tool("kube-scheduler"), *common])

    def _make_namespaces(self):
        run(require_tool("ip"), "address", "replace", f"{NODE_ADDRESS}/32", "dev", "lo")
        (self.kubelet_folder / "plugins_registry").mkdir(parents=True)
        script = Path(__file__).with_name("enter_node.sh")
        holder = self._start("node", [*in_new_namespaces("mount", "uts", "ipc"), script, NODE_NAME, self.folder])
        holder.wait_for_log("ready\n")
        theirs = f"/proc/{holder.process.pid}/ns"
        kinds = {"mount": "mnt", "uts": "uts", "ipc": "ipc", "pid": "pid_for_children"}
        self._enter = ["nsenter", *(f"--{kind}={theirs}/{file}" for kind, file in kinds.items())]

    def _start_runtime(self):
        config = container_runtime.write_config(self.folder)
        containerd = self._start("containerd", self.inside(require_tool("containerd"), "--config", config))
        containerd.wait_for_log("containerd successfully booted")
        image = container_runtime.write_image(self.folder)
        run(*self.inside(require_tool("ctr"), "--namespace=k8s.io", "images", "import", image))

    def _start_kubelet(self):
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{container_runtime.SOCKET}",
            "port": self._kubelet_port,
            "healthzPort": 0,
            # Open to all, which is safe only because the network is private.
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupDriver": "cgroupfs",
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failCgroupV1": False,
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "protectKernelDefaults": True,  # Fail rather than write a sysctl.
            "makeIPTablesUtilChains": False,
            "evictionHard": {"memory.available": "0%"},
            "imageGCHighThresholdPercent": 100,
            "resolvConf": "",
            "volumePluginDir": f"{self.folder}/flex",
            "syncFrequency": self.sync_frequency,
            "volumeStatsAggPeriod": "2s",
        }
        path = self.folder / "kubelet.json"
        path.write_text(json.dumps(config))
        identity = [f"--hostname-override={NODE_NAME}", f"--node-ip={NODE_ADDRESS}"]
        kubelet = [require_tool("kubelet"), f"--config={path}", f"--kubeconfig={self.server.kubeconfig}", *identity]
        self._kubelet = self._start("kubelet", self.inside(*kubelet))

    def _is_ready(self):
        node = self.admin.find(f"/api/v1/nodes/{NODE_NAME}")
        if node is None or node["spec"].get("taints"):
            return False
        return any(each["type"] == "Ready" and each["status"] == "True" for each in node["status"]["conditions"])
