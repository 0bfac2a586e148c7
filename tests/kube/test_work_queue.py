import asyncio
from collections import Counter

import pytest

from volgrow.core.retry import Backoff
from volgrow.kube.work_queue import QueueHooks, Urgency, WorkQueue

pytestmark = pytest.mark.looptime


class Bench:
    """Runs a queue, and notes when each pass starts. A pass takes `seconds` and then does `ending(key)`."""

    def __init__(self, seconds=0, workers=10, hooks=None):
        self.queue = WorkQueue(Backoff(1, 300), hooks)
        self.passes, self.finished = [], []
        self.ending = self.queue.forget
        self._seconds, self._started = seconds, asyncio.get_running_loop().time()
        self.task = asyncio.create_task(self.queue.run(self._handle, workers))

    @property
    def now(self):
        return asyncio.get_running_loop().time() - self._started

    async def _handle(self, key):
        self.passes.append((key, round(self.now, 3)))
        await asyncio.sleep(self._seconds)
        self.finished.append(key)
        self.ending(key)

    async def until(self, seconds):
        await asyncio.sleep(seconds - self.now)
        self.queue.shut_down(0)
        await self.task
        return self.passes


async def test_a_key_added_while_in_work_runs_exactly_once_more():
    bench = Bench(seconds=10)
    for _ in range(5):
        bench.queue.add("a")
        bench.queue.add("a")
        await asyncio.sleep(1)
    assert await bench.until(100) == [("a", 0), ("a", 10)]


async def test_workers_are_a_hard_limit():
    bench = Bench(seconds=10, workers=2)
    for key in "abc":
        bench.queue.add(key)
    assert await bench.until(100) == [("a", 0), ("c", 0), ("b", 10)]


async def test_a_key_has_one_timer_and_the_earlier_time_wins():
    bench = Bench()
    for seconds in (30, 10, 20):
        bench.queue.add_after("a", seconds)
    assert await bench.until(100) == [("a", 10)]


async def test_failures_back_off_to_the_ceiling_and_success_resets_the_count():
    bench = Bench()
    bench.ending = bench.queue.retry
    bench.queue.add("a")
    await asyncio.sleep(1300)
    times = [at for _, at in bench.passes]
    for earlier, later, wanted in zip(times[:-1], times[1:], [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300], strict=True):
        assert wanted - 0.01 <= later - earlier <= wanted * 1.1 + 0.01
    bench.ending = bench.queue.forget
    await bench.until(2000)
    assert bench.queue.failures("a") == 0


async def test_a_change_cuts_a_delay_short_but_an_echo_does_not():
    bench = Bench(seconds=1)
    bench.ending = lambda key: bench.queue.add_after(key, 1000)
    bench.queue.add("a")
    for pause, urgency in ((0.5, Urgency.ROUTINE), (4.5, Urgency.ROUTINE), (5, Urgency.CHANGE), (0.5, Urgency.CHANGE)):
        await asyncio.sleep(pause)
        bench.queue.add("a", urgency)
    assert await bench.until(1020) == [("a", 0), ("a", 10), ("a", 11), ("a", 1012)]


async def test_changes_go_first_without_starving_routine_work():
    bench = Bench(seconds=1, workers=1)
    for key in ("resync", "promoted"):
        bench.queue.add(key, Urgency.ROUTINE)
    for key in ("promoted", *range(50)):
        bench.queue.add(key)
    order = [key for key, _ in await bench.until(100)]
    assert order[:2] == ["promoted", 49] and order.index("resync") < 10 and len(order) == 52


@pytest.mark.parametrize("failure", [ValueError, asyncio.CancelledError])
async def test_a_pass_that_raises_releases_its_key_and_is_retried(failure):
    def fail_once(_):
        bench.ending = bench.queue.forget
        raise failure

    bench = Bench()
    bench.ending = fail_once
    bench.queue.add("a")
    assert await bench.until(100) == [("a", 0), ("a", pytest.approx(1.05, abs=0.06))]


async def test_a_namesake_inherits_nothing_from_a_deleted_key():
    bench = Bench(seconds=10)
    bench.ending = bench.queue.retry
    bench.queue.add("in work")
    bench.queue.retry("delayed")
    await asyncio.sleep(0.5)
    bench.queue.add("ready")
    for key in ("in work", "delayed", "ready"):
        bench.queue.remove(key)
    assert await bench.until(100) == [("in work", 0)]
    assert bench.queue.failures("in work") == bench.queue.failures("delayed") == 0


@pytest.mark.parametrize(("deadline", "ended_at", "finished"), [(30, 10, ["a"]), (3, 4, [])])
async def test_shutdown_drains_to_a_deadline_and_starts_nothing(deadline, ended_at, finished):
    bench = Bench(seconds=10, workers=1)
    bench.queue.add("a")
    bench.queue.add("b")
    await asyncio.sleep(1)
    bench.queue.shut_down(deadline)
    await bench.task
    assert (bench.passes, bench.finished, round(bench.now)) == ([("a", 0)], finished, ended_at)


async def test_cancelling_the_queue_cancels_its_passes():
    bench = Bench(seconds=10)
    bench.queue.add("a")
    await asyncio.sleep(1)
    bench.task.cancel()
    await asyncio.sleep(100)
    assert (bench.passes, bench.finished, bench.queue.running_seconds()) == ([("a", 0)], [], [])


async def test_hooks_report_waiting_and_working_time():
    added, waited, worked = [], [], []
    hooks = QueueHooks(added=lambda: added.append(1), started=waited.append, finished=worked.append)
    bench = Bench(seconds=10, workers=1, hooks=hooks)
    for key in "aab":
        bench.queue.add(key)
    await asyncio.sleep(4)
    assert (bench.queue.depth, bench.queue.running_seconds()) == (1, [pytest.approx(4)])
    await bench.until(100)
    assert (len(added), waited, worked) == (2, pytest.approx([0, 10]), pytest.approx([10, 10]))


@pytest.mark.parametrize("arrival", [5, 205], ids=["among first tries", "among retries"])
async def test_a_new_key_waits_one_round_behind_hung_ones_and_those_are_still_retried(arrival):
    bench = Bench(seconds=10, workers=10)
    bench.ending = bench.queue.retry
    for key in range(60):
        bench.queue.add(key)
    await asyncio.sleep(arrival)
    bench.queue.add("new")
    passes = await bench.until(400)
    assert next(at for key, at in passes if key == "new") - arrival <= 10
    assert min(Counter(key for key, _ in passes if key != "new").values()) >= 4
