"""`volgrow driver` in the test cluster, with the work of the usual sidecars: provisioning and attaching."""

import contextlib
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import manifests
from tests.support.admin_client import ApiError
from tests.support.node_plugin import NodePlugin
from tests.support.scripted_driver import Abort
from volgrow.csi import csi_pb2

_STORAGE = "/apis/storage.k8s.io/v1"
_PROVISIONER = "volume.kubernetes.io/storage-provisioner"  # The controller manager sets it on a PVC that wants a PV.
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_ATTACHER = "example.com/attacher"
_UNITS = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "": 1}


class ClusterDriver:
    """While entered, every PVC of a class that names this driver gets a PV, which is deleted as its policy says.

    The driver runs on the first `nodes` nodes, over one folder of images, so that a volume can move between them.
    With `attaches` a pod needs a VolumeAttachment, and with `offline` as well an attached volume cannot be expanded.
    """

    def __init__(self, cluster, name, flags, *, nodes=1, attaches=False, offline=False):
        self.name = name
        self.flags = flags
        self.folder = Path(tempfile.mkdtemp(prefix="", dir=cluster.folder))
        self.state_dir = self.folder / "state"
        self.plugins = {node.name: NodePlugin(node, self) for node in cluster.nodes(nodes)}
        self.controller = self.plugins[manifests.NODE_NAME]
        self.offline = offline
        self.refusal = "volume {volume} is attached to a node, and can only be expanded offline"
        self.detach_seconds = 0.5
        self._attaches = attaches or offline
        self._admin = cluster.admin
        self._attached = {}  # The name of each VolumeAttachment, and its volume's handle.
        self._detaching_since = {}
        self._leaving = threading.Event()

    def __enter__(self):
        with contextlib.ExitStack() as running:
            running.callback(shutil.rmtree, self.state_dir, ignore_errors=True)
            spec = {"attachRequired": self._attaches}
            declared = self._admin.create(manifests.manifest("storage.k8s.io/v1", "CSIDriver", self.name, spec=spec))
            running.callback(self._admin.delete, declared)
            running.callback(self._delete_objects)
            for plugin in self.plugins.values():
                running.enter_context(plugin)
            for node_name, plugin in self.plugins.items():
                plugin.program.wait_for(lambda at=node_name: self._is_registered(at), f"{node_name} to register it")
            sidecars = running.enter_context(ThreadPoolExecutor(1)).submit(self._work_until_leaving)
            running.callback(sidecars.result)
            running.callback(self._leaving.set)
            self._running = running.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def volumes(self):
        every = self._admin.list("/api/v1/persistentvolumes")
        return [volume for volume in every if volume["spec"].get("csi", {}).get("driver") == self.name]

    def attachments(self):
        every = self._admin.list(f"{_STORAGE}/volumeattachments")
        return [attachment for attachment in every if attachment["spec"]["attacher"] == self.name]

    def refuses_expansion(self, handle):
        return self.offline and handle in list(self._attached.values())

    def restore(self):
        self.detach_seconds = 0
        for plugin in self.plugins.values():
            plugin.restore()

    def _is_registered(self, node_name):
        csi_node = self._admin.find(f"{_STORAGE}/csinodes/{node_name}")
        return csi_node and any(each["name"] == self.name for each in csi_node["spec"]["drivers"] or [])

    def _delete_objects(self):
        for each in (*self.attachments(), *self.volumes()):
            self._admin.delete(each)

    def _work_until_leaving(self):
        while not self._leaving.wait(0.2):
            volumes = {volume["metadata"]["name"]: volume for volume in self.volumes()}
            work = [(self._reclaim, volume) for volume in volumes.values()]
            for claim in self._admin.list("/api/v1/persistentvolumeclaims"):
                ours = claim["metadata"].get("annotations", {}).get(_PROVISIONER) == self.name
                if ours and not claim["spec"].get("volumeName") and _volume_name(claim) not in volumes:
                    work.append((self._provision, claim))
            if self._attaches:
                work += [(self._attach_or_detach, attachment) for attachment in self.attachments()]
            for step, subject in work:
                with contextlib.suppress(ApiError, Abort):  # As in a real sidecar, the next round tries again.
                    step(subject)

    def _provision(self, claim):
        spec = claim["spec"]
        storage_class = self._admin.get(f"{_STORAGE}/storageclasses/{spec['storageClassName']}")
        parameters = storage_class.get("parameters", {})
        fs_type = parameters.pop("csi.storage.k8s.io/fstype", None)
        access = {"block": {}} if spec["volumeMode"] == "Block" else {"mount": {"fs_type": fs_type}}
        request = csi_pb2.CreateVolumeRequest(
            name=_volume_name(claim),
            capacity_range={"required_bytes": _bytes_of(spec["resources"]["requests"]["storage"])},
            volume_capabilities=[{**access, "access_mode": {"mode": "SINGLE_NODE_WRITER"}}],
            parameters=parameters,
        )
        made = self.controller.handle(request).volume
        selected = claim["metadata"]["annotations"].get(_SELECTED_NODE)
        changes = {
            "metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": self.name}},
            "spec": {
                "csi": {"fsType": fs_type, "volumeAttributes": dict(made.volume_context)},
                "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
                "nodeAffinity": manifests.node_affinity([selected] if selected else self.plugins),
            },
        }
        size = _quantity_of(made.capacity_bytes)
        self._admin.create(manifests.volume_for(claim, request.name, self.name, made.volume_id, size, **changes))

    def _reclaim(self, volume):
        if volume["status"].get("phase") == "Released" and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
            self.controller.handle(csi_pb2.DeleteVolumeRequest(volume_id=volume["spec"]["csi"]["volumeHandle"]))
            self._admin.delete(volume)

    def _attach_or_detach(self, attachment):
        metadata = attachment["metadata"]
        if "deletionTimestamp" in metadata:
            since = self._detaching_since.setdefault(metadata["uid"], time.monotonic())
            if time.monotonic() - since >= self.detach_seconds:
                self._attached.pop(metadata["name"], None)
                self._admin.patch(attachment, {"metadata": {"finalizers": None}})
        elif not attachment["status"]["attached"]:
            volume = self._admin.get(
                f"/api/v1/persistentvolumes/{attachment['spec']['source']['persistentVolumeName']}"
            )
            self._admin.patch(attachment, {"metadata": {"finalizers": [_ATTACHER]}})
            self._attached[metadata["name"]] = volume["spec"]["csi"]["volumeHandle"]
            self._admin.patch_status(attachment, {"attached": True})


def _volume_name(claim):
    return f"pvc-{claim['metadata']['uid']}"


def _bytes_of(quantity):
    number = quantity.rstrip("KkMGTi")
    return int(number) * _UNITS[quantity.removeprefix(number)]


def _quantity_of(size_bytes):
    return f"{size_bytes >> 20}Mi" if size_bytes % 2**20 == 0 else str(size_bytes)
