"""The private driver that a host command starts for itself. It leaves out Typer, to start quickly."""

import argparse
import os
import sys
import threading
from contextlib import suppress

from volgrow.core.errors import VolgrowError
from volgrow.core.text import printable
from volgrow.driver.server import serve
from volgrow.driver.settings import read_settings


def _stop_when_stdin_closes(stop: threading.Event) -> None:
    with suppress(OSError):
        while os.read(sys.stdin.fileno(), 4096):
            pass
    stop.set()


def _announce() -> None:
    with suppress(BrokenPipeError):  # the command is already gone
        os.write(sys.stdout.fileno(), b"ready\n")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m volgrow.driver", description=__doc__)
    parser.add_argument("--endpoint", required=True)
    parser.add_argument("--exit-with-stdin", action="store_true")
    for flag in ("--state-dir", "--expansion", "--default-fs", "--max-volume-size", "--min-free"):
        parser.add_argument(flag)
    options = vars(parser.parse_args())
    endpoint, stop = options.pop("endpoint"), threading.Event()
    if options.pop("exit_with_stdin"):
        threading.Thread(target=_stop_when_stdin_closes, args=[stop], daemon=True).start()
    try:
        serve(endpoint, read_settings(**options), _announce, stop)
    except VolgrowError as error:
        print(printable(str(error)), file=sys.stderr)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
