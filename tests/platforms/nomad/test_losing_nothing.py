"""A write restates the whole volume. What it must keep, and what it must say that it changes."""

import json

import pytest

from tests.platforms.nomad.conftest import commands_in, paste
from tests.support.programs import run
from tests.support.scripted_driver import EXPAND, failing
from volgrow.core.errors import Refused
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB
from volgrow.core.targets import Scope
from volgrow.platforms.nomad.platform import open_platform
from volgrow.workflow.platform import PlatformOptions

pytestmark = pytest.mark.root


def test_a_placeholder_replaces_no_secret_unless_it_is_said_to_be_meant(agent, driver, existing):
    volume = existing(secrets={"key": "working"})
    before = agent.volume(volume.id)["ModifyIndex"]
    volume.edit(secrets={"key": "${CEPH_KEY}"})
    for refused in (volume.apply(expect=2), volume.resize("2GiB", "--spec", volume.path, "--no-secrets", expect=2)):
        assert "secret 'key' looks like" in refused.stderr and "CEPH_KEY" not in refused.stderr
    assert agent.volume(volume.id)["ModifyIndex"] == before
    driver.scripts[EXPAND] = failing(Code.INTERNAL, times=1)
    paste(volume.resize("2GiB", "--spec", volume.path, "--literal-secrets", expect=1).stderr)
    assert dict(driver.requests(EXPAND)[-1].secrets) == {"key": "${CEPH_KEY}"}


def test_an_empty_secret_replaces_no_working_one(driver, existing):
    volume = existing(secrets={"key": "working"}).edit(secrets={"key": ""})
    assert "secret 'key' looks like" in volume.resize("2GiB", "--spec", volume.path, expect=2).stderr
    assert not driver.asked


def test_an_empty_secrets_block_says_that_there_are_none(driver, existing):
    volume = existing()
    assert "write `secrets {}`" in volume.resize("2GiB", "--spec", volume.path, expect=1).stderr
    volume.edit(secrets={}).resize("2GiB", "--spec", volume.path)
    assert "any that it has are erased" in volume.edit(capacity_min="3GiB").apply().stderr
    assert driver.asked == [2 * GIB, 3 * GIB]


def test_the_user_chooses_between_create_and_register_and_is_told_which(agent, driver, new_volume):
    assert "creating a new disk, since" in new_volume().apply("--dry-run").stderr
    absent, adopted, fresh = new_volume(), new_volume(), new_volume(external_id="stale")
    assert "registering the disk stale, since" in fresh.apply("--dry-run").stderr
    driver.sizes[adopted.id] = GIB
    driver.scripts["ValidateVolumeCapabilities"] = failing(
        Code.NOT_FOUND, when=lambda call: call.volume_id == absent.id
    )
    absent.apply("--register", expect=1)
    assert adopted.apply("--register").report["action"] == "registered" and not driver.requests("CreateVolume")
    assert adopted.resize("2GiB", "--no-secrets").report["action"] == "grown"
    assert [fresh.apply("--create").report["action"] for _ in range(2)] == ["created", "unchanged"]
    assert agent.volume(fresh.id)["ExternalID"] == fresh.id
    assert "exclude each other" in fresh.apply("--create", "--register", expect=2).stderr


def test_a_minimum_that_equals_the_maximum_grows_in_one_step(agent, driver, existing):
    volume = existing(capacity_max="1GiB", secrets={"key": "value"})
    assert "name that file with --spec" in volume.resize("2GiB", "--no-secrets", expect=1).stderr
    assert "write that size in" in volume.resize("2GiB", "--spec", volume.path).stderr
    volume.edit(capacity_min="3GiB", capacity_max="3GiB").resize("3GiB", "--spec", volume.path)
    volume.edit(capacity_min="4GiB", capacity_max="4GiB").apply()
    sent = [(call.capacity_range.required_bytes, call.capacity_range.limit_bytes) for call in driver.requests(EXPAND)]
    assert sent == [(size * GIB, size * GIB) for size in (2, 3, 4)]


