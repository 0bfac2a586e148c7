"""Any input gives a volume or our own error, and whatever is written properly is read back."""

import json
import re
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from volgrow.core.errors import BadInput
from volgrow.spec.api import api_fields
from volgrow.spec.files import parse_volume
from volgrow.spec.volume import ACCESS_MODES, ATTACHMENT_MODES, Capability, MountOptions, VolumeSpec

seeded = settings(max_examples=120, derandomize=True, database=None, deadline=None)

SAMPLES = [path.read_text() for path in sorted((Path(__file__).parent / "samples").glob("[0-9]*"))]
PIECES = [
    *'{}[]=,:"\\\n#\x00é-.',
    *("${", "/*", "*/", "<<EOF\n", "<<-EOF\n", "\nEOF\n", "true", "null", "0x", "09", "1e999", "9" * 5000),
    *(r"\u", r"\ud800", r"\xff", r"\777", " = [] ", " = {} ", " = [{}] ", '"x" ', "secrets ", "capability ", "ID "),
]
KEYS = [
    *("id", "ID", "name", "type", "capacity", "capacity_min", "capability", "access_mode", "mount_options", "fs_type"),
    *("mount_flags", "secrets", "topology_request", "required", "topology", "segments"),
]


def read_or_refuse(data):
    try:
        file = parse_volume(data, "f")
    except BadInput as error:
        message = str(error)
    else:
        json.dumps(api_fields(file.volume), ensure_ascii=False).encode()
        message = "f:1:1: " if not file.warnings else file.warnings[0]
    assert re.match(r"f:\d+:\d+: ", message)


@seeded
@given(st.binary() | st.lists(st.sampled_from(PIECES)).map(lambda pieces: "".join(pieces).encode()))
def test_any_bytes_give_a_volume_or_an_error_with_a_place(data):
    read_or_refuse(data)


@seeded
@given(st.sampled_from(SAMPLES), st.randoms(use_true_random=True))
def test_a_damaged_sample_gives_a_volume_or_an_error_with_a_place(sample, random):
    for _ in range(10):
        start = random.randrange(len(sample))
        read_or_refuse((sample[:start] + random.choice(PIECES) + sample[start + random.choice((0, 1, 9)) :]).encode())


@seeded
@given(
    st.sampled_from(KEYS),
    st.recursive(
        st.sampled_from([None, True, -1, 2**70, 1.5, "", "x"]),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=2),
        max_leaves=5,
    ),
)
def test_any_value_under_any_key_gives_a_volume_or_an_error_with_a_place(key, value):
    read_or_refuse(json.dumps(json.loads(SAMPLES[6]) | {key: value}).encode())


def hcl(value):
    if isinstance(value, dict):
        return "{" + "\n".join(f"{hcl(key)} = {hcl(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(hcl, value)) + "]"
    if isinstance(value, int):
        return str(value)
    return '"' + re.sub(r'[\x00-\x1f"\\$]', lambda found: f"\\x{ord(found[0]):02x}", value) + '"'


texts = st.text(st.characters(codec="utf-8") | st.sampled_from('"\\${}#\n/*'), max_size=12)


@seeded
@given(
    texts.filter(bool),
    st.integers(2**20, 2**63 - 1),
    st.builds(Capability, st.sampled_from(ACCESS_MODES), st.sampled_from(ATTACHMENT_MODES)),
    st.lists(texts, max_size=2),
    st.dictionaries(texts, texts.filter(bool), max_size=2),
)
def test_a_volume_written_in_either_syntax_is_read_back(name, size, capability, flags, secrets):
    fields = {
        "type": "csi",
        "id": name,
        "plugin_id": "loop",
        "capacity_min": size,
        "capability": {"access_mode": capability.access_mode, "attachment_mode": capability.attachment_mode},
        "mount_options": {"mount_flags": flags},
        "secrets": secrets,
    }
    volume = VolumeSpec(
        id=name,
        plugin_id="loop",
        capacity_min_bytes=size,
        capabilities=(capability,),
        mount_options=MountOptions(mount_flags=tuple(flags)),
        secrets=secrets,
    )
    for text in (hcl(fields)[1:-1], json.dumps(fields), json.dumps(fields, ensure_ascii=False, indent=2)):
        file = parse_volume(text.encode(), "f")
        assert (file.volume, file.warnings) == (volume, ())
