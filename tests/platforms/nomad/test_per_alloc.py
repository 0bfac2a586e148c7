"""`resize --per-alloc` against a real Nomad."""

import json

import pytest

from tests.platforms.nomad.conftest import commands_in
from tests.support.programs import run
from tests.support.scripted_driver import EXPAND, NODE_EXPAND, failing
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, MIB

pytestmark = pytest.mark.root


@pytest.fixture
def family(existing, new_volume):
    """ID[0], ID[2] and ID[10], each with a secret of its own, beside two volumes that only look like members."""
    source = new_volume()
    source.path.unlink()
    members = [existing(id=f"{source.id}[{index}]", secrets={"key": f"secret-{index}"}) for index in (0, 2, 10)]
    for stranger in (f"{source.id}x[0]", f"{source.id}[1]x"):
        existing(id=stranger)
    return source, members


def actions(result):
    return [(report["target"].partition("[")[2], report["action"]) for report in json.loads(result.stdout)]


def test_every_member_grows_with_its_own_secrets_and_no_other_volume_does(driver, family, tmp_path):
    source, members = family
    listed = json.loads(source.run("status", source.target).stdout)
    assert [report["target"] for report in listed] == [f"{source.target}[{index}]" for index in (0, 2, 10)]
    [offered] = commands_in(source.resize("2GiB", "--spec", tmp_path, expect=1).stderr)
    assert "--yes" in run(*offered, expect=2).stderr and not driver.asked
    assert actions(run(*offered, "--yes", "-o", "json")) == [("0]", "grown"), ("2]", "grown"), ("10]", "grown")]
    sent = {request.volume_id: request.secrets["key"] for request in driver.requests(EXPAND)}
    assert sent == {member.id: member.fields["secrets"]["key"] for member in members}


def test_all_are_checked_before_any_grows(driver, family):
    source, members = family
    refused = source.resize("2GiB", "--per-alloc", "-y", "--spec", members[0].path, "--spec", members[1].path, expect=1)
    assert f"{source.target}[10]: Nomad replaces" in refused.stderr and "Nothing was changed" in refused.stderr
    assert "shrink-refused" in source.resize("1MiB", "--per-alloc", "-y", "--no-secrets", expect=1).stderr
    assert "no volume" in members[0].resize("2GiB", "--per-alloc", "--no-secrets", expect=1).stderr
    assert not driver.asked


def test_one_in_use_is_tried_first_and_a_repeat_finishes_the_rest_without_compounding(agent, driver, family, tmp_path):
    source, members = family
    agent.start_user(source.id, count=1)
    flags = ("--per-alloc", "-y", "--spec", tmp_path)
    driver.scripts[NODE_EXPAND] = failing(Code.INTERNAL, times=1)
    assert actions(source.resize("+25%", *flags, expect=1)) == [
        ("0]", "failed"),
        ("2]", "unchanged"),
        ("10]", "unchanged"),
    ]
    assert len(driver.asked) == 1
    driver.scripts[EXPAND] = failing(Code.INTERNAL, times=1, when=lambda request: request.volume_id == members[1].id)
    assert actions(source.resize("+25%", *flags, expect=1)) == [("0]", "grown"), ("2]", "failed"), ("10]", "grown")]
    assert actions(source.resize("+25%", *flags)) == [("0]", "unchanged"), ("2]", "grown"), ("10]", "unchanged")]
    assert {driver.sizes[member.id] for member in members} == {GIB + 256 * MIB}
