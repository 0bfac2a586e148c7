import asyncio
import contextlib

import pytest

from tests.support.api_proxy import ApiProxy
from volgrow.kube.client import ApiClient
from volgrow.kube.kubeconfig import load_config


@pytest.fixture
def proxy(api_server):
    with ApiProxy(api_server) as running:
        yield running


@pytest.fixture
async def connect(proxy):
    """Makes clients that reach the server through the proxy, unless given another kubeconfig."""
    async with contextlib.AsyncExitStack() as clients:

        async def connected(limits=None, kubeconfig=None):
            config = load_config(str(kubeconfig or proxy.kubeconfig()))
            return await clients.enter_async_context(ApiClient(config, limits))

        yield connected


@pytest.fixture
async def client(connect):
    return await connect()


@pytest.fixture
async def spawn(connect):
    """Starts tasks that end with the test, before its clients close."""
    tasks = []

    def spawned(coroutine):
        tasks.append(asyncio.create_task(coroutine))
        return tasks[-1]

    yield spawned
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
