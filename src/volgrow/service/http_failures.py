"""Why an HTTP request got no answer."""

import os

import aiohttp

NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
NO_ANSWER = (aiohttp.ClientError, OSError)  # TimeoutError is an OSError


def describe_failure(error: Exception) -> str:
    """In our own words, since the library's may quote headers or a proxy's password."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return f"its certificate is not trusted ({getattr(error.certificate_error, 'verify_message', 'invalid')})"
        case aiohttp.ClientSSLError():
            return f"the TLS handshake failed ({getattr(error.os_error, 'reason', 'no reason given')})"
        case aiohttp.ClientConnectorDNSError():
            return f"the name {error.host} cannot be resolved"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered HTTP {error.status}"
        case TimeoutError():
            return "it did not answer in time"
        case aiohttp.ClientConnectorError() if error.errno:
            via = "the proxy: " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
            return via + os.strerror(error.errno).lower()
        case aiohttp.InvalidURL():
            return "its address, or that of the proxy, is not a URL"
    return "the connection broke"
