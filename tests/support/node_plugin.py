"""`volgrow driver` on one test node, registered with its kubelet, behind a proxy that a test can script."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import grpc

from tests.support.programs import VOLGROW, Program
from tests.support.scripted_driver import Abort, ScriptedDriver
from volgrow.csi import csi_pb2 as pb

_METHODS = {method.name: method for service in pb.DESCRIPTOR.services_by_name.values() for method in service.methods}
_RECONNECT_SOON = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 200)]


class NodePlugin(ScriptedDriver):
    """A ScriptedDriver whose usual handling is the real driver's, so `scripts`, `hold` and `calls` work as there."""

    def __init__(self, node, driver):
        super().__init__(driver.name, driver.folder / f"{node.name}.sock")
        self.host = node
        self._driver = driver
        self._real_socket = driver.folder / f"{node.name}-real.sock"
        self._running = contextlib.ExitStack()

    def __enter__(self):
        with contextlib.ExitStack() as self._running:
            self.start_program()
            self._running.callback(lambda: self.program.kill())
            channel = grpc.insecure_channel(f"unix://{self._real_socket}", _RECONNECT_SOON)
            self._channel = self._running.enter_context(channel)
            self.start()
            self._running.callback(self.stop)
            self._serve_registration()
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def start_program(self):
        """Start the real driver, at first or after `program.stop()`."""
        self._real_socket.unlink(missing_ok=True)
        settings = [
            f"--endpoint=unix://{self._real_socket}",
            f"--state-dir={self._driver.state_dir}",
            f"--name={self.name}",
            "--default-fs=xfs",
        ]
        command = self.host.inside(VOLGROW, "driver", *settings, *self._driver.flags)
        self.program = Program(command, self._driver.folder / f"{self.host.name}-driver.log")

    def restore(self):
        """Undo whatever a test has done to this plugin."""
        self.scripts.clear()
        for release in self._holds:
            release.set()
        if not self.program.running:
            self.start_program()

    def handle(self, request):
        name = request.DESCRIPTOR.name.removesuffix("Request")
        if name == "ControllerExpandVolume" and self._driver.refuses_expansion(request.volume_id):
            raise Abort(grpc.StatusCode.FAILED_PRECONDITION, self._driver.refusal.format(volume=request.volume_id))
        call = self._channel.unary_unary(f"/{_METHODS[name].containing_service.full_name}/{name}")
        try:
            reply = call(
                _for_one_machine(request).SerializeToString(), timeout=120, wait_for_ready=self.program.running
            )
        except grpc.RpcError as error:
            raise Abort(error.code(), error.details()) from error
        return getattr(pb, f"{name}Response").FromString(reply)

    def _serve_registration(self):
        # PluginInfo is four short strings, numbered from 1, which takes no generated code to encode.
        fields = [b"CSIPlugin", self.name.encode(), os.fsencode(self.socket), b"1.0.0"]
        info = b"".join(bytes([number << 3 | 2, len(text)]) + text for number, text in enumerate(fields, 1))
        methods = {
            "GetInfo": grpc.unary_unary_rpc_method_handler(lambda *_: info),
            "NotifyRegistrationStatus": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        }
        service = grpc.method_handlers_generic_handler("pluginregistration.Registration", methods)
        registrar = grpc.server(self._running.enter_context(ThreadPoolExecutor(2)), [service])
        registrar.add_insecure_port(
            f"unix://{self.host.kubelet_folder}/plugins_registry/{self._driver.folder.name}.sock"
        )
        registrar.start()
        self._running.callback(lambda: registrar.stop(None).wait())


def _for_one_machine(request):
    """The nodes share a kernel, so a ReadWriteMany volume can be one loop device that is mounted twice."""
    copy = type(request).FromString(request.SerializeToString())
    if "volume_capability" in copy.DESCRIPTOR.fields_by_name:
        access = copy.volume_capability.access_mode
        if access.mode == access.MULTI_NODE_MULTI_WRITER:
            access.mode = access.SINGLE_NODE_WRITER
    return copy
