"""Logs of long-running commands, on stderr, in the text and JSON formats of Kubernetes components.

Modules use the standard library's loggers, with a constant message and fields:

    log.info("Expansion finished", extra={"claim": key, "bytes": size})
"""

import json
import logging
import sys
import time
from collections.abc import Sequence
from enum import StrEnum
from fnmatch import fnmatchcase

from volgrow.core.text import printable

TRACE = 5  # the level below DEBUG, for each call to a peer

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_VERBOSITY_OF_LEVEL = {logging.DEBUG: 4, TRACE: 5}


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def _level(verbosity: int) -> int:
    return min([logging.INFO, *(level for level, needed in _VERBOSITY_OF_LEVEL.items() if verbosity >= needed)])


def _fields(record: logging.LogRecord) -> dict[str, object]:
    return {name: value for name, value in vars(record).items() if name not in _STANDARD_ATTRIBUTES}


def _quoted(value: object) -> str:
    """One line whatever the value holds, so that a driver's words cannot pass for a log entry."""
    return printable(json.dumps(value, ensure_ascii=False, default=str))


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        severity = record.levelname[0] if record.levelno in (logging.WARNING, logging.ERROR) else "I"
        when = time.strftime("%m%d %H:%M:%S", time.localtime(record.created))
        header = f"{severity}{when}.{int(record.created % 1 * 1e6):06} {record.process:7}"
        fields = "".join(f" {name}={_quoted(value)}" for name, value in _fields(record).items())
        line = f"{header} {record.filename}:{record.lineno}] {_quoted(record.getMessage())}{fields}"
        return f"{line}\n{printable(self.formatException(record.exc_info))}" if record.exc_info else line


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "ts": record.created * 1000,
            "caller": f"{record.filename}:{record.lineno}",
            "msg": record.getMessage(),
        }
        if record.levelno < logging.ERROR:  # Kubernetes marks an error by the absence of a verbosity
            entry["v"] = _VERBOSITY_OF_LEVEL.get(record.levelno, 0)
        if record.exc_info:
            entry["stacktrace"] = self.formatException(record.exc_info)
        return json.dumps(entry | _fields(record), default=str)


def start_logging(
    log_format: LogFormat = LogFormat.TEXT, verbosity: int = 0, by_module: Sequence[tuple[str, int]] = ()
) -> None:
    """Verbosity 4 adds decisions and 5 adds calls. `by_module` raises it for the files that match a pattern."""

    def is_wanted(record: logging.LogRecord) -> bool:
        raised = next((level for pattern, level in by_module if fnmatchcase(record.module, pattern)), 0)
        return record.levelno >= _level(max(verbosity, raised))

    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter() if log_format is LogFormat.JSON else _TextFormatter())
    handler.addFilter(is_wanted)
    # Libraries stay at warnings, since their debug output can hold headers and request bodies.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("volgrow").setLevel(_level(max([verbosity, *(level for _, level in by_module)])))
