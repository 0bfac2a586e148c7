"""Loaded through PYTHONPATH into a host command and its driver, to note each step and to kill them at one.

Every point is a line in the file CRASH_TRACE. At the point CRASH_AT the command dies; if the point is the
driver's, so does the driver. A driver that outlives its command is left to finish, as it would be in life.
"""

import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

IN_DRIVER = "volgrow.driver" in sys.orig_argv
COMMAND = os.getppid() if IN_DRIVER else os.getpid()
LOOP_CHANGES = {0x4C01: "detach", 0x4C04: "set status", 0x4C07: "set capacity", 0x4C0A: "attach"}


def reach(point):
    trace = Path(os.environ["CRASH_TRACE"])
    earlier = [line for line in trace.read_text().splitlines() if line.startswith(f"{point} #")]
    numbered = f"{point} #{len(earlier) + 1}"
    with trace.open("a") as file:
        file.write(numbered + "\n")
    if numbered == os.environ["CRASH_AT"]:
        for process in (COMMAND, os.getpid()):
            os.kill(process, signal.SIGKILL)


def surround(owner, name, describe):
    """`describe` names the step from its arguments, or returns None for one that changes nothing."""
    real = getattr(owner, name)

    def traced(*arguments, **options):
        step = describe(*arguments)
        if step:
            reach(f"before {step}")
        result = real(*arguments, **options)
        if step:
            reach(f"after {step}")
        return result

    setattr(owner, name, traced)


if IN_DRIVER:
    from volgrow.linux import syscalls

    surround(subprocess, "call", lambda command: Path(command[0]).name)
    surround(fcntl, "ioctl", lambda _, request, *rest: LOOP_CHANGES.get(request))
    for owner, name in [(syscalls, "fallocate"), (syscalls, "mount"), (syscalls, "unmount"), (os, "ftruncate")]:
        surround(owner, name, lambda *_, name=name: name)
    for name in ("rename", "symlink_to", "unlink"):
        surround(Path, name, lambda path, *_, name=name: (name != "unlink" or os.path.lexists(path)) and name)
else:
    from volgrow.csi.channel import Channel
    from volgrow.platforms.host.store import Store

    surround(Store, "_write", lambda *_: "commit")
    real_call = Channel.call

    async def traced_call(channel, request, *rest):
        method = request.DESCRIPTOR.name.removesuffix("Request")
        if "Get" not in method:
            reach(f"before {method}")
        reply = await real_call(channel, request, *rest)
        if "Get" not in method:
            reach(f"after {method}")
        return reply

    Channel.call = traced_call
