import io
import sys

import pytest

from volgrow.core.errors import BadInput
from volgrow.spec.files import MAX_FILE_BYTES, parse_volume, read_volume_file, read_volume_files

CAPABILITY = 'capability { access_mode = "single-node-writer", attachment_mode = "file-system" }'
HEAD = f'type = "csi", id = "data", plugin_id = "loop", {CAPABILITY}\n'
JSON_HEAD = (
    '{"type": "csi", "id": "data", "plugin_id": "loop", '
    '"capability": {"access_mode": "single-node-writer", "attachment_mode": "file-system"},\n'
)


def refusal(text):
    with pytest.raises(BadInput) as raised:
        parse_volume(text.encode(), "f")
    return str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "f:1:1: the file is empty"),
        ("# only a comment", "f:1:1: the volume has no type"),
        ("[{}]", "f:1:1: a file holds one volume"),
        ("```hcl\n" + HEAD, "f:1:1: expected a key: remove the Markdown backticks"),
        ("// note\n" + JSON_HEAD + "}", "f:1:1: JSON has no comments"),
        ("type: csi", "f:1:5: write = here, not a colon"),
        (HEAD.replace('"csi"', '"nfs"'), "f:1:1: unknown type 'nfs'"),
        (HEAD.replace('id = "data",', ""), "f:1:1: the volume has no id"),
        (HEAD.replace(CAPABILITY, ""), "f:1:1: the volume has no capability block"),
        (HEAD.replace("-writer", "-write"), "f:1:75: unknown access_mode 'single-node-write'; did you mean single-no"),
        (HEAD.replace("file-system", "raw"), "f:1:115: unknown attachment_mode 'raw'; use one of file-system, block-"),
        (HEAD + "capability {}", "f:2:1: this capability needs access_mode"),
        (HEAD + 'snapshot_id = "a", clone_id = "b"', "f:2:20: a volume has one source"),
        (HEAD + 'capacity_min = "2Gi", capacity_max = "2G"', "f:2:1: capacity_min (2GiB) is above capacity_max (2GB)"),
        (HEAD + 'capacity = "10GiB"', "f:2:1: capacity cannot be set; did you mean capacity_min?"),
        (HEAD + "capacity_min = 10GiB", "f:2:16: this is not a plain number, so it needs double quotes"),
        (HEAD + 'capacity_min = 10 GiB\nname = "a"', "f:2:19: expected `key = value`"),
        (HEAD + "name = 'a'", "f:2:8: expected a value: strings take double quotes"),
        (HEAD + "name = \u201ca\u201d", "f:2:8: expected a value: this is a curly quote"),
        (HEAD + 'name\xa0= "a"', "f:2:5: expected = or {: this is a no-break space"),
        (HEAD + "name = $NAME", "f:2:8: expected a value: volume files have no variables"),
        (HEAD + "name =", "f:2:7: expected a value, but the file ends here"),
        (HEAD + 'name = "a\n"', 'f:2:8: this string has no closing "'),
        (HEAD + r'name = "C:\data"', "f:2:11: unknown escape"),
        (HEAD + r'name = "\xff"', "f:2:8: the escapes in this string do not spell UTF-8 text"),
        (HEAD + r'name = "\Uffffffff"', "f:2:9: this escape is not a Unicode character"),
        (HEAD + 'name = "${a"', "f:2:9: this ${ is never closed"),
        (HEAD + "name = <<EOF\ntext\nEOF \n", "f:2:8: this heredoc never ends"),
        (HEAD + "/* open", "f:2:1: expected a key: a comment starts with"),
        (HEAD + "secrets {\n", "f:2:9: the file ends without the } that closes this"),
        (HEAD + "secrets { a { b = 1 } }", "f:2:13: 'a' must be a string, not a block"),
        (HEAD + "parameters { a = 09 }", "f:2:18: 'a' cannot be read as a number"),
        (HEAD + 'mount_options { mount_flags = "ro" }', "f:2:31: mount_flags must be a list"),
        (HEAD + 'mount_options { mount_flags = ["[REDACTED]"] }', "f:2:1: [REDACTED] is what Nomad shows"),
        (HEAD + 'mount_options { fstype = "xfs" }', "f:2:17: mount_options has no key 'fstype'; did you mean fs_type?"),
        (HEAD + "topology_request { required { topology { a = 1 } } }", "f:2:42: expected a segments block"),
        (JSON_HEAD + '"name" "a"}', "f:2:8: expected a colon"),
        (JSON_HEAD + '"name": "a" "b": 1}', "f:2:13: expected a comma or }"),
        (JSON_HEAD + '// note\n"name": "a"}', "f:2:1: JSON has no comments"),
        (JSON_HEAD + r'"name": "\ud83d"}', "f:2:9: an escape in this string is not a Unicode character"),
        (JSON_HEAD + "} {}", "f:2:3: expected the end of the file"),
    ],
    ids=lambda value: value[-40:],
)
def test_an_error_gives_line_column_and_cause(text, message):
    assert refusal(text).startswith(message)


