"""What can stand between us and Nomad: bad settings, proxies that want a password, and other servers."""

import asyncio
import base64
import ssl
from contextlib import aclosing, asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.support.programs import require_tool, run
from volgrow.core.errors import BadInput, CannotLook, Unfinished
from volgrow.platforms.nomad.client import NomadClient, Route
from volgrow.platforms.nomad.config import load_config
from volgrow.platforms.nomad.transport import NomadTransport

FIELDS = {"ID": "data", "Namespace": "default", "MountOptions": None, "Secrets": None}


@asynccontextmanager
async def client_of(answer, login="", **environment):
    async def handle(request):
        return answer(request)

    async with RawTestServer(handle) as server:
        config = load_config({"NOMAD_ADDR": f"http://{login}127.0.0.1:{server.port}/ui/", **environment})
        async with aclosing(NomadTransport(config)) as transport:
            yield NomadClient(transport)


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"NOMAD_ADDR": "localhost:4646"}, "NOMAD_ADDR is not an address"),
        ({"NOMAD_ADDR": "http://me:hunter2@localhost:port"}, "NOMAD_ADDR is not an address"),
        ({"NOMAD_ADDR": "http://local host"}, "NOMAD_ADDR is not an address"),
        ({"NOMAD_ADDR": "http://a..b"}, "NOMAD_ADDR is not an address"),
        ({"NOMAD_ADDR": "unix://"}, "NOMAD_ADDR is not an address"),
        ({"NOMAD_TOKEN": "hunter2\nmore"}, "NOMAD_TOKEN holds characters"),
        ({"NOMAD_CACERT": "/absent/ca.pem"}, "NOMAD_CACERT: no such file"),
        ({"NOMAD_CACERT": __file__}, "NOMAD_CACERT: not PEM certificates"),
        ({"NOMAD_CLIENT_CERT": __file__}, "set both"),
        ({"NOMAD_CLIENT_CERT": __file__, "NOMAD_CLIENT_KEY": __file__}, "not a PEM certificate"),
    ],
)
def test_a_bad_variable_is_named_and_no_password_is_shown(environment, words):
    with pytest.raises(BadInput, match=words) as raised:
        load_config({"NOMAD_ADDR": "https://localhost:4646"} | environment)
    assert "hunter2" not in str(raised.value)


def test_the_defaults_are_those_of_the_nomad_command():
    config = load_config({"NOMAD_ADDR": "", "NOMAD_NAMESPACE": ""})
    assert (config.address, config.namespace, config.token) == ("http://127.0.0.1:4646", "default", None)


@pytest.mark.parametrize("how", [{"login": "me:p%40ss@"}, {"NOMAD_HTTP_AUTH": "me:p@ss"}])
async def test_a_password_goes_beside_the_token(how):
    seen = []

    def answer(request):
        seen.append((request.path, request.headers["Authorization"], request.headers["X-Nomad-Token"]))
        return web.Response(status=401)

    async with client_of(answer, NOMAD_TOKEN="token\r\n", **how) as client:
        with pytest.raises(CannotLook, match=r"^http://127.0.0.1:\d+ wants a user and password"):
            await client.volume_stubs("default")
    assert seen == [("/v1/volumes", f"Basic {base64.b64encode(b'me:p@ss').decode()}", "token")]


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ({"text": "<html>hello</html>"}, "does not answer as Nomad does"),
        ({"text": '[{"ID": 7}]'}, "does not answer as Nomad does"),
        ({"status": 302, "headers": {"Location": "/login"}}, "answered HTTP 302"),
        ({"status": 503, "text": "bad\nheader: the-token"}, r"answered HTTP 503: bad header: \[REDACTED\]$"),
        ({"text": "[]", "headers": {"X-Nomad-NextToken": "same"}}, "the list repeats itself"),
    ],
)
async def test_a_strange_answer_gets_one_plain_line(reply, words):
    async with client_of(lambda _: web.Response(**reply), NOMAD_TOKEN="the-token") as client:
        with pytest.raises(CannotLook, match=words):
            await client.volume_stubs("default")


async def test_an_unreachable_server_gets_one_plain_line(tmp_path):
    async with aclosing(NomadTransport(load_config({"NOMAD_ADDR": f"unix://{tmp_path}/absent"}))) as transport:
        with pytest.raises(CannotLook, match=r"^cannot reach Nomad at unix://.*/absent: no such file"):
            await NomadClient(transport).write(Route.REGISTER, FIELDS)


def _hang_up(request):
    request.transport.abort()
    raise asyncio.CancelledError


@pytest.mark.parametrize("answer", [_hang_up, lambda _: web.Response(status=504)])
async def test_a_write_whose_reply_is_lost_is_unfinished_not_failed(answer):
    async with client_of(answer) as client:
        with pytest.raises(Unfinished, match="It may have been done"):
            await client.write(Route.REGISTER, FIELDS)


def issue(folder, name, extension, signer=None):
    """A certificate and its key, as NAME.pem and NAME.key."""
    new = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN={name} -addext {extension}"
    signed = f"-CA {signer}.pem -CAkey {signer}.key" if signer else ""
    run(require_tool("openssl"), *f"{new} {signed} -keyout {name}.key -out {name}.pem".split(), cwd=folder)


async def test_an_intermediate_authority_is_enough_to_trust_the_server(tmp_path):
    issue(tmp_path, "root", "keyUsage=keyCertSign")
    issue(tmp_path, "intermediate", "keyUsage=keyCertSign", "root")
    issue(tmp_path, "server", "subjectAltName=IP:127.0.0.1", "intermediate")
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")

    async def no_volumes(_):
        return web.json_response([])

    server = RawTestServer(no_volumes)
    await server.start_server(ssl=serving)
    async with server:
        environment = {
            "NOMAD_ADDR": f"https://127.0.0.1:{server.port}",
            "NOMAD_CACERT": str(tmp_path / "intermediate.pem"),
        }
        async with aclosing(NomadTransport(load_config(environment))) as transport:
            assert await NomadClient(transport).volume_stubs("default") == []
