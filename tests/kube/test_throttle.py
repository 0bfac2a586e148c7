import asyncio

import pytest

from volgrow.kube.throttle import Lane, Limits, Throttle

pytestmark = pytest.mark.looptime


async def start_times(throttle, lanes, seconds=0):
    loop = asyncio.get_running_loop()
    started = loop.time()

    async def request(lane):
        await throttle.acquire(lane)
        admitted = round(loop.time() - started, 1)
        await asyncio.sleep(seconds)
        throttle.release(lane)
        return admitted

    return await asyncio.gather(*map(request, lanes))


async def test_the_rate_is_a_hard_limit_after_the_burst():
    assert await start_times(Throttle(Limits(qps=2, burst=3)), [Lane.WORK] * 6) == [0, 0, 0, 0.5, 1, 1.5]


async def test_requests_in_flight_are_bounded_without_a_rate():
    assert await start_times(Throttle(Limits(in_flight=2)), [Lane.WORK] * 5, seconds=1) == [0, 0, 1, 1, 2]


async def test_events_share_the_limit_but_go_last_and_the_lease_never_waits():
    lanes = [Lane.WORK, Lane.BACKGROUND, Lane.WORK, Lane.WORK, Lane.URGENT]
    assert await start_times(Throttle(Limits(qps=1, burst=1)), lanes) == [0, 3, 1, 2, 0]


async def test_events_leave_part_of_the_burst_to_the_work():
    lanes = [Lane.BACKGROUND] * 10 + [Lane.WORK] * 3
    assert (await start_times(Throttle(Limits(qps=5, burst=10)), lanes))[10:] == [0, 0, 0]


async def test_a_cancelled_waiter_keeps_no_slot():
    throttle = Throttle(Limits(in_flight=1))
    await throttle.acquire(Lane.WORK)
    waiting, admitted = (asyncio.create_task(throttle.acquire(Lane.WORK)) for _ in range(2))
    await asyncio.sleep(1)
    waiting.cancel()
    throttle.release(Lane.WORK)
    admitted.cancel()
    assert await asyncio.wait_for(start_times(throttle, [Lane.WORK]), 10) == [0]


async def test_the_first_requests_get_a_head_start_but_hold_up_no_others():
    throttle = Throttle(Limits(in_flight=5))
    turns = [asyncio.create_task(throttle.acquire(Lane.WORK)) for _ in range(6)]
    for pause, admitted in ((0.01, 2), (0.1, 5)):
        await asyncio.sleep(pause)
        assert sum(turn.done() for turn in turns) == admitted
    turns[-1].cancel()
