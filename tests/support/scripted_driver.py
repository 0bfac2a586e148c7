"""A CSI driver on a real socket that records its calls and misbehaves as a test tells it to.

It serves from threads, so it answers asynchronous tests and blocking commands alike:

    with ScriptedDriver() as driver:
        driver.scripts["ControllerExpandVolume"] = failing(Code.OUT_OF_RANGE, times=1)
        run(f"--csi-address={driver.endpoint}")
        assert driver.asked == [2 * GIB]

A script gets the request before the usual handling. It may block, raise `Abort`, return a reply of its own, or return
None to carry on. `driver.handle(request)` is the usual handling, for a script that does the work and loses the reply.
Volumes are only numbers in `sizes` and `filesystem_sizes`.
"""

import os
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import grpc

from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, round_up
from volgrow.csi import csi_pb2 as pb

EXPAND = "ControllerExpandVolume"
MODIFY = "ControllerModifyVolume"
NODE_EXPAND = "NodeExpandVolume"

_MAX_CALLS_AT_ONCE = 256
_LONGEST_HOLD_SECONDS = 120


class Abort(Exception):
    def __init__(self, code, details="scripted failure"):
        super().__init__(details)
        self.code, self.details = code, details


@dataclass(frozen=True)
class Call:
    method: str
    request: object
    at: float  # by time.monotonic()


def failing(code, details="scripted failure", *, times=None, when=lambda request: True):
    """A script that fails the calls that `when` picks, or only the first few of them."""
    failed = []

    def script(request):
        if when(request) and (times is None or len(failed) < times):
            failed.append(None)
            raise Abort(code, details)

    return script


def answering(size_bytes, *, node_step=False):
    """A script that reports this size for an expansion, without doing anything."""
    return lambda _: pb.ControllerExpandVolumeResponse(capacity_bytes=size_bytes, node_expansion_required=node_step)


class ScriptedDriver:
    def __init__(self, name="scripted.example.com", socket=None):
        self.name = name
        # pytest's temporary paths can be longer than a socket's may be.
        self._folder = None if socket else tempfile.mkdtemp(prefix="csi-")
        self.socket = str(socket or Path(self._folder, "csi.sock"))
        self.endpoint = f"unix://{self.socket}"
        self.plugin = {"CONTROLLER_SERVICE", "ONLINE"}
        self.controller = {"CREATE_DELETE_VOLUME", "EXPAND_VOLUME"}
        self.node = {"STAGE_UNSTAGE_VOLUME", "EXPAND_VOLUME"}
        self.node_step = False  # what an expansion answers for node_expansion_required
        self.topology = None  # the segments in NodeGetInfo
        self.unit_bytes = 1  # sizes are rounded up to this
        self.scripts = {}
        self.calls = []
        self.sizes, self.filesystem_sizes, self.parameters = {}, {}, {}
        self.staged, self.published = {}, {}  # path: volume id
        self._holds = []
        self._server = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        if self._folder:
            shutil.rmtree(self._folder)

    def start(self):
        self._threads = ThreadPoolExecutor(_MAX_CALLS_AT_ONCE)
        self._server = grpc.server(self._threads)
        for service in pb.DESCRIPTOR.services_by_name.values():
            handlers = {
                method.name: grpc.unary_unary_rpc_method_handler(
                    partial(self._serve, method.name),
                    getattr(pb, method.input_type.name).FromString,
                    lambda reply: reply.SerializeToString(),
                )
                for method in service.methods
            }
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.full_name, handlers)])
        self._server.add_insecure_port(self.endpoint)
        self._server.start()

    def stop(self):
        """Drop every connection. The volumes are still there after another `start`."""
        server, self._server = self._server, None
        if server:
            stopped = server.stop(0)
            for release in self._holds:
                release.set()
            stopped.wait()
            self._threads.shutdown()

    def hold(self, method, when=lambda request: True):
        """Keep calls waiting until the returned event is set."""
        release = threading.Event()
        self._holds.append(release)

        def script(request):
            if when(request):
                release.wait(_LONGEST_HOLD_SECONDS)
                if self._server is None:  # an OK could otherwise slip out ahead of the shutdown
                    raise Abort(Code.UNAVAILABLE, "the driver is stopping")

        self.scripts[method] = script
        return release

    def requests(self, method):
        return [call.request for call in self.calls if call.method == method]

    @property
    def asked(self):
        """The size in each ControllerExpandVolume so far."""
        return [request.capacity_range.required_bytes for request in self.requests(EXPAND)]

    def _serve(self, method, request, context):
        self.calls.append(Call(method, request, time.monotonic()))
        try:
            script = self.scripts.get(method)
            reply = script(request) if script else None
            return self.handle(request) if reply is None else reply
        except Abort as abort:
            context.abort(grpc.StatusCode[abort.code.name], abort.details)

    def handle(self, request):
        method = request.DESCRIPTOR.name.removesuffix("Request")
        if method not in _HANDLERS:
            raise Abort(Code.UNIMPLEMENTED, f"{method} is not implemented")
        return getattr(pb, f"{method}Response")(**(_HANDLERS[method](self, request) or {}))

    def _plugin_capabilities(self, _):
        kinds = {"ONLINE": "volume_expansion", "OFFLINE": "volume_expansion"}
        return {"capabilities": [{kinds.get(name, "service"): {"type": name}} for name in self.plugin]}

    def _volume(self, volume_id):
        if volume_id not in self.sizes:
            raise Abort(Code.NOT_FOUND, f"no volume {volume_id}")
        return {"volume_id": volume_id, "capacity_bytes": self.sizes[volume_id]}

    def _create(self, request):
        size = round_up(request.capacity_range.required_bytes or GIB, self.unit_bytes)
        self.filesystem_sizes.setdefault(request.name, self.sizes.setdefault(request.name, size))
        return {"volume": self._volume(request.name)}

    def _delete(self, request):
        self.sizes.pop(request.volume_id, None)
        self.filesystem_sizes.pop(request.volume_id, None)

    def _expand(self, request):
        volume_id = request.volume_id
        if "OFFLINE" in self.plugin and volume_id in (*self.staged.values(), *self.published.values()):
            raise Abort(Code.FAILED_PRECONDITION, f"{volume_id} is in use")
        size = max(self.sizes.get(volume_id, 0), round_up(request.capacity_range.required_bytes, self.unit_bytes))
        self.sizes[volume_id] = size
        if not self.node_step:
            self.filesystem_sizes[volume_id] = size
        return {"capacity_bytes": size, "node_expansion_required": self.node_step}

    def _modify(self, request):
        self.parameters[request.volume_id] = dict(request.mutable_parameters)

    def _stage(self, request):
        self.staged[request.staging_target_path] = request.volume_id

    def _unstage(self, request):
        self.staged.pop(request.staging_target_path, None)

    def _publish(self, request):
        self.published[request.target_path] = request.volume_id

    def _unpublish(self, request):
        self.published.pop(request.target_path, None)

    def _expand_on_node(self, request):
        volume_id = request.volume_id
        if "EXPAND_VOLUME" not in self.controller:
            self.sizes[volume_id] = max(self.sizes.get(volume_id, 0), request.capacity_range.required_bytes)
        self.filesystem_sizes[volume_id] = self._volume(volume_id)["capacity_bytes"]
        return {"capacity_bytes": self.sizes[volume_id]}

    def _stats(self, request):
        total = self.filesystem_sizes.get(request.volume_id, 0)
        return {"usage": [{"unit": "BYTES", "total": total, "available": total}]}


