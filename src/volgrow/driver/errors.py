"""How a call to this driver fails."""

from volgrow.core.errors import Refused
from volgrow.core.failures import Code


class CallFailed(Refused):
    """The server sends this to the caller as a gRPC status."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code
