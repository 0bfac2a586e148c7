"""One test's corner of the real cluster: its driver, resizer, claims and pods.

workload.start_driver("--max-volume-size=1GiB")
workload.start_resizer()
claim = workload.claim("data", "320Mi")
pod = workload.running_pod("app", claim)
workload.request_size(claim, "640Mi")
wait_for(lambda: workload.filesystem_bytes(pod, "/data") > 500 * 2**20)
"""

import contextlib
import itertools

from tests.support import manifests
from tests.support.admin_client import ApiError, path_of
from tests.support.cluster_driver import ClusterDriver
from tests.support.loop_devices import loop_devices_under
from tests.support.namespace import Namespace
from tests.support.programs import VOLGROW, Program
from tests.support.waiting import wait_for

SMALLEST_XFS = "320Mi"
_numbers = itertools.count(1)


class Workload(Namespace):
    """Here the controllers are real, so use `claim` and `running_pod` rather than `bound_claim` and `pod`."""

    def __init__(self, cluster):
        super().__init__(cluster.server)
        self.cluster = cluster
        self.csi = None
        self._programs = contextlib.ExitStack()

    def __exit__(self, *_):
        with self._programs:
            for kind in ("StatefulSet", "Deployment", "ReplicaSet", "DaemonSet"):
                for owner in self.list(kind, "apps/v1"):
                    self.admin.delete(owner)
            self.admin.request("DELETE", f"/apis/batch/v1/namespaces/{self.name}/jobs")
            self._release_volumes()
        super().__exit__()

    def start_driver(self, *flags, **options):
        """Start `volgrow driver` under the name `self.driver`, with XFS unless the flags say otherwise.

        The options are ClusterDriver's: `start_driver(nodes=2, attaches=True, offline=True)`.
        """
        self.csi = self._programs.enter_context(ClusterDriver(self.cluster, self.driver, flags, **options))
        return self.csi

    def start_resizer(self, *flags, command=(VOLGROW, "resizer"), kubeconfig=None, env=None):
        """Start a resizer beside the driver, as the administrator unless another kubeconfig is given."""
        connections = [f"--kubeconfig={kubeconfig or self.kubeconfig}", f"--csi-address={self.csi.controller.socket}"]
        log_path = self.csi.folder / f"resizer-{next(_numbers)}.log"
        return self._programs.enter_context(Program([*command, *connections, *flags], log_path, env=env))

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
        return self._wait_until_ready(made)

    def running_deployment(self, name, *claims, replicas=1, **changes):
        return self._wait_until_ready(self.create(manifests.deployment(name, self.name, claims, replicas, **changes)))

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

    def _wait_until_ready(self, owner):
        def ready():
            current = self.admin.get(owner)
            wanted = current["spec"]["replicas"]
            assert current["status"].get("readyReplicas", 0) == wanted, [event["message"] for event in self.events()]
            return current

        return wait_for(ready, f"the pods of {path_of(owner)}", timeout=120)

    def _release_volumes(self):
        """The driver must outlive the pods, or the kubelet would retry their unmounts for the rest of the run."""
        if self.csi:
            self.csi.restore()

        def pods_are_gone():
            pods = self.list("Pod")
            for pod in pods:
                if pod["metadata"].get("finalizers"):
                    with contextlib.suppress(ApiError):  # It may have gone since.
                        self.admin.patch(pod, {"metadata": {"finalizers": None}})
            self.admin.request("DELETE", f"/api/v1/namespaces/{self.name}/pods?gracePeriodSeconds=1")
            return not pods

        wait_for(pods_are_gone, "the pods to go")
        if self.csi:
            wait_for(lambda: not loop_devices_under(self.csi.folder), "the volumes to be unstaged")

    def _add_default_account(self):
        path = f"/api/v1/namespaces/{self.name}/serviceaccounts/default"
        wait_for(lambda: self.admin.find(path), "the controller manager to add the default service account")
