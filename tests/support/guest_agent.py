"""Runs inside the test guest. It reads one JSON request a line from a virtio port, and writes one reply for each."""

import importlib
import json
import os
import sys
import tempfile
import traceback
from pathlib import Path


def volgrow(arguments):
    from volgrow.__main__ import main

    sys.argv = ["volgrow", *arguments]
    try:
        return int(main())
    except SystemExit as ending:
        return int(ending.code or 0)


def become(request, streams):
    """In the child. It never returns."""
    status = 1
    try:
        os.setsid()
        for number, stream in enumerate(streams):
            os.dup2(stream.fileno(), number)
        sys.stdin, sys.stdout, sys.stderr = (os.fdopen(number, mode) for number, mode in enumerate("rww"))
        os.environ.update(request["env"])
        os.setuid(request["user"])
        if "script" in request:
            os.execv("/bin/bash", ["bash", "-euo", "pipefail", "-c", request["script"]])
        status = volgrow(request["volgrow"])
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def serve(request):
    # Emulated imports take seconds, so they are made once and each command is a fork.
    for module in request.get("preload", ()):
        importlib.import_module(module)
    # Files, since a process left in the background would hold a pipe open.
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        os.pwrite(stdin.fileno(), request["stdin"].encode(), 0)
        if (child := os.fork()) == 0:
            become(request, (stdin, stdout, stderr))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return [status, *(os.pread(each.fileno(), 2**22, 0).decode(errors="replace") for each in (stdout, stderr))]


def main():
    [name] = Path("/sys/class/virtio-ports").iterdir()
    port = os.open(f"/dev/{name.name}", os.O_RDWR)
    with os.fdopen(port) as requests, os.fdopen(port, "w", closefd=False) as replies:
        print("[]", file=replies, flush=True)
        for line in requests:
            print(json.dumps(serve(json.loads(line))), file=replies, flush=True)


if __name__ == "__main__":
    main()
