"""A whole Kubernetes: API server, controller manager, scheduler, and up to two nodes.

Outside pytest: call `isolate()`, then `with Cluster(folder) as cluster, Workload(cluster) as workload`.
"""

import contextlib
from pathlib import Path

from tests.support.api_server import SERVICE_ADDRESS, ApiServer
from tests.support.loop_devices import detach_loop_devices
from tests.support.node import QUICK_SYNC, Node
from tests.support.programs import Program, require_tool, run


class Cluster:
    """`sync_frequency` is how often a kubelet looks at each pod unasked, and so notices an owed node step."""

    def __init__(self, folder, sync_frequency=QUICK_SYNC):
        self.folder = Path(folder)
        # There is no kube-proxy, so the API server itself listens where pods look for it.
        self.server = ApiServer(self.folder / "api", ["--allow-privileged=false", "--bind-address=0.0.0.0"], port=443)
        self.admin = self.server.admin
        self._sync_frequency = sync_frequency
        self._nodes = []
        self._running = contextlib.ExitStack()

    def __enter__(self):
        with contextlib.ExitStack() as self._running:
            self._running.callback(detach_loop_devices, self.folder)
            self._running.enter_context(self.server)
            run(require_tool("ip"), "address", "replace", f"{SERVICE_ADDRESS}/32", "dev", "lo")
            self._start_controllers()
            self.nodes(1)
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def nodes(self, count):
        """The first `count` nodes. Each joins when it is first asked for, and stays."""
        while len(self._nodes) < count:
            node = Node(self.server, self.folder, len(self._nodes) + 1, self._sync_frequency)
            self._nodes.append(self._running.enter_context(node))
        return self._nodes[:count]

    def set_sync_frequency(self, sync_frequency):
        self._sync_frequency = sync_frequency
        for node in self._nodes:
            node.set_sync_frequency(sync_frequency)

    def _start_controllers(self):
        common = [f"--kubeconfig={self.server.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        manager = [
            f"--root-ca-file={self.server.ca_file}",
            f"--service-account-private-key-file={self.server.folder}/sa.key",
            f"--flex-volume-plugin-dir={self.folder}/flex",
            "--pvclaimbinder-sync-period=1s",
            "--node-monitor-grace-period=1h",  # A node dies when a test says so, never because the machine is busy.
        ]
        for name, flags in (("kube-controller-manager", manager), ("kube-scheduler", [])):
            self._running.enter_context(Program([require_tool(name), *common, *flags], self.folder / f"{name}.log"))
