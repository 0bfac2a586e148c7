"""The built-in driver as a child process, private to one command."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from volgrow.core.errors import Refused
from volgrow.core.text import shorten
from volgrow.linux.tools import memory_file

BUILTIN_PLUGIN = "volgrow-loop"
_START_SECONDS = 60
_EXIT_SECONDS = 2


class BuiltinDriver:
    """Starts at once, so that it loads while the caller does."""

    def __init__(self, directory: Path) -> None:
        self._path = directory
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._directory = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise Refused(f"cannot use {directory}: {error.strerror}; choose a --state-dir you can write") from error
        # A socket's path holds 107 bytes. Going through a descriptor that both sides have keeps it short.
        self.endpoint = f"unix:///proc/self/fd/{self._directory}/driver-{os.urandom(6).hex()}.sock"
        self._errors = os.fdopen(memory_file("driver-errors"), "w+b")
        arguments = ["--endpoint", self.endpoint, "--state-dir", str(directory), "--exit-with-stdin"]
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "volgrow.driver", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                pass_fds=[self._directory],
                start_new_session=True,  # Ctrl-C must not reach a tool that is half way through a filesystem
            )
        except OSError as error:
            self._close_files()
            raise Refused(f"the built-in driver did not start: {error}") from error

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    async def _next_output(self, seconds: float) -> bytes:
        """Empty once the process has ended."""
        assert self._process.stdout
        descriptor, loop, readable = self._process.stdout.fileno(), asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(descriptor, readable.set)
        try:
            await asyncio.wait_for(readable.wait(), seconds)
        finally:
            loop.remove_reader(descriptor)
        return os.read(descriptor, 4096)

    async def wait_until_listening(self) -> None:
        with suppress(TimeoutError):
            if await self._next_output(_START_SECONDS):
                return
        self._errors.seek(0)
        said = shorten(self._errors.read().decode(errors="replace").strip(), 1000)
        said = said.replace(f"/proc/self/fd/{self._directory}", str(self._path))
        raise Refused(f"the built-in driver did not start: {said or 'it gave no reason'}")

    async def stop(self) -> None:
        """A driver that is still at work is left to finish, and then ends by itself."""
        assert self._process.stdin and self._process.stdout
        self._process.stdin.close()
        with suppress(TimeoutError, subprocess.TimeoutExpired):
            await self._next_output(_EXIT_SECONDS)
            self._process.wait(_EXIT_SECONDS)
        self._process.stdout.close()
        self._close_files()

    def _close_files(self) -> None:
        self._errors.close()
        os.close(self._directory)
