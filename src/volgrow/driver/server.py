"""Serving the three services on a socket."""

import logging
import os
import re
import signal
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import quote

# Read as gRPC loads: keep its own log off stderr, and its fork hooks away from the tools that we start.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import grpc

from volgrow.core.errors import Refused
from volgrow.core.failures import Code
from volgrow.core.text import printable
from volgrow.csi import csi_pb2
from volgrow.csi.terms import socket_path
from volgrow.driver.controller import ControllerService
from volgrow.driver.identity import IdentityService
from volgrow.driver.node import NodeService
from volgrow.driver.settings import DriverSettings
from volgrow.linux.errors import CallFailed

_WORKERS = 64  # a long e2fsck holds one, and probes must still be answered
_FINISH_SECONDS = 3600
_STATUS = {status.value[0]: status for status in grpc.StatusCode}
_CHANGES_SOMETHING = re.compile("(Create|Delete|[Ss]tage|[Pp]ublish|Expand)Volume$")

log = logging.getLogger(__name__)


def _handler(name: str, method: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    """The one place where an exception becomes a status. No request is logged, since it may hold secrets."""

    def handle(request: Any, context: Any) -> Any:
        volume = printable(getattr(request, "volume_id", "") or getattr(request, "name", ""))[:128]
        try:
            reply = method(request)
        except CallFailed as error:
            code, message = error.code, printable(str(error))
        except OSError as error:
            code = Code.PERMISSION_DENIED if isinstance(error, PermissionError) else Code.INTERNAL
            message = printable(f"{error.filename or name}: {error.strerror}")
        else:
            if _CHANGES_SOMETHING.search(name):
                log.info("%s %r: OK", name, volume)
            return reply
        log.info("%s %r: %s: %s", name, volume, code.label, message)
        return context.abort(_STATUS[code], message)

    return handle


def _service(implementation: object) -> grpc.GenericRpcHandler:
    """Serve NodeGetInfo with `Node.node_get_info`, and so on. gRPC answers UNIMPLEMENTED for the rest."""
    service = csi_pb2.DESCRIPTOR.services_by_name[type(implementation).__name__.removesuffix("Service")]
    handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}
    for rpc in service.methods:
        if method := getattr(implementation, re.sub("(?<!^)(?=[A-Z])", "_", rpc.name).lower(), None):
            handlers[rpc.name] = grpc.unary_unary_rpc_method_handler(
                _handler(rpc.name, method),
                getattr(csi_pb2, rpc.input_type.name).FromString,
                getattr(csi_pb2, rpc.output_type.name).SerializeToString,
            )
    return grpc.method_handlers_generic_handler(service.full_name, handlers)


def _claim_socket(path: Path) -> None:
    """Remove a socket that a killed driver left, but neither a live one nor any other file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            if probe.connect_ex(str(path)) == 0:
                raise Refused(f"another program is listening on {path}; stop it, or choose another endpoint")
        path.unlink()
    elif path.exists():
        raise Refused(f"{path} exists and is not a socket; choose another endpoint")


def serve(endpoint: str, settings: DriverSettings, on_ready: Callable[[], None], stop: threading.Event) -> None:
    """Serve until `stop` is set or SIGINT or SIGTERM arrives, then finish the calls in flight."""
    path = Path(socket_path(endpoint))
    try:
        for folder in (settings.images.parent, settings.images):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        _claim_socket(path)
    except OSError as error:
        raise Refused(f"the driver cannot use {error.filename}: {error.strerror}") from error
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with ThreadPoolExecutor(_WORKERS) as workers:
        server = grpc.server(
            workers, [_service(kind(settings)) for kind in (IdentityService, ControllerService, NodeService)]
        )
        umask = os.umask(0o177)  # whoever can connect can mount anything anywhere
        try:
            server.add_insecure_port(f"unix://{quote(str(path))}")
        except RuntimeError as error:
            raise Refused(f"the driver cannot listen on {path}; check that its folder is writable") from error
        finally:
            os.umask(umask)
        server.start()
        try:
            on_ready()
            # A signal may land on one of gRPC's threads, and then nothing else would wake this one.
            while not stop.wait(0.5):
                pass
        finally:
            server.stop(_FINISH_SECONDS).wait()
