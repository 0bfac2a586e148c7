"""Reaching Nomad: tokens, namespaces, regions, paging, sockets and TLS."""

import json
import shutil
import uuid
from pathlib import Path

import pytest

from tests.support.nomad import TlsServer
from tests.support.scripted_driver import failing
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB
from volgrow.csi import csi_pb2

pytestmark = pytest.mark.root

READ = 'namespace "default" { capabilities = ["csi-read-volume"] }'
WRITE = 'namespace "default" { capabilities = ["csi-read-volume", "csi-write-volume"] }'
PLUGINS = 'plugin { policy = "read" }'


def only_line(result):
    [line] = result.stderr.splitlines()
    return line


def test_a_missing_an_unknown_and_a_weak_token_each_get_their_own_line(agent, existing):
    volume = existing()
    unknown, weak = str(uuid.uuid4()), agent.token("plugins", PLUGINS)
    for token, words in (("", "set NOMAD_TOKEN"), (unknown, "unknown or has expired"), (weak, "needs csi-read-volume")):
        line = only_line(volume.run("status", volume.target, env={"NOMAD_TOKEN": token}, expect=4))
        assert words in line and not (token and token in line)


def test_the_documented_policies_are_enough_and_no_less_is(agent, existing, new_volume):
    volume = existing()
    assert volume.status(env={"NOMAD_TOKEN": agent.token("read", READ)})["volume_bytes"] == GIB
    reader = {"NOMAD_TOKEN": agent.token("look", f"{READ}\n{PLUGINS}")}
    assert "needs csi-write-volume" in only_line(volume.resize("2GiB", "--no-secrets", env=reader, expect=1))
    writer = {"NOMAD_TOKEN": agent.token("write", f"{WRITE}\n{PLUGINS}")}
    assert volume.resize("2GiB", "--no-secrets", env=writer).report["action"] == "grown"
    assert new_volume().apply(env=writer).report["action"] == "created"


def test_the_file_wins_over_the_flag_and_the_flag_over_the_variable(agent, new_volume):
    for name in ("books", "films"):
        agent.api(f"namespace/{name}", {"Name": name})
    books, films = new_volume(namespace="books"), new_volume()
    assert books.apply("-n", "films").report["namespace"] == "books"
    assert films.apply("-n", "films", env={"NOMAD_NAMESPACE": "books"}).report["namespace"] == "films"
    assert books.resize("2GiB", "--no-secrets", env={"NOMAD_NAMESPACE": "books"}).report["action"] == "grown"
    assert "in namespace default" in only_line(books.run("status", books.target, expect=1))
    everywhere = json.loads(books.run("status", "nomad", "-A", expect=None).stdout)
    assert {("books", books.target), ("films", films.target)} <= {
        (one["namespace"], one["target"]) for one in everywhere
    }


def test_every_page_of_volumes_and_of_the_drivers_disks_is_read(agent, driver, volgrow):
    agent.api("namespace/many", {"Name": "many"})
    capability = {"AccessMode": "single-node-writer", "AttachmentMode": "file-system"}
    sizes = {f"disk-{number:03}": (number + 1) * GIB for number in range(205)}
    common = {"Namespace": "many", "PluginID": "scripted", "RequestedCapabilities": [capability]}
    agent.api("volume/csi/all", {"Volumes": [{"ID": name, "ExternalID": name, **common} for name in sizes]})

    def one_page(request):
        start = int(request.starting_token or 0)
        end = start + 100
        entries = [{"volume": {"volume_id": name, "capacity_bytes": sizes[name]}} for name in list(sizes)[start:end]]
        return csi_pb2.ListVolumesResponse(entries=entries, next_token=str(end) if end < len(sizes) else "")

    driver.scripts["ListVolumes"] = one_page
    reports = json.loads(volgrow("status", "nomad", "-n", "many", "-o", "json").stdout)
    assert {report["target"].removeprefix("nomad/"): report["volume_bytes"] for report in reports} == sizes
    assert len(driver.requests("ListVolumes")) == 3


def test_a_size_that_the_driver_will_not_list_is_unknown_and_growth_still_works(driver, existing, volgrow):
    volume = existing()
    driver.scripts["ListVolumes"] = failing(Code.INTERNAL, "no listing today")
    assert "no listing today" in " ".join(volgrow("explain", volume.target).stdout.split())
    report = volume.resize("2GiB", "--no-secrets").report
    assert (report["action"], report["capacity_bytes"], report["volume_bytes"]) == ("grown", 2 * GIB, None)


def test_a_region_and_a_unix_socket_are_used(agent, existing, short_tmp):
    volume = existing()
    socket = short_tmp / "api.sock"
    socket.symlink_to(agent.task_api_socket())
    assert volume.status(env={"NOMAD_ADDR": f"unix://{socket}", "NOMAD_REGION": "global"})["state"] == "ready"
    assert "No path to region" in only_line(volume.run("status", "nomad", env={"NOMAD_REGION": "mars"}, expect=4))


def test_tls_verifies_the_server_and_presents_a_certificate(short_tmp, volgrow):
    with TlsServer(short_tmp) as server:

        def status(expect=0, **changes):
            return volgrow("status", "nomad", "-o", "json", env=server.env | changes, expect=expect)

        (short_tmp / "authorities").mkdir()
        folder = Path(shutil.copy(server.env["NOMAD_CACERT"], short_tmp / "authorities/any-name")).parent
        assert json.loads(status(NOMAD_TLS_SERVER_NAME="server.global.nomad").stdout) == []
        status(NOMAD_CACERT="", NOMAD_CAPATH=folder)
        status(NOMAD_CACERT="", NOMAD_SKIP_VERIFY="true")
        assert "not trusted" in only_line(status(4, NOMAD_CACERT=""))
        assert "not trusted" in only_line(status(4, NOMAD_TLS_SERVER_NAME="other.example.com"))
        assert "NOMAD_CLIENT_CERT" in only_line(status(4, NOMAD_CLIENT_CERT="", NOMAD_CLIENT_KEY=""))
        assert "https://" in only_line(status(4, NOMAD_ADDR=server.env["NOMAD_ADDR"].replace("https", "http")))
