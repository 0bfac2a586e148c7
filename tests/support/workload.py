"""One test's corner of the real node: its driver, resizer, claims and pods.

workload.start_driver("--max-volume-size=1GiB")
workload.start_resizer()
claim = workload.claim("data", "320Mi")
pod = workload.running_pod("app", claim)
workload.request_size(claim, "640Mi")
wait_for(lambda: workload.filesystem_bytes(pod, "/data") > 500 * 2**20)
"""

import contextlib
import shutil

from tests.support import manifests
from tests.support.admin_client import path_of
from tests.support.loop_devices import loop_devices_under
from tests.support.namespace import Namespace
from tests.support.node_driver import NodeDriver
from tests.support.programs import VOLGROW, Program
from tests.support.waiting import wait_for

SMALLEST_XFS = "320Mi"


class Workload(Namespace):
    """Here the controllers are real, so use `claim` and `running_pod` rather than `bound_claim` and `pod`."""

    def __init__(self, node):
        super().__init__(node.server)
        self.node = node
        self.csi = None
        self._programs = contextlib.ExitStack()

    def __exit__(self, *_):
        with self._programs:
            for stateful_set in self.list("StatefulSet", "apps/v1"):
                self.admin.delete(stateful_set)
            if self.csi:
                self._release_volumes()
        for volume in self.csi.volumes if self.csi else []:
            self.admin.delete(volume)
        super().__exit__()

    def start_driver(self, *flags):
        """Start `volgrow driver` under the name `self.driver`, with XFS unless the flags say otherwise."""
        self.create(manifests.manifest("storage.k8s.io/v1", "CSIDriver", self.driver, spec={"attachRequired": False}))
        self.csi = self._programs.enter_context(NodeDriver(self.node, self.driver, flags))
        return self.csi

    def start_resizer(self, *flags, command=(VOLGROW, "resizer"), kubeconfig=None):
        """Start a resizer beside the driver, as the administrator unless another kubeconfig is given."""
        connections = [f"--kubeconfig={kubeconfig or self.kubeconfig}", f"--csi-address={self.csi.socket}"]
        return self._programs.enter_context(Program([*command, *connections, *flags], self.csi.folder / "resizer.log"))

    def claim(self, name="data", size=SMALLEST_XFS, *, storage_class=None, **changes):
        """A claim that has been provisioned and bound. For a raw device, pass `spec={"volumeMode": "Block"}`."""
        claim = self.create(manifests.claim(name, self.name, size, storage_class or self.default_class, **changes))
        return self._wait_for_phase(claim, "Bound")

    def running_pod(self, name, *claims, **changes):
        """A pod with each claim mounted at /CLAIM, or as the device /dev/CLAIM."""
        return self._wait_for_phase(self.create(manifests.pod(name, self.name, claims, **changes)), "Running")

    def running_stateful_set(self, name, replicas=2, sizes=None, **changes):
        """`sizes` maps each claim template to its size; each is mounted at /TEMPLATE."""
        sizes = sizes or {"data": SMALLEST_XFS}
        made = self.create(manifests.stateful_set(name, self.name, replicas, sizes, self.default_class, **changes))
        wait_for(lambda: self.admin.get(made)["status"].get("readyReplicas") == replicas, f"{name}'s pods", timeout=120)
        return self.admin.get(made)

    def stop_pod(self, pod):
        """Delete a pod as a user would, and wait until the kubelet has let go of it."""
        self.admin.request("DELETE", path_of(pod))
        uid = pod["metadata"]["uid"]
        wait_for(lambda: all(each["metadata"]["uid"] != uid for each in self.list("Pod")), f"{path_of(pod)} to go")

    def exec(self, pod, *command, **options):
        """Run a busybox command in a pod, given as an object or a name, and return its output."""
        name = pod if isinstance(pod, str) else pod["metadata"]["name"]
        return self.server.kubectl("--namespace", self.name, "exec", name, "--", *command, **options).stdout

    def filesystem_bytes(self, pod, path):
        """The size that `df` shows inside the pod."""
        return int(self.exec(pod, "df", "-Pk", path).splitlines()[-1].split()[1]) * 1024

    def device_bytes(self, pod, path):
        return int(self.exec(pod, "blockdev", "--getsize64", path))

    def _wait_for_phase(self, target, phase):
        def reached():
            current = self.admin.get(target)
            assert current["status"].get("phase") == phase, [event["message"] for event in self.events(target)]
            return current

        return wait_for(reached, f"{path_of(target)} to be {phase}", timeout=120)

    def _release_volumes(self):
        """The driver must outlive the pods, or the kubelet would retry their unmounts for the rest of the run."""
        if not self.csi.program.running:
            self.csi.start()

        def pods_are_gone():
            self.admin.request("DELETE", f"/api/v1/namespaces/{self.name}/pods")
            return not self.list("Pod")

        wait_for(pods_are_gone, "the pods to go")
        wait_for(lambda: not loop_devices_under(self.csi.folder), "the volumes to be unstaged")
        shutil.rmtree(self.csi.state_dir, ignore_errors=True)

    def _add_default_account(self):
        path = f"/api/v1/namespaces/{self.name}/serviceaccounts/default"
        wait_for(lambda: self.admin.find(path), "the controller manager to add the default service account")
