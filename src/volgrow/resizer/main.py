"""The entry point of `volgrow resizer` and `csi-resizer`. Exit codes are external-resizer's."""

import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from volgrow.core.errors import BadInput, ExitCode, VolgrowError, require_linux
from volgrow.core.text import printable
from volgrow.core.version import __version__
from volgrow.resizer.go_flags import CommandLine, HelpWanted, describe_flags, parse_flags
from volgrow.resizer.settings import FLAGS, ResizerSettings, log_format, settings_from
from volgrow.service.logs import start_logging

log = logging.getLogger(__name__)

_NOTHING_TO_DO = 255
_AUTHORITIES = "SSL_CERT_FILE"


def _usage() -> str:
    return (
        "Usage: volgrow resizer [FLAG]...\n\n"
        "Grow and modify a CSI driver's volumes as their claims ask. It takes the place, and the flags, of\n"
        f"external-resizer. One dash and two mean the same.\n\n{describe_flags(FLAGS)}\n\n"
        "Example: volgrow resizer --csi-address=/csi/csi.sock --leader-election --wake-kubelet"
    )


def main(argv: list[str] | None = None) -> int:
    try:
        line = parse_flags(sys.argv[1:] if argv is None else argv, FLAGS)
    except HelpWanted:
        print(_usage())
        return ExitCode.DONE
    except BadInput as error:
        print(f"{printable(str(error))}\n\n{_usage()}", file=sys.stderr)
        return ExitCode.BAD_INPUT
    if line.values["version"]:
        print(sys.argv[0], __version__)
        return ExitCode.DONE
    start_logging()
    try:
        require_linux("the resizer")
        return _run(_start(line))
    except VolgrowError as error:
        log.error("Cannot go on", extra={"err": str(error)})
        return ExitCode.FAILED


def _start(line: CommandLine) -> ResizerSettings:
    start_logging(log_format(line.values), line.values["v"], line.values["vmodule"])
    log.info("Starting volgrow resizer", extra={"version": __version__})
    if line.ignored:
        log.warning("Ignoring everything from the first word that is not a flag", extra={"word": line.ignored[0]})
    return settings_from(line.values)


@contextmanager
def _quick_imports() -> Iterator[None]:
    # As it loads, aiohttp parses the system's authorities for default TLS contexts, which our client never uses.
    given = os.environ.get(_AUTHORITIES)
    os.environ[_AUTHORITIES] = os.devnull
    gc.disable()  # what imports build lives for ever, so no collection need walk it, now or later
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        if given is None:
            del os.environ[_AUTHORITIES]
        else:
            os.environ[_AUTHORITIES] = given


def _run(settings: ResizerSettings) -> int:
    with _quick_imports():
        import asyncio

        import uvloop

        from volgrow.resizer.driver import NothingToDo
        from volgrow.resizer.sidecar import run_sidecar

    try:
        uvloop.run(run_sidecar(settings))
    except NothingToDo as error:
        log.error("Cannot go on", extra={"err": str(error)})
        return _NOTHING_TO_DO
    except (asyncio.CancelledError, KeyboardInterrupt):
        log.error("Stopped without finishing the work under way")
        return ExitCode.FAILED
    return ExitCode.DONE
