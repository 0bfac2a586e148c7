"""Results on stdout and everything else on stderr. All text passes through here, so none can drive the terminal."""

import json
import os
import re
import signal
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from volgrow.cli.options import Format
from volgrow.core.changes import Action, Change
from volgrow.core.diagnosis.report import Report, State
from volgrow.core.errors import ExitCode, Refused
from volgrow.core.fields import change_fields
from volgrow.core.sizes import format_size
from volgrow.core.text import printable

_COLOURS = {"ready": "green", "growing": "cyan", "waiting": "yellow", "failed": "bold red"}


def _write(text: str, stream: TextIO | None) -> None:
    if stream is None:  # closed by the caller
        return
    try:
        stream.write(printable(text).encode(stream.encoding, "backslashreplace").decode(stream.encoding) + "\n")
        stream.flush()
    except OSError:
        # Or Python would try the buffered text again as it exits, and change the exit status.
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        raise


def say(text: str) -> None:
    try:
        _write(text, sys.stdout)
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)  # as other tools end under `| head`
    except OSError as error:
        raise Refused(f"cannot print the result: {error.strerror}; any change that was made stands") from error


def note(text: str) -> None:
    with suppress(OSError):  # the log may be on the very disk that is full
        _write(text, sys.stderr)


def print_json(value: object, indent: int | None = 2) -> None:
    say(json.dumps(value, indent=indent))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Never wraps or cuts a cell, so that a name can be copied and a line can be searched."""
    table = [header, *([re.sub("[\t\n]", " ", printable(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [[cell.ljust(width + 2) for cell, width in zip(row, widths, strict=True)] for row in table]
    if not (sys.stdout and sys.stdout.isatty()) or os.environ.get("NO_COLOR"):
        say("\n".join("".join(line).rstrip() for line in lines))
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True)
    for line in lines:
        cells = zip(header, line, strict=True)
        text = Text.assemble(
            *((cell, _COLOURS.get(cell.strip(), "") if name == "STATE" else "") for name, cell in cells)
        )
        text.rstrip()
        console.print(text, style="bold" if line is lines[0] else None)


def size_text(size_bytes: int | None) -> str:
    return "-" if size_bytes is None else format_size(size_bytes)


def exit_code(reports: Iterable[Report]) -> ExitCode:
    states = {report.state for report in reports}
    if State.FAILED in states:
        return ExitCode.FAILED
    return ExitCode.DONE if states <= {State.READY} else ExitCode.UNFINISHED


def _change_line(change: Change) -> str:
    view, plan, action = change.report.view, change.plan, change.action
    before = plan.view.capacity_bytes if plan else None
    after = plan.size_bytes if plan and (change.is_dry_run or action is Action.REQUESTED) else view.capacity_bytes
    size = format_size(after) if after else "size unknown"
    is_larger = bool(before and after and after > before)
    if action is Action.FAILED:
        return f"{view.target}: failed" + (f", {'now' if is_larger else 'still'} {size}" if after else "")
    if before and is_larger:
        size = f"{format_size(before)} -> {size}"
    return f"{view.target}: {action.replace('-', ' ')}, {size}"


def print_changes(changes: Sequence[Change], output: Format) -> ExitCode:
    """Print what was done, then why anything is unfinished. Returns the command's exit status."""
    from volgrow.cli.findings import print_explanation

    if output is Format.JSON:
        print_json([change_fields(change) for change in changes])
    for change in changes:
        if output is Format.TABLE:
            say(_change_line(change))
        if change.error:
            note(f"error: {change.error}")
        elif (change.report.cause or change.timed_out) and not change.is_dry_run:
            print_explanation(change.report, note)
        else:
            for phrase in change.report.view.unseen:
                note(f"{change.report.view.target}: not seen: {phrase}")
    if any(change.error and change.action is Action.FAILED for change in changes):
        return ExitCode.FAILED
    return exit_code(change.report for change in changes if not change.is_dry_run)
