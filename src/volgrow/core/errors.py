"""The one way to report a predictable failure. A message names the object, the cause and the way out."""

import sys
from enum import IntEnum


class ExitCode(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    UNFINISHED = 3
    CANNOT_LOOK = 4


class VolgrowError(Exception):
    """A failure that the user can act on. `cause` is an id from the table of causes, where one fits."""

    exit_code = ExitCode.FAILED
    has_printed_results = False  # of a run that failed partway. Stdout holds only one JSON document

    def __init__(self, message: str, *, cause: str | None = None) -> None:
        super().__init__(message)
        self.cause = cause


class Refused(VolgrowError):
    """The request was understood, and was refused or failed."""


class NotFound(Refused):
    """The target does not exist."""


class BadInput(VolgrowError):
    """Bad usage or a bad file. Nothing was changed."""

    exit_code = ExitCode.BAD_INPUT


class Unfinished(VolgrowError):
    """The request was accepted, and running the command again carries on with it."""

    exit_code = ExitCode.UNFINISHED


class CannotLook(VolgrowError):
    """The platform is unreachable, or does not let us read."""

    exit_code = ExitCode.CANNOT_LOOK


def require_linux(what: str) -> None:
    if getattr(sys, "frozen", False):
        raise BadInput(f"{what} needs volgrow's Python package, on Linux. This archive is only the kubectl plugin")
    if not sys.platform.startswith("linux"):
        raise BadInput(f"{what} needs Linux. Here volgrow can work on Kubernetes, on Nomad and on pasted text")
