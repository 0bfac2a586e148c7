"""Run a kubeconfig's credential plugin, as EKS, GKE and AKS require."""

import asyncio
import base64
import contextlib
import os
from datetime import datetime

import msgspec

from volgrow.kube.config import ExecPlugin
from volgrow.kube.errors import ApiAccess, ApiError

_DEADLINE_SECONDS = 60
_INTERACTIVE_DEADLINE_SECONDS = 300  # someone may be logging in through a browser


class Issued(msgspec.Struct, frozen=True, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: Issued


def _failure(plugin: ExecPlugin, problem: str) -> ApiError:
    return ApiError(f"cannot log in to Kubernetes: the credential plugin {plugin.command} {problem}", ApiAccess.READ)


def _environment(plugin: ExecPlugin, authority: bytes | None, *, interactive: bool) -> dict[str, str]:
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.cluster_info is not None:
        trusted = {"certificate-authority-data": base64.b64encode(authority).decode()} if authority else {}
        spec["cluster"] = plugin.cluster_info | trusted
    request = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    return {**os.environ, **dict(plugin.env), "KUBERNETES_EXEC_INFO": request.decode()}


async def _output(plugin: ExecPlugin, authority: bytes | None) -> bytes:
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise _failure(plugin, "needs a terminal")
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=_environment(plugin, authority, interactive=interactive),
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=None if interactive or os.isatty(2) else asyncio.subprocess.PIPE,  # it may show a login address
        )
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise _failure(plugin, f"cannot be run: {reason}. {plugin.install_hint}") from error
    seconds = _INTERACTIVE_DEADLINE_SECONDS if interactive else _DEADLINE_SECONDS
    try:
        output, complaint = await asyncio.wait_for(process.communicate(), seconds)
    except TimeoutError:
        raise _failure(plugin, f"did not finish in {seconds} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                process.kill()
                # Left unreaped, it prints a traceback at exit. Its own children may hold the pipes for longer.
                await asyncio.wait_for(process.wait(), 1)
    if process.returncode:
        said = f": {complaint.decode(errors='replace')}" if complaint else ""
        raise _failure(plugin, f"failed with exit {process.returncode}{said}")
    return output


async def run_plugin(plugin: ExecPlugin, authority: bytes | None) -> Issued:
    try:
        reply = msgspec.json.decode(await _output(plugin, authority), type=_ExecCredential)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise _failure(plugin, f"did not print an ExecCredential: {error}") from None
    if reply.api_version != plugin.api_version:
        raise _failure(plugin, f"answered with {reply.api_version}, but the kubeconfig asks for {plugin.api_version}")
    if not (reply.status.token or (reply.status.client_certificate_data and reply.status.client_key_data)):
        raise _failure(plugin, "gave neither a token nor a certificate with its key")
    return reply.status
