import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from volgrow.core.errors import BadInput
from volgrow.core.targets import Target
from volgrow.operations.targets import host_id, parse_target


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("data", Target("host", "data")),
        ("host/pvc", Target("host", "pvc")),
        ("/data", Target("disk", "/data")),
        ("pod", Target("host", "pod")),
        ("persistentvolumeclaims", Target("host", "persistentvolumeclaims")),
        ("Pods/db-0", Target("pod", "db-0")),
        ("deployment.apps/web", Target("deploy", "web")),
        ("persistentvolumes/a", Target("pv", "a")),
        ("disk", Target("host", "disk")),
        ("pvc", Target("pvc")),
        ("persistentvolumeclaim/data", Target("pvc", "data")),
        ("statefulset.apps/db", Target("sts", "db")),
        ("nomad/team/data[0]", Target("nomad", "team/data[0]")),
    ],
)
def test_a_target_names_its_platform(text, target):
    assert parse_target(text) == target


@pytest.mark.parametrize("text", ["", "pvc/", "./data", "disk/data", "svc/data", "pod/"])
def test_an_empty_name_is_never_taken_for_all_volumes_nor_an_unknown_kind_for_an_id(text):
    with pytest.raises(BadInput, match="is not a target"):
        parse_target(text)


def test_a_host_command_takes_any_bare_word_for_an_id_and_refuses_other_platforms():
    assert (host_id("pvc"), host_id("host/data")) == ("pvc", "data")
    with pytest.raises(BadInput, match="not a volume on this host"):
        host_id("pvc/data")


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(st.sampled_from(["", "host/", "pvc/", "sts", "/"]), st.text())
def test_any_text_gives_our_own_error_or_a_target_that_reads_back_the_same(prefix, rest):
    targets = []
    with contextlib.suppress(BadInput):
        targets.append(parse_target(prefix + rest))
    assert [parse_target(str(target)) for target in targets] == targets
