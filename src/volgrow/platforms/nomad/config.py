"""Where Nomad is and how to sign in, from the variables that the nomad command reads."""

import base64
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from volgrow.core.errors import BadInput
from volgrow.service.tls import client_context

_DEFAULT_ADDRESS = "http://127.0.0.1:4646"
_HOST = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?|[0-9a-f.]*:[0-9a-f:.]+")  # a name, IPv4 or IPv6
_TRUE = ("1", "t", "T", "true", "TRUE", "True")


@dataclass(frozen=True, slots=True, kw_only=True)
class NomadConfig:
    origin: str  # scheme, host and port
    socket: str | None
    namespace: str
    region: str | None
    token: str | None = field(repr=False)
    basic_login: str | None = field(repr=False)  # base64, for a proxy in front of Nomad
    tls: ssl.SSLContext | None
    tls_server_name: str | None

    @property
    def address(self) -> str:
        """For messages: it holds no password."""
        return f"unix://{self.socket}" if self.socket else self.origin


def load_config(environment: Mapping[str, str]) -> NomadConfig:
    given = {name: value for name, value in environment.items() if name.startswith("NOMAD_") and value}
    origin, socket, login = _split_address(given.get("NOMAD_ADDR", _DEFAULT_ADDRESS).strip())
    login = given.get("NOMAD_HTTP_AUTH", login)
    if login is not None:
        login = login if ":" in login else f"{login}:"
        login = base64.b64encode(login.encode(errors="surrogateescape")).decode()
    token = given.get("NOMAD_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise BadInput("NOMAD_TOKEN holds characters that no token has; set it to the token's Secret ID alone")
    is_tls = origin.startswith("https:")
    return NomadConfig(
        origin=origin,
        socket=socket,
        namespace=given.get("NOMAD_NAMESPACE", "default"),
        region=given.get("NOMAD_REGION"),
        token=token or None,
        basic_login=login,
        tls=_tls_context(given) if is_tls else None,
        tls_server_name=given.get("NOMAD_TLS_SERVER_NAME") if is_tls else None,
    )


def _split_address(address: str) -> tuple[str, str | None, str | None]:
    """The origin, the socket's path, and any user and password. Like the nomad command, we ignore a URL's path."""
    if address.startswith("unix://") and (socket := address.removeprefix("unix://")):
        return "http://localhost", socket, None
    try:
        parts = urlsplit(address)
        is_url = parts.scheme in ("http", "https") and bool(_HOST.fullmatch(parts.hostname or "")) and parts.port != 0
    except ValueError:
        is_url = False
    if not is_url:
        raise BadInput("NOMAD_ADDR is not an address; write http://HOST:4646, https://HOST:4646 or unix:///PATH")
    login, _, host = parts.netloc.rpartition("@")
    return f"{parts.scheme}://{host}", None, unquote(login) or None


def _tls_context(given: Mapping[str, str]) -> ssl.SSLContext:
    verify = given.get("NOMAD_SKIP_VERIFY") not in _TRUE
    context = client_context(verify=verify)
    if verify and (variable := next((name for name in ("NOMAD_CACERT", "NOMAD_CAPATH") if name in given), None)):
        _trust(context, variable, Path(given[variable]))
    elif verify:
        context.load_default_certs()
    certificate, key = given.get("NOMAD_CLIENT_CERT"), given.get("NOMAD_CLIENT_KEY")
    if bool(certificate) != bool(key):
        raise BadInput("set both NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY, or neither")
    if certificate:
        try:
            context.load_cert_chain(certificate, key, password="")  # with no password given, OpenSSL would prompt
        except OSError as error:
            problem = _problem(error, "not a PEM certificate and its unencrypted key")
            raise BadInput(f"cannot use NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY: {problem}") from error
    return context


def _trust(context: ssl.SSLContext, variable: str, path: Path) -> None:
    """Every file of a folder counts, whatever its name. OpenSSL alone would look only for hashed names."""
    try:
        for file in [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]:
            context.load_verify_locations(file)
    except OSError as error:
        raise BadInput(f"cannot use {variable}: {_problem(error, 'not PEM certificates')}") from error


def _problem(error: OSError, if_unparsable: str) -> str:
    return if_unparsable if isinstance(error, ssl.SSLError) else str(error.strerror).lower()
