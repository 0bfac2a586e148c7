"""Files of type "host", and secrets that are still placeholders."""

import json

import pytest

from tests.spec.test_samples import EXPECTED, SAMPLES
from volgrow.core.errors import BadInput
from volgrow.spec.api import masked_api_fields
from volgrow.spec.files import parse_volume, read_volume_file, read_volume_files

CSI = 'type="csi" id="a" plugin_id="p" capability { access_mode="single-node-writer" attachment_mode="file-system" }\n'


def test_the_sample_means_what_it_means_to_nomad():
    fields = masked_api_fields(read_volume_file(str(SAMPLES / "09-host-volume.hcl")))
    assert {key: value for key, value in fields.items() if value} == EXPECTED["files"]["09-host-volume.hcl"]["volume"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('id = "data"', "has no name"),
        ('name = "a" id = "data"', "Nomad chooses a host volume's id"),
        ('name = "a" host_path = "/srv"', "add its node_id"),
        ('name = "a" capacity_min = "2G" capacity_max = "1G"', "above capacity_max"),
        ('name = "a" constraint { atribute = "x" }', "did you mean attribute"),
        ('name = "a" constraint { distinct_hosts = true }', "always on distinct hosts"),
        (
            'name="a" capability { access_mode="multi-node-multi-writer" attachment_mode="file-system" }',
            "unknown access_mode",
        ),
    ],
)
def test_what_nomad_would_refuse_later_is_refused_with_its_place(text, words):
    with pytest.raises(BadInput, match=rf"^f:\d+:\d+: .*{words}"):
        parse_volume(f'type = "host"\n{text}'.encode(), "f")


def test_a_key_of_the_other_type_is_named_as_such():
    assert 'type "csi" has it' in parse_volume(b'type="host" name="a" secrets { a = "b" }', "f").warnings[0]
    assert 'type "host" has it' in parse_volume(f'{CSI} node_id = "n"'.encode(), "f").warnings[0]


def test_one_name_may_be_defined_once_for_each_node(tmp_path):
    for name, node in (("a", "one"), ("b", "two"), ("c", "two")):
        (tmp_path / name).write_text(f'type="host" name="data" node_id="{node}"')
    assert len(read_volume_files([str(tmp_path / name) for name in "ab"])) == 2
    with pytest.raises(BadInput, match="also defined"):
        read_volume_files([str(tmp_path / name) for name in "bc"])


@pytest.mark.parametrize(
    ("value", "is_placeholder"),
    [
        ("${KEY}", True),
        ("a=${b:-c}", True),
        ("$KEY", True),
        ("{{ key }}", True),
        ("pa$$Word", False),
        ("$2b$12$x", False),
    ],
)
def test_a_placeholder_in_a_secret_or_a_flag_is_warned_of_without_its_text(value, is_placeholder):
    for block in (
        f"secrets {{ key = {json.dumps(value)} }}",
        f"mount_options {{ mount_flags = [{json.dumps(value)}] }}",
    ):
        warnings = parse_volume((CSI + block).encode(), "f").warnings
        assert len(warnings) == is_placeholder and not any(value in warning for warning in warnings)
