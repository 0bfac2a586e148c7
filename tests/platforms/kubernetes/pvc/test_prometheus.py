from aiohttp import web
from aiohttp.test_utils import RawTestServer

from volgrow.platforms.kubernetes.pvc.prometheus import Prometheus, Statistics
from volgrow.workflow.statistics import PrometheusSource


async def test_prometheus_is_reached_through_the_environments_proxy(monkeypatch):
    asked = []

    async def answer(request):
        asked.append(request.raw_path)
        return web.json_response({"data": {"result": []}})

    async with RawTestServer(answer) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{proxy.port}")
        monkeypatch.setenv("NO_PROXY", "elsewhere.test")
        assert (
            await Prometheus(PrometheusSource(url="http://prometheus.test:9090")).read(with_history=False)
            == Statistics()
        )
    assert asked == ["http://prometheus.test:9090/api/v1/query"]
