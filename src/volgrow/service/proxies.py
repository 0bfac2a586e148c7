"""Which HTTP proxy leads to a server, by the rules that programs written in Go follow."""

import ipaddress
import os
from urllib.parse import urlsplit

from volgrow.core.errors import BadInput

_DEFAULT_PORTS = {"http": 80, "https": 443}


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(server: str) -> bool:
    host = urlsplit(server).hostname or ""
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def _exempts(entry: str, host: str, port: int | None) -> bool:
    if address := _address(host):
        try:
            return address in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            pass
    domain = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
    return entry == "*" or host == domain or host.endswith(f".{domain}")


def proxy_for(server: str, configured: str | None = None) -> str | None:
    """The configured proxy, else the environment's. NO_PROXY may hold networks, as it usually does in a pod."""
    parts = urlsplit(server)
    proxy = configured
    if not proxy and not is_loopback(server):
        exempt = (os.environ.get("NO_PROXY") or os.environ.get("no_proxy", "")).lower().replace(",", " ").split()
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
        if not any(_exempts(entry, parts.hostname or "", port) for entry in exempt):
            proxy = os.environ.get(f"{parts.scheme.upper()}_PROXY") or os.environ.get(f"{parts.scheme}_proxy")
    if not proxy:
        return None
    scheme, found, _ = proxy.partition("://")
    if found and scheme not in ("http", "https"):
        raise BadInput(f"{scheme} proxies are not supported; use an HTTP proxy")
    return proxy if found else f"http://{proxy}"
