"""`volgrow driver` on the test node, with the work of its two usual sidecars: registration and provisioning."""

import os
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from tests.support import manifests
from tests.support.manifests import NODE_NAME
from tests.support.programs import VOLGROW, Program
from volgrow.csi import csi_pb2

# The controller manager sets this on a claim that wants a volume.
_PROVISIONER = "volume.kubernetes.io/storage-provisioner"
_UNITS = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "": 1}


class NodeDriver:
    """While entered, every claim of a class that names this driver gets a volume. `stop` and `start` restart it."""

    def __init__(self, node, name, flags):
        self.name = name
        self.folder = Path(tempfile.mkdtemp(prefix="", dir=node.folder))
        self.state_dir = self.folder / "state"
        self.socket = self.folder / "csi.sock"
        self.endpoint = f"unix://{self.socket}"
        self.volumes = []  # Those that were provisioned.
        self._node = node
        self._flags = flags
        self._leaving = threading.Event()
        self._threads = ThreadPoolExecutor(3)

    def __enter__(self):
        self.start()
        self._registrar = self._serve_registration()
        self._provisioning = self._threads.submit(self._provision_until_leaving)
        self.program.wait_for(self._is_registered, f"the kubelet to register {self.name}")
        return self

    def __exit__(self, *_):
        self._leaving.set()
        self._registrar.stop(None).wait()
        self._threads.shutdown()
        self.program.kill()
        self._provisioning.result()

    def start(self):
        self.socket.unlink(missing_ok=True)
        settings = [f"--endpoint={self.endpoint}", f"--state-dir={self.state_dir}", f"--name={self.name}"]
        command = self._node.inside(VOLGROW, "driver", *settings, "--default-fs=xfs", *self._flags)
        self.program = Program(command, self.folder / "driver.log")
        self.program.wait_for(self.socket.exists, "the driver's socket")

    def stop(self):
        self.program.stop()

    def _serve_registration(self):
        # PluginInfo is four short strings, numbered from 1, which takes no generated code to encode.
        fields = [b"CSIPlugin", self.name.encode(), os.fsencode(self.socket), b"1.0.0"]
        info = b"".join(bytes([number << 3 | 2, len(text)]) + text for number, text in enumerate(fields, 1))
        methods = {
            "GetInfo": grpc.unary_unary_rpc_method_handler(lambda *_: info),
            "NotifyRegistrationStatus": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        }
        service = grpc.method_handlers_generic_handler("pluginregistration.Registration", methods)
        registrar = grpc.server(self._threads, [service])
        registrar.add_insecure_port(f"unix://{self._node.kubelet_folder}/plugins_registry/{self.folder.name}.sock")
        registrar.start()
        return registrar

    def _is_registered(self):
        csi_node = self._node.admin.find(f"/apis/storage.k8s.io/v1/csinodes/{NODE_NAME}")
        return csi_node and any(each["name"] == self.name for each in csi_node["spec"]["drivers"] or [])

    def _provision_until_leaving(self):
        served = set()
        while not self._leaving.wait(0.2):
            for claim in self._node.admin.list("/api/v1/persistentvolumeclaims"):
                metadata = claim["metadata"]
                if metadata.get("annotations", {}).get(_PROVISIONER) == self.name and metadata["uid"] not in served:
                    served.add(metadata["uid"])
                    self._provision(claim)

    def _provision(self, claim):
        admin, spec = self._node.admin, claim["spec"]
        storage_class = admin.get(f"/apis/storage.k8s.io/v1/storageclasses/{spec['storageClassName']}")
        parameters = storage_class.get("parameters", {})
        fs_type = parameters.pop("csi.storage.k8s.io/fstype", None)
        access = {"block": {}} if spec["volumeMode"] == "Block" else {"mount": {"fs_type": fs_type}}
        request = csi_pb2.CreateVolumeRequest(
            name=f"pvc-{claim['metadata']['uid']}",
            capacity_range={"required_bytes": _bytes_of(spec["resources"]["requests"]["storage"])},
            volume_capabilities=[{**access, "access_mode": {"mode": "SINGLE_NODE_WRITER"}}],
            parameters=parameters,
        )
        with grpc.insecure_channel(self.endpoint) as channel:
            create = channel.unary_unary("/csi.v1.Controller/CreateVolume")
            reply = create(request.SerializeToString(), timeout=60, wait_for_ready=True)
        made = csi_pb2.CreateVolumeResponse.FromString(reply).volume
        csi = {"fsType": fs_type, "volumeAttributes": dict(made.volume_context)}
        size = _quantity_of(made.capacity_bytes)
        volume = manifests.volume_for(claim, request.name, self.name, made.volume_id, size, spec={"csi": csi})
        self.volumes.append(admin.create(volume))


def _bytes_of(quantity):
    number = quantity.rstrip("KkMGTi")
    return int(number) * _UNITS[quantity.removeprefix(number)]


def _quantity_of(size_bytes):
    return f"{size_bytes >> 20}Mi" if size_bytes % 2**20 == 0 else str(size_bytes)