def _rpc_capabilities(names):
    return {"capabilities": [{"rpc": {"type": name}} for name in names]}


_HANDLERS = {
    "GetPluginInfo": lambda driver, _: {"name": driver.name, "vendor_version": "1"},
    "GetPluginCapabilities": ScriptedDriver._plugin_capabilities,
    "Probe": lambda driver, _: None,
    "ControllerGetCapabilities": lambda driver, _: _rpc_capabilities(driver.controller),
    "CreateVolume": ScriptedDriver._create,
    "DeleteVolume": ScriptedDriver._delete,
    "ValidateVolumeCapabilities": lambda driver, request: {
        "confirmed": {"volume_capabilities": request.volume_capabilities}
    },
    "ControllerGetVolume": lambda driver, request: {"volume": driver._volume(request.volume_id)},
    "ListVolumes": lambda driver, _: {"entries": [{"volume": driver._volume(name)} for name in list(driver.sizes)]},
    "ControllerPublishVolume": lambda driver, request: {"publish_context": {"attached": request.volume_id}},
    "ControllerUnpublishVolume": lambda driver, _: None,
    EXPAND: ScriptedDriver._expand,
    MODIFY: ScriptedDriver._modify,
    "NodeGetCapabilities": lambda driver, _: _rpc_capabilities(driver.node),
    "NodeGetInfo": lambda driver, _: {
        "node_id": "node1",
        "accessible_topology": driver.topology and {"segments": driver.topology},
    },
    "NodeStageVolume": ScriptedDriver._stage,
    "NodeUnstageVolume": ScriptedDriver._unstage,
    "NodePublishVolume": ScriptedDriver._publish,
    "NodeUnpublishVolume": ScriptedDriver._unpublish,
    NODE_EXPAND: ScriptedDriver._expand_on_node,
    "NodeGetVolumeStats": ScriptedDriver._stats,
}
