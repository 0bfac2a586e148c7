"""What went wrong with a request to the API server, as one plain line that keeps the server's own words."""

import re
from enum import Enum, auto
from http import HTTPStatus

import msgspec

from volgrow.core.errors import ExitCode, VolgrowError
from volgrow.core.text import one_line

_MAX_PAGE_BYTES = 4000
_DENIED = re.compile(
    r'User "(?P<user>.*?)" cannot (?P<verb>\w+) resource "(?P<resource>[^"]+)" in API group "[^"]*"'
    r'(?: in the namespace "(?P<namespace>[^"]+)"| at the cluster scope)?(?:: (?P<reason>.+))?'
)


class ApiAccess(Enum):
    READ = auto()
    WRITE = auto()


class ApiError(VolgrowError):
    """A failed request. `status` is 0 if there was no answer; `detail` is the server's message as it was sent."""

    def __init__(self, message: str, access: ApiAccess, *, status: int = 0, reason: str = "", detail: str = "") -> None:
        super().__init__(one_line(message))
        self.status = status
        self.reason = reason
        self.detail = detail
        self.missing_permission: str | None = None  # such as "patch persistentvolumeclaims/status"
        self.retry_after_seconds: float | None = None
        self.may_have_applied = access is ApiAccess.WRITE and status >= HTTPStatus.INTERNAL_SERVER_ERROR
        self.exit_code = _exit_code(status, access)

    @property
    def is_not_found(self) -> bool:
        return self.status == HTTPStatus.NOT_FOUND

    @property
    def is_conflict(self) -> bool:
        """The object has changed since it was read or, for a create, exists already."""
        return self.status == HTTPStatus.CONFLICT

    @property
    def is_race(self) -> bool:
        """Another writer created, changed or deleted the object first."""
        return self.is_conflict or self.is_not_found

    @property
    def is_other_object(self) -> bool:
        """The patch named a UID, and the name now belongs to another object."""
        return self.status == HTTPStatus.UNPROCESSABLE_ENTITY and "metadata.uid" in self.detail

    @property
    def is_transient(self) -> bool:
        return self.status in (0, HTTPStatus.TOO_MANY_REQUESTS) or self.status >= HTTPStatus.INTERNAL_SERVER_ERROR

    @property
    def needs_relist(self) -> bool:
        """The server no longer has the version that was asked for, or has not reached it."""
        return self.status == HTTPStatus.GONE or "too large resource version" in self.detail.lower()


class GarbledReply(ApiError):
    """The answer cannot be read, so a watch that was resumed would fail in the same place."""

    def __init__(self, action: str, problem: str) -> None:
        message = f"cannot {action}: the reply is not what Kubernetes sends ({problem})"
        super().__init__(message, ApiAccess.READ, detail=problem)


class _Status(msgspec.Struct):
    message: str
    reason: str = ""
    code: int = HTTPStatus.INTERNAL_SERVER_ERROR


def _exit_code(status: int, access: ApiAccess) -> ExitCode:
    if status in (0, HTTPStatus.UNAUTHORIZED):
        return ExitCode.CANNOT_LOOK
    if access is ApiAccess.WRITE or status == HTTPStatus.NOT_FOUND:
        return ExitCode.FAILED
    return ExitCode.BAD_INPUT if status == HTTPStatus.BAD_REQUEST else ExitCode.CANNOT_LOOK


def error_from_reply(action: str, access: ApiAccess, status: int | None, body: bytes) -> ApiError:
    """Read a Status object, or whatever a proxy sent instead. Inside a watch, only the body has a status."""
    try:
        said = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, UnicodeDecodeError):
        text = body[:_MAX_PAGE_BYTES].decode(errors="replace")
        said = _Status(f"HTTP {status}: {re.sub(r'<[^<>]*>', ' ', text)}".strip(": "))
    status = status or said.code
    denied = _DENIED.search(said.message) if status == HTTPStatus.FORBIDDEN else None
    if status == HTTPStatus.UNAUTHORIZED:
        message = "Kubernetes rejected the credentials, which may have expired; log in to the cluster again"
    elif denied:
        where = f"in namespace {denied['namespace']}" if denied["namespace"] else "across the cluster"
        message = f"{denied['user']} may not {denied['verb']} {denied['resource']} {where}"
        # An authorizer such as GKE Autopilot's refuses whatever RBAC grants.
        message += f"; the server says: {denied['reason']}" if denied["reason"] else "; grant that permission"
    else:
        message = f"cannot {action}: {said.message}"
    error = ApiError(message, access, status=status, reason=said.reason, detail=said.message)
    if denied:
        error.missing_permission = f"{denied['verb']} {denied['resource']}"
    return error
