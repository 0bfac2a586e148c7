"""One node of the test cluster: containerd and a kubelet.

It shares the run's private network, and has mounts and processes of its own.
"""

import contextlib
import json
from pathlib import Path

from tests.support import container_runtime, images
from tests.support.admin_client import ApiError
from tests.support.isolation import in_new_namespaces
from tests.support.programs import Program, free_port, require_tool, run

QUICK_SYNC = "2s"
DEFAULT_SYNC = "1m"


class Node:
    def __init__(self, server, cluster_folder, number, sync_frequency):
        self.name = f"node{number}"
        self.path = f"/api/v1/nodes/{self.name}"
        self.folder = cluster_folder / self.name
        self.kubelet_folder = self.folder / "kubelet"  # Inside the node, this is /var/lib/kubelet.
        self._server = server
        self._address = f"192.0.2.{number}"
        self._sync_frequency = sync_frequency
        self._kubelet_port = free_port()
        self._running = contextlib.ExitStack()

    def __enter__(self):
        with contextlib.ExitStack() as self._running:
            self._make_namespaces()
            self._start_runtime()
            self._start_kubelet()
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def inside(self, *command):
        """The command, made to run among the node's mounts and processes."""
        return [*self._enter, *command]

    def import_image(self, archive):
        run(*self.inside(require_tool("ctr"), "--namespace=k8s.io", "images", "import", archive), timeout=300)

    def set_sync_frequency(self, sync_frequency):
        """Restart the kubelet with another period, if it differs."""
        if sync_frequency != self._sync_frequency:
            self._sync_frequency = sync_frequency
            self._kubelet.kill()
            self._start_kubelet()

    @contextlib.contextmanager
    def dead(self):
        """Within the block the kubelet is gone and the node is unreachable. Its containers and mounts stay."""
        self._kubelet.kill()
        try:
            # What the node controller writes once its grace period is over. It adds the taints itself.
            silent = {
                "status": "Unknown",
                "reason": "NodeStatusUnknown",
                "message": "Kubelet stopped posting node status.",
            }
            conditions = self._server.admin.get(self.path)["status"]["conditions"]
            self._server.admin.patch_status(self.path, {"conditions": [each | silent for each in conditions]})
            yield
        finally:
            self._server.admin.patch(self.path, {"spec": {"taints": None}})
            self._start_kubelet()

    def _start(self, name, command):
        return self._running.enter_context(Program(command, self.folder / f"{name}.log"))

    def _make_namespaces(self):
        run(require_tool("ip"), "address", "replace", f"{self._address}/32", "dev", "lo")
        (self.kubelet_folder / "plugins_registry").mkdir(parents=True)
        script = Path(__file__).with_name("enter_node.sh")
        holder = self._start("node", [*in_new_namespaces("mount", "uts", "ipc"), script, self.name, self.folder])
        holder.wait_for_log("ready\n")
        theirs = f"/proc/{holder.process.pid}/ns"
        kinds = {"mount": "mnt", "uts": "uts", "ipc": "ipc", "pid": "pid_for_children"}
        self._enter = ["nsenter", *(f"--{kind}={theirs}/{file}" for kind, file in kinds.items())]

    def _start_runtime(self):
        config = container_runtime.write_config(self.folder)
        containerd = self._start("containerd", self.inside(require_tool("containerd"), "--config", config))
        containerd.wait_for_log("containerd successfully booted")
        for archive in images.write_stock_images(self.folder):
            self.import_image(archive)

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
            "syncFrequency": self._sync_frequency,
            "volumeStatsAggPeriod": "2s",
            "nodeStatusUpdateFrequency": "2s",  # A detach waits for the status to say that the volume is unused.
        }
        path = self.folder / "kubelet.json"
        path.write_text(json.dumps(config))
        identity = [f"--hostname-override={self.name}", f"--node-ip={self._address}"]
        kubelet = [require_tool("kubelet"), f"--config={path}", f"--kubeconfig={self._server.kubeconfig}", *identity]
        self._kubelet = self._start("kubelet", self.inside(*kubelet))
        self._kubelet.wait_for(self._is_ready, f"{self.name} to be Ready", timeout=180)

    def _is_ready(self):
        try:
            node = self._server.admin.get(self.path)
            self._server.admin.get(f"{self.path}/proxy/healthz")
        except ApiError:
            return False
        ready = any(each["type"] == "Ready" and each["status"] == "True" for each in node["status"]["conditions"])
        return ready and not node["spec"].get("taints")
