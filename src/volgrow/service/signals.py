"""Stopping on request."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@contextmanager
def stop_requests() -> Iterator[asyncio.Event]:
    """An event that the first SIGTERM or SIGINT sets. A second one cancels the calling task."""
    loop, task, stop = asyncio.get_running_loop(), asyncio.current_task(), asyncio.Event()

    def on_signal() -> None:
        if stop.is_set() and task:
            task.cancel()
        stop.set()

    with ExitStack() as handlers:
        with suppress(NotImplementedError):  # on Windows, where Ctrl-C then cancels the task at once
            for number in _STOP_SIGNALS:
                loop.add_signal_handler(number, on_signal)
                handlers.callback(loop.remove_signal_handler, number)
        yield stop
