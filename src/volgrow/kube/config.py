"""How to reach one cluster, from a kubeconfig or from the pod's service account."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from volgrow.core.errors import BadInput, CannotLook

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

Pem = bytes | Path  # a file is read again when it may have changed


@dataclass(frozen=True, slots=True, kw_only=True)
class ExecPlugin:
    api_version: str
    command: str
    args: tuple[str, ...] = field(default=(), repr=False)
    env: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    install_hint: str = ""
    interactive_mode: str = "IfAvailable"
    cluster_info: dict[str, object] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Login:
    token: str = field(default="", repr=False)
    token_file: Path | None = None
    certificate: Pem | None = None
    key: Pem | None = field(default=None, repr=False)
    plugin: ExecPlugin | None = None
    impersonation: tuple[tuple[str, str], ...] = ()  # as headers


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterConfig:
    server: str
    namespace: str = "default"
    authority: Pem | None = None
    verify: bool = True
    tls_server_name: str | None = None
    proxy_url: str | None = field(default=None, repr=False)  # it may hold a password
    compress: bool = True
    login: Login = Login()


def server_url(text: str) -> str:
    """Check a server's address. A bare host means HTTPS, and a path is kept, as Rancher needs."""
    url = text.strip().rstrip("/")
    url = url if "://" in url else f"https://{url}"
    try:
        parts = urlsplit(url)
        plain = url.isprintable() and " " not in url and not (parts.username or parts.query or parts.fragment)
        if plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            parts.hostname.encode("idna")
            return url
    except ValueError:
        pass
    raise BadInput(f"{text.rpartition('@')[2]!r} is not the address of an API server, such as https://HOST:6443")


def pod_namespace() -> str:
    """The namespace that this process runs in."""
    if name := os.environ.get("POD_NAMESPACE"):
        return name
    try:
        return (SERVICE_ACCOUNT / "namespace").read_text().strip() or "default"
    except OSError:
        return "default"


def is_in_cluster() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST") and os.environ.get("KUBERNETES_SERVICE_PORT"))


def in_cluster_config() -> ClusterConfig:
    if not is_in_cluster():
        raise CannotLook("KUBERNETES_SERVICE_HOST is not set, so this is not a pod; pass --kubeconfig")
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    return ClusterConfig(
        server=server_url(f"[{host}]:{port}" if ":" in host else f"{host}:{port}"),
        namespace=pod_namespace(),
        authority=SERVICE_ACCOUNT / "ca.crt",
        compress=False,  # on a fast network it only costs the server time
        login=Login(token_file=SERVICE_ACCOUNT / "token"),
    )