def test_an_id_that_no_command_could_name_is_refused():
    assert "id has a NUL character" in refusal(HEAD.replace('"data"', '"a\\u0000b"'))


def test_a_missing_key_points_to_its_misspelling():
    assert refusal(HEAD.replace("plugin_id", "PluginID")).splitlines() == [
        'f:1:1: the volume has no plugin_id; add one, as in plugin_id = "volgrow-loop"',
        "f:1:28: unknown key 'PluginID' is ignored; did you mean plugin_id?",
    ]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (HEAD + "capacity_min = 20", "f:2:16: capacity_min has no unit, so it means 20 bytes"),
        (HEAD + 'capacity_min = ["1G"]', "f:2:16: capacity_min is a list, so it is ignored"),
        (HEAD + 'mount_options "x" {}', "f:2:1: this mount_options is ignored; write mount_options { with no label"),
        (HEAD + 'ID = "other"', "f:1:15: 'id' is ignored, since 'ID' is also given"),
        (HEAD + "secrets { pin = 0042 }", "f:2:17: 'pin' is not passed on as it is written"),
        (JSON_HEAD + '"topology_request": {"required": {"topology": []}}}', "f:2:1: this topology_request is ignored"),
        (JSON_HEAD + r'"name": "a\/b"}', r"f:2:9: the nomad command refuses the escape \/"),
    ],
    ids=lambda value: value[-40:],
)
def test_what_would_pass_in_silence_gets_a_warning(text, warning):
    [found] = parse_volume(text.encode(), "f").warnings
    assert found.startswith(warning)


@pytest.mark.parametrize(
    "text",
    [
        HEAD + "secrets { key = hunter2 }",
        HEAD + "secrets { key = 'hunter2' }",
        HEAD + 'secrets { key = "hunter2 }',
        HEAD + r'secrets { key = "hunter2\q" }',
        HEAD + 'secrets { key = ["hunter2"] }',
        HEAD + 'secrets { key "hunter2" }',
        HEAD + 'secrets = "hunter2"',
        HEAD + 'mount_options { mount_flags = "password=hunter2" }',
        HEAD + 'mount_options { mount_flags = ["ro" "password=hunter2"] }',
        JSON_HEAD + '"secrets": {"key": hunter2}}',
    ],
    ids=lambda value: value[-40:],
)
def test_an_error_never_quotes_a_secret_or_a_mount_flag(text):
    assert "hunter2" not in refusal(text)


@pytest.mark.parametrize(
    "nested",
    [
        lambda depth: HEAD + "a {" * depth + "}" * depth,
        lambda depth: HEAD + "a = " + "[" * depth + "]" * depth,
        lambda depth: HEAD + "a " * depth + "{}",
        lambda depth: JSON_HEAD + '"a": ' + "[" * depth + "]" * depth + "}",
    ],
)
def test_nesting_stops_at_32_levels(nested):
    assert parse_volume(nested(32).encode(), "f").volume.id == "data"
    assert "nested deeper than 32" in refusal(nested(33))
    assert "nested deeper than 32" in refusal(nested(100_000))


def test_size_stops_at_one_mebibyte():
    assert parse_volume(HEAD.ljust(MAX_FILE_BYTES).encode(), "f").volume.id == "data"
    assert "larger than 1MiB" in refusal(HEAD.ljust(MAX_FILE_BYTES + 1))
    with pytest.raises(BadInput, match="larger than 1MiB"):
        read_volume_file("/dev/zero")


def test_a_flood_of_warnings_is_counted_not_listed():
    warnings = parse_volume((HEAD + "typo = 1\n" * 1000).encode(), "f").warnings
    assert len(warnings) == 21 and warnings[-1] == "f: 980 more warnings"


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(HEAD.encode("utf-16"))))
    [file] = read_volume_files(["-"])
    assert (file.source, file.volume.id) == ("<stdin>", "data")


def test_every_bad_file_is_reported_at_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = {"a": HEAD, "bad": "=", "clash": HEAD + 'namespace = "default"', "apart": HEAD + 'namespace = "other"'}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "folder").mkdir()
    assert [file.source for file in read_volume_files(["a", "apart"])] == ["a", "apart"]
    with pytest.raises(BadInput) as raised:
        read_volume_files([*texts, "absent", "folder"])
    assert str(raised.value).splitlines() == [
        "bad:1:1: expected a key",
        "clash: volume 'data' is also defined in a; keep one",
        "absent: cannot read it: No such file or directory",
        "folder: is a folder; name the files in it, as in folder/*.hcl",
    ]
