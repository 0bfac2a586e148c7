"""Checking a server's certificate as programs written in Go do, so that what works with their commands works here."""

import ssl


def client_context(*, verify: bool) -> ssl.SSLContext:
    """It trusts no authority yet."""
    # Not the default context: from Python 3.13 it rejects the authorities of older clusters, which Go accepts.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # an intermediate authority is enough
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
