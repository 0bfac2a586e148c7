"""Logs and HTTP, which the resizer shares with the autoscaler."""

import asyncio
import json
import logging
import re
import socket

import pytest
from prometheus_client import CollectorRegistry

from tests.resizer.bed import fetch
from tests.support.programs import free_port
from volgrow.core.errors import BadInput
from volgrow.service.http import serve_http
from volgrow.service.logs import TRACE, LogFormat, start_logging

log = logging.getLogger("volgrow.example")


@pytest.mark.usefixtures("restored_logging")
class TestLogs:
    def test_an_entry_is_one_line_in_klogs_shape_whatever_it_holds(self, capsys):
        start_logging()
        log.warning("Failed", extra={"err": 'said "no"\nE0101 forged\x1b[2J\x9b', "bytes": 3})
        header, _, entry = capsys.readouterr().err.partition("] ")
        assert re.fullmatch(r"W\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ test_service.py:\d+", header)
        assert entry == r'"Failed" err="said \"no\"\nE0101 forged\u001b[2J\x9b" bytes=3' + "\n"

    def test_json_marks_an_error_by_leaving_out_the_verbosity(self, capsys):
        start_logging(LogFormat.JSON, 4)
        log.debug("Decided", extra={"claim": "a/b"})
        log.error("Failed")
        decided, failed = map(json.loads, capsys.readouterr().err.splitlines())
        assert (decided["msg"], decided["v"], decided["claim"]) == ("Decided", 4, "a/b") and "v" not in failed

    @pytest.mark.parametrize(
        ("verbosity", "by_module", "shown"),
        [(3, [], []), (4, [], ["decision"]), (0, [("test_*", 5)], ["decision", "call"]), (0, [("other", 5)], [])],
    )
    def test_verbosity_adds_our_own_detail_and_never_a_librarys(self, capsys, verbosity, by_module, shown):
        start_logging(LogFormat.JSON, verbosity, by_module)
        log.debug("decision")
        log.log(TRACE, "call")
        logging.getLogger("aiohttp").debug("headers")
        assert [json.loads(line)["msg"] for line in capsys.readouterr().err.splitlines()] == shown


async def test_checks_and_metrics_are_served_at_their_paths_and_nothing_else():
    port, checks = free_port(), {"/well": lambda: None, "/ill": lambda: "no driver"}
    async with serve_http(f"127.0.0.1:{port}", CollectorRegistry(), checks, "/figures"):
        answers = [await asyncio.to_thread(fetch, port, path) for path in ("/well", "/ill", "/figures", "/metrics")]
    assert answers == [(200, "ok"), (500, "no driver\n"), (200, ""), (404, "404 page not found\n")]


@pytest.mark.parametrize("host", ["", "0.0.0.0", "[::]"])
async def test_any_wildcard_address_serves_both_kinds_of_ip_as_in_go(host):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    port = free_port()
    async with serve_http(f"{host}:{port}", CollectorRegistry(), {}):
        for address in ("127.0.0.1", "::1"):
            socket.create_connection((address, port)).close()


@pytest.mark.parametrize("address", ["8080", "localhost", ":99999", "::1:80", "http://localhost:80"])
async def test_a_malformed_address_is_refused(address):
    with pytest.raises(BadInput, match="host:port"):
        async with serve_http(address, CollectorRegistry(), {}):
            pass
