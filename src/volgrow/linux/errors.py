"""How work on a device or a mount fails."""

from volgrow.core.errors import Refused
from volgrow.core.failures import Code


class CallFailed(Refused):
    """The built-in driver sends this to the caller as a gRPC status."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


class ToolMissing(CallFailed):
    """A program that the work needs is not installed."""
