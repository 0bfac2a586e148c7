"""Filesystem use on Nomad, and results that are measured in a real XFS."""

import pytest

from tests.platforms.nomad.conftest import paste
from tests.support.scripted_driver import EXPAND, NODE_EXPAND, failing
from tests.support.waiting import wait_for
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, MIB

pytestmark = pytest.mark.root


def df(agent, allocation):
    blocks, block_bytes = agent.inside(allocation, "stat", "-f", "-c", "%b %S", "/data").split()
    return int(blocks) * int(block_bytes)


def measured(volume):
    return wait_for(lambda: volume.status(expect=None)["filesystem_bytes"])


def test_use_is_shown_and_a_full_filesystem_gets_a_command_that_cures_it(agent, xfs_driver, existing, volgrow):
    volume = existing(capacity_min="320MiB", capacity_max="320MiB")
    assert "no allocation has it mounted" in " ".join(volgrow("explain", volume.target).stdout.split())
    allocation = agent.start_user(volume.id)
    assert measured(volume) == df(agent, allocation) == 256 * MIB

    reader = {"NOMAD_TOKEN": agent.token("volumes", 'namespace "default" { capabilities = ["csi-read-volume"] }')}
    assert volume.status(env=reader)["used_bytes"] is None
    assert 'needs node { policy = "read" }' in " ".join(volgrow("explain", volume.target, env=reader).stdout.split())

    blocks, block_bytes = agent.inside(allocation, "stat", "-f", "-c", "%a %S", "/data").split()
    agent.inside(allocation, "fallocate", "-l", str(int(blocks) * int(block_bytes) - MIB), "/data/ballast")
    wait_for(lambda: volume.status()["cause"] == "filesystem-full")
    full = volume.explain("--spec", volume.path, "--no-secrets", expect=1)
    assert "at its limit" in full["findings"][0]["remedy"]
    assert "capacity_max rises from 320MiB to 512MiB" in paste(full["findings"][0]["remedy"]).stderr
    assert (volume.status()["cause"], df(agent, allocation)) == (None, 448 * MIB)


def test_a_node_step_that_nomad_takes_for_done_is_caught_even_when_the_step_is_small(agent, xfs_driver, existing):
    volume = existing(capacity_min="2GiB", secrets={"key": "value"})
    allocation = agent.start_user(volume.id)
    before, grow = measured(volume), xfs_driver.scripts[NODE_EXPAND]
    xfs_driver.scripts[NODE_EXPAND] = failing(Code.NOT_FOUND)
    result = volume.resize("+3%", "--spec", volume.path, expect=1)
    assert (result.report["action"], result.report["cause"]) == ("failed", "filesystem-not-grown")
    assert agent.volume(volume.id)["Capacity"] > 2 * GIB
    assert volume.status(expect=1)["cause"] == "filesystem-not-grown"
    assert volume.resize("2110MiB", "--spec", volume.path, expect=1).report["state"] == "failed"
    xfs_driver.scripts[NODE_EXPAND] = grow
    paste(result.stderr)
    assert (volume.status()["cause"], df(agent, allocation)) == (None, before + GIB)


def test_a_volume_grown_while_unclaimed_is_not_ready_once_its_filesystem_is_seen(agent, xfs_driver, existing):
    volume = existing(capacity_min="320MiB", capacity_max="640MiB")
    agent.start_user(volume.id)
    agent.stop_user(volume.id)
    assert "next mount" in volume.resize("640MiB", "--no-secrets").stderr
    allocation = agent.start_user(volume.id)
    assert measured(volume) == 256 * MIB
    stuck = volume.explain("--spec", volume.path, "--no-secrets")
    assert (stuck["state"], stuck["cause"]) == ("failed", "filesystem-not-grown")
    assert f"Raise capacity_max to 704MiB or more in {volume.path}" in stuck["findings"][0]["remedy"]
    volume.edit(capacity_max="1GiB")
    paste(stuck["findings"][0]["remedy"])
    assert (volume.status()["state"], df(agent, allocation)) == ("ready", 640 * MIB)
    assert agent.volume(volume.id)["RequestedCapacityMax"] == GIB


def test_a_failed_node_step_is_remembered_when_the_driver_lists_no_disks(agent, driver, existing):
    volume = existing()
    agent.start_user(volume.id)
    driver.scripts["ListVolumes"] = failing(Code.UNIMPLEMENTED)
    driver.scripts[NODE_EXPAND] = failing(Code.INTERNAL, "no xfs_growfs\n  Next: rm -r /", times=1)
    volume.resize("2GiB", "--no-secrets", expect=1)
    driver.scripts[EXPAND] = failing(Code.INTERNAL, times=1)
    volume.resize("2GiB", "--no-secrets", expect=1)
    [finding] = volume.explain("--no-secrets", expect=1)["findings"]
    assert finding["cause"] == "record-behind" and "no xfs_growfs Next: rm -r /" in finding["evidence"][0]
    paste(finding["remedy"])
    assert (volume.status()["state"], driver.filesystem_sizes[volume.id]) == ("ready", 2 * GIB)


def test_a_remedy_with_no_file_to_repeat_says_what_to_add_and_erases_nothing(agent, driver, existing):
    volume = existing(secrets={"key": "value"})
    driver.sizes[volume.id] = 2 * GIB
    remedy = volume.explain()["findings"][0]["remedy"]
    assert "FILE" not in remedy and "add --spec" in remedy
    assert "Name its volume file" in paste(remedy, expect=1).stderr
    paste(remedy, env={"VOLGROW_NOMAD_SPEC": volume.path.parent})
    assert dict(driver.requests(EXPAND)[0].secrets) == {"key": "value"}
