"""The connection to a driver. Every call has a deadline, and no secret comes back in an error."""

import asyncio
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

# gRPC reads these as it loads. It would log to stderr, and hook every fork although we only fork to exec.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import grpc
from google.protobuf.message import Message

from volgrow.core.failures import Code
from volgrow.core.text import redact, shorten
from volgrow.csi import csi_pb2
from volgrow.csi.terms import DriverError, socket_path

Reply = TypeVar("Reply", bound=Message)

_MAX_DETAILS = 2000
_PATHS = {
    method.input_type.name: f"/{service.full_name}/{method.name}"
    for service in csi_pb2.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
_OPTIONS = (
    ("grpc.default_authority", "localhost"),  # Go servers refuse a socket's path there
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),  # whether to repeat a call is the state machine's decision
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.client_idle_timeout_ms", 2**31 - 1),
    ("grpc.max_metadata_size", 2**20),  # a longer error would lose its code
    ("grpc.max_receive_message_length", 2**26),
)


@dataclass(frozen=True, slots=True)
class FinishedCall:
    path: str  # such as /csi.v1.Controller/ControllerExpandVolume
    code: Code
    seconds: float


def _sensitive_values(request: Any) -> list[str]:
    values = list(getattr(request, "secrets", {}).values())
    capabilities = [*getattr(request, "volume_capabilities", ())]
    if hasattr(request, "volume_capability"):
        capabilities.append(request.volume_capability)
    return values + [flag for capability in capabilities for flag in capability.mount.mount_flags]


def without_secrets(text: str, sensitive: Iterable[str]) -> str:
    """Make a driver's words safe to store and show."""
    return shorten(redact(text, sensitive), _MAX_DETAILS)


class Channel:
    """Reconnects by itself. While the driver is absent, a call fails at once as UNAVAILABLE."""

    def __init__(
        self, endpoint: str, timeout_seconds: float, observe: Callable[[FinishedCall], None] | None = None
    ) -> None:
        self._channel = grpc.aio.insecure_channel(f"unix://{quote(socket_path(endpoint))}", _OPTIONS)
        self._timeout_seconds = timeout_seconds
        self._observe = observe

    async def close(self) -> None:
        await self._channel.close(None)

    async def wait_until_connected(self) -> None:
        await self._channel.channel_ready()

    async def wait_until_lost(self) -> None:
        await self._channel.wait_for_state_change(grpc.ChannelConnectivity.READY)

    async def call(self, request: Message, reply_type: type[Reply], sensitive: Iterable[str] = ()) -> Reply:
        """Call the method that takes this request. `sensitive` adds to the secrets and flags that it holds."""
        path = _PATHS[request.DESCRIPTOR.name]
        method = self._channel.unary_unary(path, type(request).SerializeToString, reply_type.FromString)
        started, code = time.monotonic(), Code.OK
        try:
            reply: Reply | None = await method(request, timeout=self._timeout_seconds)
            if reply is not None:
                return reply
            code, details = Code.UNAVAILABLE, "the driver's reply could not be decoded"
        except grpc.aio.AioRpcError as error:
            code = Code(error.code().value[0])
            details = without_secrets(error.details() or "", [*sensitive, *_sensitive_values(request)])
        except asyncio.CancelledError:
            code = Code.CANCELLED
            raise
        finally:
            if self._observe:
                self._observe(FinishedCall(path, code, time.monotonic() - started))
        # Raised outside the handler, because gRPC's own error holds the unredacted text.
        raise DriverError(path.rpartition("/")[2], code, details)
