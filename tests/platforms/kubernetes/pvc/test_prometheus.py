"""The way to a Prometheus server: proxies, logins and replies that no real one can be made to give."""

import ssl
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from volgrow.core.errors import BadInput, CannotLook
from volgrow.platforms.kubernetes.pvc.prometheus import Prometheus
from volgrow.platforms.kubernetes.view.index import Measurement
from volgrow.workflow.statistics import PrometheusSource


def reader(url, **more):
    prometheus = Prometheus(PrometheusSource(url=str(url), **more))
    return lambda: prometheus.read(with_history=True)


def answering(asked, result=()):
    async def answer(request):
        asked.append(request)
        return web.json_response({"data": {"result": result}})

    return answer


def series(name, **changes):
    figures = {"capacity_bytes": "1000", "available_bytes": "10", "scraped_at": str(time.time())} | changes
    labels = {"namespace": "shop", "persistentvolumeclaim": name}
    return [{"metric": labels | {"figure": figure}, "value": [0, value]} for figure, value in figures.items()]


async def test_prometheus_is_reached_through_the_environments_proxy(monkeypatch):
    async with RawTestServer(answering(asked := [])) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{proxy.port}")
        monkeypatch.setenv("NO_PROXY", "elsewhere.test")
        assert await reader("http://prometheus.test:9090")() == Measurement()
    assert [request.raw_path for request in asked] == ["http://prometheus.test:9090/api/v1/query"]


@pytest.mark.parametrize("figure", ["capacity_bytes", "available_bytes", "used_bytes", "inodes_free", "scraped_at"])
@pytest.mark.parametrize("value", ["+Inf", "-Inf", "1e300", "many", None, [1]])
async def test_one_odd_series_costs_only_its_own_claim(figure, value):
    async with RawTestServer(answering([], [*series("odd", **{figure: value}), {}, *series("sound")])) as server:
        assert list((await reader(server.make_url(""))()).usage) == [("shop", "sound")]


@pytest.mark.root
async def test_a_gateway_gets_the_tenant_and_the_present_token_once_its_certificate_is_trusted(api_server, tmp_path):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(api_server.ca_file, api_server.ca_key_file)
    token, gateway = tmp_path / "token", RawTestServer(answering(asked := []))
    token.write_text("first\n")
    await gateway.start_server(ssl=tls)
    try:
        with pytest.raises(CannotLook, match="certificate is not trusted"):
            await reader(gateway.make_url(""), token_file=token)()
        read = reader(gateway.make_url(""), token_file=token, ca_file=api_server.ca_file, headers=("X-Scope-OrgID: a",))
        await read()
        token.write_text("second\r\n", encoding="utf-16")
        await read()
    finally:
        await gateway.close()
    sent = [(request.headers["Authorization"], request.headers["X-Scope-OrgID"]) for request in asked]
    assert sent == [("Bearer first", "a"), ("Bearer second", "a")]


async def test_no_secret_follows_a_redirect_or_comes_back_in_an_error(tmp_path):
    (token := tmp_path / "token").write_text("hunter2-token")
    async with RawTestServer(answering(asked := [])) as elsewhere:

        async def answer(request):
            if "moved" in request.path:
                return web.Response(status=307, headers={"Location": str(elsewhere.make_url("/"))})
            return web.Response(status=401, text=f"refused {dict(request.headers)}")

        async with RawTestServer(answer) as server:
            for path, words in (("/moved", "redirect"), ("", "401: refused")):
                with pytest.raises(CannotLook, match=words) as caught:
                    await reader(server.make_url(path), token_file=token, headers=("X-Key=hunter2-key",))()
                assert "hunter2" not in str(caught.value)
    assert not asked
    with pytest.raises(CannotLook, match="cannot reach Prometheus at") as caught:
        await reader("http://me:hunter2@127.0.0.1:1")()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"url": "hunter2"}, "not an address"),
        ({"headers": ("hunter2",)}, "not a name and a value"),
        ({"headers": ("A: hunter2\r\nB: c",)}, "not a name and a value"),
        ({"labels": ("cluster",)}, "such as cluster=prod"),
        ({"token_file": "absent"}, "No such file"),
        ({"token_file": "two-lines"}, "one token and nothing else"),
        ({"token_file": "/dev/zero"}, "larger than 1MiB"),
        ({"ca_file": "two-lines"}, "no certificate"),
        ({"ca_file": "two-lines", "url": "http://127.0.0.1:1"}, "https://"),
        ({"token_file": "two-lines", "url": "http://me:hunter2@127.0.0.1:1"}, "one login"),
    ],
)
def test_a_bad_setting_is_named_and_not_quoted(tmp_path, monkeypatch, settings, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "two-lines").write_text("hunter2\nhunter2\n")
    with pytest.raises(BadInput, match=words) as caught:
        reader(**{"url": "https://127.0.0.1:1"} | settings)
    assert "hunter2" not in str(caught.value)
