from aiohttp import web
from aiohttp.test_utils import RawTestServer

from volgrow.platforms.kubernetes.pvc.prometheus import Prometheus


async def test_prometheus_is_reached_through_the_environments_proxy(monkeypatch):
    asked = []

    async def answer(request):
        asked.append(request.raw_path)
        return web.json_response({"data": {"result": []}})

    async with RawTestServer(answer) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{proxy.port}")
        monkeypatch.setenv("NO_PROXY", "elsewhere.test")
        assert await Prometheus("http://prometheus.test:9090").usage() == {}
    assert asked == ["http://prometheus.test:9090/api/v1/query"]
