"""samples/expected.json records what the nomad command, version 1.11.3, made of each sample and size."""

import codecs
import json
from pathlib import Path

import pytest

from volgrow.core.errors import BadInput
from volgrow.spec.api import api_fields, masked_api_fields
from volgrow.spec.files import parse_volume, read_volume_file

SAMPLES = Path(__file__).parent / "samples"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
GOOD = [name for name, reading in EXPECTED["files"].items() if reading["result"] == "csi"]
REFUSALS = {
    "10-bad-size.hcl": ":6:16: capacity_min: '$LOG_SIZE' is not a size",
    "11-bad-capability-key.hcl": ":9:3: capability has no key 'attach_mode'; did you mean attachment_mode?",
    "12-hcl2-expression.hcl": ":10:16: text needs double quotes; volume files have no variables",
}
# Nomad multiplies floats, drops a decimal comma and lets a size wrap round. None is an error.
SIZE_DEPARTURES = {'"8.2M"': 8_200_000, '"9007199254740993"': 9007199254740993, '"1,5G"': None, '"8EiB"': None}
SAVED_AS = {
    "utf-8 with a mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "windows line ends": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be without a mark": lambda text: text.encode("utf-16-be"),
    "no final newline": lambda text: text.rstrip().encode(),
    "blank lines first": lambda text: f"\n\n{text}".encode(),
}


@pytest.mark.parametrize("name", GOOD)
def test_a_sample_means_what_it_means_to_nomad(name):
    assert api_fields(read_volume_file(str(SAMPLES / name)).volume) == EXPECTED["files"][name]["volume"]


@pytest.mark.parametrize("name", [name for name, reading in EXPECTED["files"].items() if reading["result"] == "error"])
def test_a_bad_sample_is_refused_with_its_place(name):
    with pytest.raises(BadInput) as refusal:
        read_volume_file(str(SAMPLES / name))
    assert str(refusal.value).startswith(f"{SAMPLES / name}{REFUSALS[name]}")


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("name", GOOD)
def test_the_way_a_file_was_saved_changes_nothing(name, saved_as):
    data = SAVED_AS[saved_as]((SAMPLES / name).read_text())
    assert api_fields(parse_volume(data, name).volume) == EXPECTED["files"][name]["volume"]


@pytest.mark.parametrize("literal", EXPECTED["sizes"])
def test_a_size_means_what_it_means_to_nomad_but_exactly(literal):
    text = (SAMPLES / "04-register-quoted-keys.hcl").read_text() + f"capacity_min = {literal}\n"
    expected = SIZE_DEPARTURES.get(literal, EXPECTED["sizes"][literal])
    if isinstance(expected, int):
        assert parse_volume(text.encode(), "f").volume.capacity_min_bytes == expected
    else:
        with pytest.raises(BadInput, match=r"^f:18:16: "):
            parse_volume(text.encode(), "f")


def test_each_silent_mistake_gets_a_warning_with_its_line_and_a_suggestion():
    assert parse_volume((SAMPLES / "08-silent-mistakes.hcl").read_bytes(), "f").warnings == (
        "f:8:1: 'capacity_min' is repeated, and an earlier one counts; remove one of them",
        "f:9:1: unknown key 'capacity_mxa' is ignored; did you mean capacity_max?",
        "f:12:1: unknown key 'access_mode' is ignored; it belongs in a capability block",
        "f:13:1: unknown key 'attachment_mode' is ignored; it belongs in a capability block",
        "f:21:1: 'mount_options' is repeated, and an earlier one counts; remove one of them",
        "f:23:14: 'tier' is repeated, and a later one counts; remove one of them",
    )


def test_only_coercions_that_change_the_spelling_get_a_warning():
    warnings = parse_volume((SAMPLES / "03-assigned-maps.hcl").read_bytes(), "f").warnings
    assert [warning.partition(";")[0] for warning in warnings] == [
        "f:24:25: 'ratio' = 1.50 is read as \"1.5\"",
        "f:25:25: 'encrypted' = true is read as \"1\"",
        "f:26:25: 'thin' = false is read as \"0\"",
        "f:27:25: 'mode' = 0750 is read as \"488\"",
    ]


@pytest.mark.parametrize("name", [name for name in GOOD if name[:2] not in ("03", "08")])
def test_a_clean_sample_gets_no_warning(name):
    warnings = read_volume_file(str(SAMPLES / name)).warnings
    assert len(warnings) == (name == "05-heredocs.hcl") and all("placeholder" in warning for warning in warnings)


def test_secrets_and_mount_flags_are_neither_printed_nor_in_a_repr():
    file = read_volume_file(str(SAMPLES / "02-blocks-and-comments.hcl"))
    assert masked_api_fields(file) == api_fields(file.volume) | {
        "Secrets": {"userID": "[REDACTED]", "userKey": "[REDACTED]"},
        "MountOptions": {"FSType": "xfs", "MountFlags": ["[REDACTED]", "[REDACTED]"]},
    }
    assert "real/*key" not in repr(file) and "noatime" not in repr(file)
