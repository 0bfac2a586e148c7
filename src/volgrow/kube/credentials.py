"""The token and TLS settings for the next request, kept fresh as files rotate and plugins' grants expire."""

import asyncio
import contextlib
import logging
import math
import os
import ssl
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from volgrow.core.text import decode_text
from volgrow.kube.config import SERVICE_ACCOUNT, ClusterConfig, Pem
from volgrow.kube.errors import ApiAccess, ApiError
from volgrow.kube.exec_plugin import run_plugin
from volgrow.service.tls import client_context

log = logging.getLogger(__name__)

_REREAD_SECONDS = 60
_EXPIRY_MARGIN_SECONDS = 10


@dataclass(frozen=True, slots=True)
class _TlsMaterial:
    authority: bytes | None
    certificate: bytes | None
    key: bytes | None = field(repr=False)


@dataclass(frozen=True, slots=True)
class Credential:
    token: str = field(repr=False)
    # Connections are pooled by context, so a new one leaves requests that are under way alone.
    tls: ssl.SSLContext


def _unusable(problem: str) -> ApiError:
    return ApiError(f"cannot log in to Kubernetes: {problem}", ApiAccess.READ)


def _content(source: Pem | None) -> bytes | None:
    try:
        return source.read_bytes() if isinstance(source, Path) else source
    except (OSError, ValueError) as error:
        problem = f"cannot read {source!s}: {getattr(error, 'strerror', error)}"
        if isinstance(error, FileNotFoundError) and Path(error.filename).parent == SERVICE_ACCOUNT:
            problem += "; set automountServiceAccountToken: true in the pod"
        raise _unusable(problem) from error


@contextlib.contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """OpenSSL loads keys only by path. A pipe has one, and keeps the key off the disk."""
    if sys.platform == "win32":  # its pipes have none, and its temporary folder is the user's own
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "pem").write_bytes(data)
            yield str(Path(folder, "pem"))
        return
    reader, writer = os.pipe()
    try:
        with os.fdopen(writer, "wb", buffering=0) as pipe:
            os.set_blocking(writer, False)
            pipe.write(data)
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)


def _trust(context: ssl.SSLContext, authority: bytes | None) -> None:
    try:
        if authority is None:
            context.load_default_certs()
        else:
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
    except (ssl.SSLError, ValueError) as error:
        raise _unusable("the certificate authority is not a PEM certificate") from error


def _tls_context(material: _TlsMaterial, config: ClusterConfig) -> ssl.SSLContext:
    context = client_context(verify=config.verify)
    if config.verify:
        _trust(context, material.authority)
    if material.certificate and material.key:
        try:
            with _as_file(material.certificate) as certificate, _as_file(material.key) as key:
                context.load_cert_chain(certificate, key, password="")
        except OSError as error:
            raise _unusable("the client certificate and key are not a matching, unencrypted PEM pair") from error
    return context


class Credentials:
    def __init__(self, config: ClusterConfig) -> None:
        self._config = config
        self._current: Credential | None = None
        self._material: _TlsMaterial | None = None
        self._fresh_until = -math.inf  # by the wall clock, in which plugins state their expiry
        self._loading: asyncio.Task[Credential] | None = None

    async def get(self) -> Credential:
        if self._current and time.time() < self._fresh_until:
            return self._current
        # All callers share one run, and one that gives up does not abort it for the others.
        if self._loading is None or self._loading.done():
            self._loading = asyncio.create_task(self._load(), name="load-credentials")
            self._loading.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._loading)

    async def replace(self, rejected: Credential) -> bool:
        """After a 401: look for other credentials, and say whether there are any."""
        if self._current is rejected:
            self._fresh_until = -math.inf
        return await self.get() != rejected

    async def close(self) -> None:
        if self._loading:
            self._loading.cancel()
            await asyncio.wait([self._loading])

    async def _load(self) -> Credential:
        try:
            self._current, self._fresh_until = await self._read()
        except ApiError as error:
            if self._current is None or self._config.login.plugin:
                raise
            # A certificate and its key are rarely replaced in the same instant.
            log.warning("Keeping the previous credentials", extra={"error": str(error)})
            self._fresh_until = time.time() + _REREAD_SECONDS
        return self._current

    async def _read(self) -> tuple[Credential, float]:
        login = self._config.login
        material = _TlsMaterial(_content(self._config.authority), _content(login.certificate), _content(login.key))
        token, fresh_until = login.token, time.time() + _REREAD_SECONDS
        if login.token_file:
            token = decode_text(_content(login.token_file) or b"", str(login.token_file)).strip()
            if not token:
                raise _unusable(f"{login.token_file} is empty")
        elif login.plugin and not token and not material.certificate:
            issued = await run_plugin(login.plugin, material.authority)
            token, expiry = issued.token, issued.expiration_timestamp
            material = _TlsMaterial(
                material.authority, issued.client_certificate_data.encode(), issued.client_key_data.encode()
            )
            fresh_until = math.inf
            if expiry:
                left = expiry.timestamp() - time.time()
                fresh_until = expiry.timestamp() - min(_EXPIRY_MARGIN_SECONDS, left / 2)
        if not (token.isascii() and token.isprintable()):
            raise _unusable("the token holds a line break or another character that no token has")
        unchanged = self._current if material == self._material else None
        tls = unchanged.tls if unchanged else _tls_context(material, self._config)
        self._material = material
        return Credential(token, tls), fresh_until