def test_a_real_limit_holds_even_once_the_volume_has_reached_it(existing):
    volume = existing(capacity_max="2GiB", secrets={"key": "value"})
    volume.resize("2GiB", "--spec", volume.path)
    refused = volume.resize("3GiB", "--spec", volume.path, expect=1).stderr
    assert "size-over-limit" in refused
    volume.edit(capacity_max="8GiB")
    assert "rises from 2GiB to 8GiB" in paste(refused).stderr


def test_a_plan_names_every_change_and_what_nomad_hides(agent, driver, existing):
    volume = existing(mount_options={"fs_type": "xfs", "mount_flags": ["noatime"]})
    volume.edit(mount_options={"fs_type": "xfs", "mount_flags": ["ro"]})
    assert "only when its secrets are known" in volume.apply("--dry-run").stderr
    planned = volume.apply("--dry-run", "--no-secrets")
    assert planned.report["action"] == "would-update" and "will replace its own" in planned.stderr
    assert "will replace its own" in volume.resize("2GiB", "--spec", volume.path, "--no-secrets", "--dry-run").stderr
    reader = {"access_mode": "single-node-reader-only", "attachment_mode": "file-system"}
    volume.edit(capacity_min="2GiB", capacity_max="3GiB", mount_options={"fs_type": "ext4"}, capability=reader)
    notes = volume.apply("--dry-run", "--no-secrets").stderr
    named = ("capacity_max from none to 3GiB", "to single-node-reader-only", "xfs to ext4", "flags from some to none")
    assert [words for words in named if words not in notes] == []


def test_a_bad_file_in_a_folder_stops_only_a_volume_that_it_might_describe(driver, existing, tmp_path):
    sound, spoilt = existing(secrets={"key": "one"}), existing(secrets={"key": "two"})
    spoilt.path.write_text(spoilt.path.read_text()[:-20])
    (tmp_path / "web.nomad.hcl").write_text('job "web" {}')
    assert sound.resize("2GiB", "--spec", tmp_path).report["action"] == "grown"
    assert spoilt.path.name in spoilt.resize("2GiB", "--spec", tmp_path, "--no-secrets", expect=1).stderr
    (tmp_path / "copy.json").write_text(json.dumps(sound.fields | {"secrets": {"key": "old"}}))
    assert "keep one" in sound.resize("3GiB", "--spec", tmp_path, expect=1).stderr
    assert driver.asked == [2 * GIB]


def test_secrets_from_a_pipe_are_never_replaced_by_no_secrets_in_a_remedy(driver, existing):
    volume = existing(secrets={"key": "value"})
    driver.scripts[EXPAND] = failing(Code.INTERNAL)
    failed = volume.resize("2GiB", "--spec", "-", "--no-secrets", stdin=volume.path.read_text(), expect=1)
    assert commands_in(failed.stderr) == [["volgrow", "resize", volume.target, "2GiB", "-n", "default"]]


@pytest.mark.parametrize("code", [Code.NOT_FOUND, Code.UNAVAILABLE])
def test_the_nomad_commands_in_remedies_run_as_printed(driver, existing, code):
    volume = existing()
    driver.scripts[EXPAND] = failing(code)
    printed = commands_in(volume.resize("2GiB", "--no-secrets", "--no-wait", expect=1).stderr)
    [command] = [command for command in printed if command[0] == "nomad"]
    assert "scripted" in run(*command).stdout


async def test_a_volume_that_was_replaced_after_the_plan_is_not_grown(agent, driver, existing):
    volume = existing()
    async with open_platform(Scope(), PlatformOptions(no_secrets=True)) as platform:
        [view] = await platform.views(volume.id)
        agent.nomad("volume", "delete", volume.id)
        agent.nomad("volume", "create", volume.path)
        with pytest.raises(Refused, match="someone else replaced it"):
            await platform.request(view, 3 * GIB)
    assert not driver.asked
