"""Odd but legal files, read by us and by the nomad command. A server of our own records what that sends."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.programs import require_tool, run
from volgrow.spec.api import api_fields, masked_api_fields
from volgrow.spec.files import parse_volume

pytestmark = pytest.mark.root

HEAD = 'type="csi" id="a" plugin_id="p" capability { access_mode="single-node-writer" attachment_mode="file-system" }\n'
JSON_HEAD = (
    '{"type": "csi", "id": "a", "plugin_id": "p", '
    '"capability": {"access_mode": "single-node-writer", "attachment_mode": "file-system"}, '
)
FILES = {
    "cases of keys": HEAD + 'ID="b" Name="x" name="y" Capacity_Min="1G" capacity_min="2G" secrets{a=1} Secrets{b=2}',
    "repeats": HEAD + 'name="a" name=5 mount_options { fs_type="a" fs_type=1.50 mount_flags=[,"a"] mount_flags=[010] }',
    "numbers": HEAD + "parameters { a=0x1F b=-010 c=1e3 d=.5 e=1. f=-0 g=1e-7 h=1e22 i=-0.0 j=09.5 }",
    "escapes": HEAD + r'parameters { "\u0041"="\xc3\xa9 \101 \U0001F600 \a" é="$${x} ${a "q" \n {b}} $ \x24{" }',
    "heredocs": HEAD + "context {\na=<<END\n x\n END\nb=<<-END\n   x\n\n  END\nc=<<-END\n\t\tx\n\tEND\nd=<<END\nEND\n}",
    "lists of maps": HEAD + 'secrets = [{a=1}, {b=2}] mount_options "label" { fs_type="xfs" } unknown = [1, [2], {}]',
    "topology": HEAD
    + "topology_request { preferred { topology { segments {z=0} } } }"
    + "topology_request { required {} required { topology = [{ segments {a=010} }, { segments {a=true} }] }"
    + "required { topology { segments {a=3} } } preferred topology segments {b=1} }",
    "json values": JSON_HEAD + '"name": "a", "name": null, "secrets": [{"a": 1}, {"a": true, "b": 1.50, "c": null}],}',
    "json lost topology": JSON_HEAD + '"topology_request": {"required": {"topology": [{"segments": {"a": "1"}}]}}}',
    "json topology": JSON_HEAD + '"topology_request": {"required": [{"topology": {"segments": {"a": "1"}}}]}}',
}
HOST_FILES = {
    "least": 'type="HOST" name="a"',
    "sizes": 'type="host" name=1 plugin_id="p" capacity_min="1G" capacity_min="2G" capacity_max="1,024 GiB" capacity=5',
    "registered": 'type="host" name="a" Node_ID="n" node_pool="p" host_path="/srv/a" capacity="10GiB" secrets {a=1}',
    "blocks": 'type="host" name="a" parameters {a=true} parameters = {mode=0750} '
    'capability {access_mode="single-node-multi-writer" attachment_mode="file-system"} '
    'capability = {access_mode="single-node-single-writer" attachment_mode="block-device"}',
    "constraints": 'type="host" name="a" constraint {attribute="${attr.kernel.name}" value="linux"} '
    'constraint {attribute="${meta.a}" operator=">" value=3} constraint {attribute="a" regexp="x" version="1"} '
    'constraint {attribute="${meta.b}" value=true}',
    "json": '{"type": "host", "name": "a", "node_id": null, "parameters": {"a": 1}, '
    '"constraint": [{"attribute": "a", "value": "b"}, {"attribute": "c", "semver": ">= 1"}]}',
}


class Recorder(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.server.sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_error(500)


def sent_by_nomad(verb, text):
    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        address = {"NOMAD_ADDR": f"http://127.0.0.1:{server.server_port}"}
        result = run(require_tool("nomad"), "volume", verb, "-", stdin=text, env=address, expect=1)
    assert "response code: 500" in result.stderr
    return server.sent


@pytest.mark.parametrize("name", FILES)
def test_an_odd_file_means_what_it_means_to_nomad(name):
    [theirs] = sent_by_nomad("register", FILES[name])["Volumes"]
    ours = api_fields(parse_volume(FILES[name].encode(), name).volume)
    assert ours == {key: theirs[key] for key in ours}


@pytest.mark.parametrize("name", HOST_FILES)
def test_a_host_volumes_file_means_what_it_means_to_nomad(name):
    theirs = sent_by_nomad("create", HOST_FILES[name])["Volume"]
    ours = masked_api_fields(parse_volume(HOST_FILES[name].encode(), name))
    assert ours == {key: theirs.get(key) for key in ours}
