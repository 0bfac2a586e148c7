from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from aiohttp import web

from volgrow.kube.resources import NAMESPACES, NODES
from volgrow.service import clock as clock_module
from volgrow.service.clock import ServerClock


@pytest.mark.parametrize("header", ["", "soon", "Sat, 26 Dec 2026 11:00:00", "Sat, 99 Dec 2026 11:00:00 GMT"])
def test_an_unusable_header_changes_nothing(header):
    clock, tomorrow = ServerClock(), datetime.now(UTC) + timedelta(days=1)
    clock.observe(format_datetime(tomorrow, usegmt=True))
    clock.observe(header)
    assert abs(clock.now() - tomorrow) < timedelta(minutes=1)


@pytest.mark.root
async def test_the_client_tells_the_servers_time_when_its_own_is_hours_wrong(client, monkeypatch):
    class Slow(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) - timedelta(hours=5)

    monkeypatch.setattr(clock_module, "datetime", Slow)
    assert datetime.now(UTC) - client.now() > timedelta(hours=4)
    await client.get(NAMESPACES, "default")
    assert abs(datetime.now(UTC) - client.now()) < timedelta(minutes=1)


@pytest.mark.root
async def test_a_kubelets_reply_does_not_set_the_time(client, proxy):
    async def from_the_past(exchange):
        exchange.fire()
        return web.Response(headers={"Date": "Sat, 01 Jan 2000 00:00:00 GMT"})

    proxy.inject(from_the_past, times=2)
    await client.get_text(NODES.path(name="node1", subresource="proxy/metrics"))
    assert client.now().year > 2000
    await client.get_text("/version")
    assert client.now().year == 2000
