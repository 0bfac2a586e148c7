"""Finding and running programs: test servers, peers, and volgrow itself."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.isolation import VENV_BIN
from tests.support.waiting import wait_for

VOLGROW = str(VENV_BIN / "volgrow")
PEER_VARIABLES = {
    "csi-resizer": "VOLGROW_TEST_UPSTREAM_RESIZER",
    "csi-sanity": "VOLGROW_TEST_CSI_SANITY",
    "hostpathplugin": "VOLGROW_TEST_HOSTPATH",
    "prometheus-operator": "VOLGROW_TEST_PROMETHEUS_OPERATOR",
}


def unavailable(reason):
    """Skip the test, except in CI, where nothing may be missing."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require_tool(name):
    """The path of a program that scripts/test installs."""
    return shutil.which(name) or unavailable(f"{name} is missing: run scripts/test")


def peer(name):
    """The path of another project's program, which no package offers. Without it the test is skipped, in CI too."""
    variable = PEER_VARIABLES[name]
    return os.environ.get(variable) or pytest.skip(f"set {variable} to the path of {name}")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def free_port():
    return free_ports(1)[0]


def run(*command, expect=0, env=None, stdin="", timeout=120, **options):
    """Run a command to its end, without a terminal, and check its exit status unless `expect` is None.

    `env` adds to the environment. The result has `returncode`, `stdout` and `stderr`, as text.
    """
    words = [str(word) for word in command]
    result = subprocess.run(
        words, input=stdin, env=_environment(env), timeout=timeout, capture_output=True, text=True, **options
    )
    assert expect in (None, result.returncode), f"{words} exited {result.returncode}:\n{result.stdout}{result.stderr}"
    return result


def run_volgrow(*arguments, **options):
    """`run` for the volgrow command, which must never end in a traceback."""
    result = run(VOLGROW, *arguments, **options)
    assert "Traceback (most recent call last)" not in result.stderr, result.stderr
    return result


def _environment(additions):
    return {**os.environ, **{name: str(value) for name, value in (additions or {}).items()}}


class Program:
    """A program in the background, with both output streams in one log. Leaving its `with` block kills it."""

    recent = []  # noqa: RUF012 - shared on purpose: a failing test shows the end of each one's log.

    def __init__(self, command, log_path, env=None, **options):
        self.command = [str(word) for word in command]
        self.log_path = Path(log_path)
        self._ended = False
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                env=_environment(env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )
        Program.recent.append(self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def running(self):
        return self.process.poll() is None

    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_for(self, condition, what=None, timeout=60):
        """Wait for a condition, but fail at once if the program exits first."""

        def met():
            exited = not self.running
            seen = condition()
            if exited and not seen:
                raise RuntimeError(f"{self.command} exited {self.process.returncode}:\n{self.log()[-4000:]}")
            return seen

        return wait_for(met, what or condition, timeout)

    def wait_for_log(self, text, timeout=60):
        self.wait_for(lambda: text in self.log(), f"{text!r} in {self.log_path}", timeout)

    def stop(self):
        """Send SIGTERM to the program and its children, and return its exit status once all have gone."""
        return self._end(signal.SIGTERM)

    def kill(self):
        return self._end(signal.SIGKILL)

    def _end(self, ending):
        if not self._ended:  # After that, the number may be another process's.
            self._signal_group(ending)
            self.process.wait(60)
            wait_for(lambda: not self._signal_group(0), f"the children of {self.command} to end")
            self._ended = True
        return self.process.returncode

    def _signal_group(self, number):
        try:
            os.killpg(self.process.pid, number)
        except ProcessLookupError:
            return False
        return True
