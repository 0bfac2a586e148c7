"""`volgrow resize nomad/ID` against a real Nomad."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.scripted_driver import EXPAND, NODE_EXPAND, answering, failing
from tests.support.waiting import wait_for
from volgrow.core.errors import Refused
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, MIB
from volgrow.core.targets import Scope
from volgrow.platforms.nomad.platform import open_platform
from volgrow.workflow.platform import PlatformOptions

pytestmark = pytest.mark.root

SECRETS = {"passphrase": "correct-horse"}
OPTIONS = {"fs_type": "xfs", "mount_flags": ["noatime", "password=battery-staple"]}


def outcome(result):
    return tuple(result.report[key] for key in ("action", "state", "cause"))


def test_an_xfs_filesystem_grows_under_a_running_job_and_keeps_its_flags(agent, new_volume):
    options = {"fs_type": "xfs", "mount_flags": ["noatime"]}
    volume = new_volume(plugin_id="volgrow-loop", capacity_min="320MiB", mount_options=options, secrets=SECRETS)
    assert outcome(volume.apply()) == ("created", "ready", None)
    allocation = agent.start_user(volume.id)

    def filesystem_bytes():
        blocks, block_bytes = agent.inside(allocation, "stat", "-f", "-c", "%b %S", "/data").split()
        return int(blocks) * int(block_bytes)

    before = filesystem_bytes()
    grown = volume.resize("+100%", "--spec", volume.path)
    assert outcome(grown) == ("grown", "ready", None)
    assert grown.report["capacity_bytes"] == grown.report["volume_bytes"] == 640 * MIB
    assert filesystem_bytes() == before + 320 * MIB

    agent.stop_user(volume.id)
    unclaimed = volume.edit(capacity_min="960MiB").apply()
    assert outcome(unclaimed) == ("grown", "ready", None) and "next mount" in unclaimed.stderr
    allocation = agent.start_user(volume.id)
    assert filesystem_bytes() == before + 640 * MIB
    [mount] = [line for line in agent.inside(allocation, "cat", "/proc/mounts").splitlines() if " /data " in line]
    assert " xfs " in mount and "noatime" in mount


def test_secrets_and_mount_flags_reach_the_driver_after_growth(agent, driver, existing):
    volume = existing(secrets=SECRETS, mount_options=OPTIONS)
    volume.resize("2GiB", "--spec", volume.path)
    agent.start_user(volume.id)
    [expand], [publish] = driver.requests(EXPAND), driver.requests("NodePublishVolume")
    assert dict(expand.secrets) == dict(publish.secrets) == SECRETS
    assert list(publish.volume_capability.mount.mount_flags) == OPTIONS["mount_flags"]


def test_nothing_is_written_unless_secrets_and_flags_are_accounted_for(agent, existing, new_volume):
    volume = existing(secrets=SECRETS, mount_options=OPTIONS)
    before = agent.volume(volume.id)["ModifyIndex"]
    assert "with --spec" in volume.resize("2GiB", expect=1).stderr
    assert "has mount flags" in volume.resize("2GiB", "--no-secrets", expect=1).stderr
    assert "another volume" in volume.resize("2GiB", "--spec", new_volume(secrets=SECRETS).path, expect=1).stderr
    assert "--no-secrets" in volume.edit(secrets=None).resize("2GiB", "--spec", volume.path, expect=1).stderr
    assert agent.volume(volume.id)["ModifyIndex"] == before


def test_a_volume_in_use_grows_though_its_file_has_no_mount_options(agent, driver, existing):
    volume = existing(capacity_max="4GiB")
    agent.start_user(volume.id)
    assert "--no-secrets" in volume.resize("2GiB", expect=1).stderr
    assert outcome(volume.resize("2GiB", "--no-secrets", "--dry-run"))[0] == "would-grow" and not driver.asked
    assert outcome(volume.resize("2GiB", "--no-secrets")) == ("grown", "ready", None)
    assert outcome(volume.edit(capacity_min="3GiB").apply("--no-secrets")) == ("grown", "ready", None)
    assert driver.filesystem_sizes[volume.id] == 3 * GIB
    assert "capacity_max of 4GiB" in volume.resize("5GiB", "--no-secrets", expect=1).stderr
    assert "shrink-refused" in volume.resize("1GiB", "--no-secrets", expect=1).stderr
    assert "while it is in use" in volume.edit(mount_options={"fs_type": "xfs"}).apply("--no-secrets", expect=1).stderr
    assert driver.asked == [2 * GIB, 3 * GIB]


def test_a_refusal_names_its_cause_hides_secrets_and_does_not_block_a_smaller_size(driver, existing):
    volume = existing(secrets=SECRETS, mount_options=OPTIONS)
    echo = "too large for correct-horse with battery-staple"
    driver.scripts[EXPAND] = failing(Code.OUT_OF_RANGE, echo, times=1)
    refused = volume.resize("9GiB", "--spec", volume.path, expect=1)
    assert outcome(refused) == ("failed", "failed", "size-over-limit")
    assert "too large for [REDACTED] with [REDACTED]" in " ".join(refused.stderr.split())
    assert volume.resize("2GiB", "--spec", volume.path).report["capacity_bytes"] == 2 * GIB


def test_a_passing_fault_is_retried_although_nomad_retries_nothing(driver, existing):
    volume = existing()
    driver.scripts[EXPAND] = failing(Code.UNAVAILABLE, times=2)
    assert outcome(volume.resize("2GiB", "--no-secrets")) == ("grown", "ready", None)
    assert driver.asked == [2 * GIB] * 3


@pytest.mark.parametrize(
    ("step", "code", "cause"),
    [
        (EXPAND, Code.FAILED_PRECONDITION, "offline-only"),
        (NODE_EXPAND, Code.FAILED_PRECONDITION, "node-offline-only"),
        (EXPAND, Code.UNAVAILABLE, "backend-timeout"),
    ],
)
def test_a_request_that_nomad_did_not_keep_has_failed_and_is_not_waiting(agent, driver, existing, step, code, cause):
    volume = existing()
    agent.start_user(volume.id)
    driver.scripts[step] = failing(code, "the volume is in use" if code is Code.FAILED_PRECONDITION else "no answer")
    result = volume.resize("2GiB", "--no-secrets", "--no-wait", expect=None)
    assert agent.volume(volume.id)["RequestedCapacityMin"] == GIB
    assert (*outcome(result), result.returncode) == ("failed", "failed", cause, 1)
    assert result.stderr.count(f"volgrow resize {volume.target} 2GiB") == 1


def test_a_refusal_of_an_unused_volume_is_not_blamed_on_its_users(driver, existing):
    volume = existing()
    driver.scripts[EXPAND] = failing(Code.FAILED_PRECONDITION, "the disk is being migrated")
    result = volume.resize("2GiB", "--no-secrets", "--timeout", "20s", expect=None)
    assert outcome(result) == ("failed", "failed", "controller-error") and driver.asked == [2 * GIB]


def test_a_retry_that_has_no_answer_yet_has_not_failed(agent, driver, existing):
    volume = existing()
    release = driver.hold(EXPAND)
    refuse, hold = failing(Code.UNAVAILABLE, times=1), driver.scripts[EXPAND]
    driver.scripts[EXPAND] = lambda request: refuse(request) or hold(request)
    try:
        late = volume.resize("2GiB", "--no-secrets", "--timeout", "10s", expect=3)
    finally:
        release.set()
    assert outcome(late) == ("requested", "waiting", "backend-timeout")
    wait_for(lambda: agent.volume(volume.id)["Capacity"] == 2 * GIB)


def test_an_unanswered_request_is_not_judged_by_an_earlier_failure(agent, driver, existing):
    volume = existing()
    driver.sizes[volume.id] = 2 * GIB
    release = driver.hold(EXPAND)
    try:
        late = volume.resize("3GiB", "--no-secrets", "--timeout", "2s", expect=3)
    finally:
        release.set()
    assert "may still take effect" in late.stderr
    wait_for(lambda: agent.volume(volume.id)["Capacity"] == 3 * GIB)


def test_running_out_of_time_is_not_reported_as_growth(agent, driver, existing):
    volume = existing()
    release = driver.hold(EXPAND)
    try:
        late = volume.resize("2GiB", "--no-secrets", "--timeout", "2s", expect=3)
    finally:
        release.set()
    assert "may still take effect" in late.stderr and "grown" not in late.stdout
    wait_for(lambda: agent.volume(volume.id)["Capacity"] == 2 * GIB)


def test_a_failed_node_step_stays_visible_as_drift_until_it_is_repeated(agent, driver, existing):
    volume = existing()
    agent.start_user(volume.id)
    driver.scripts[NODE_EXPAND] = failing(Code.INTERNAL, "xfs_growfs: command not found", times=1)
    assert outcome(volume.resize("2GiB", "--no-secrets", expect=1)) == ("failed", "failed", "node-tool-missing")
    drift = volume.run("explain", volume.target, expect=None).report
    assert (drift["cause"], drift["volume_bytes"], drift["capacity_bytes"]) == ("record-behind", 2 * GIB, GIB)
    assert f"volgrow resize {volume.target} 2GiB" in drift["findings"][0]["remedy"]
    assert outcome(volume.resize("2GiB", "--no-secrets")) == ("grown", "ready", None)
    assert driver.filesystem_sizes[volume.id] == 2 * GIB


def test_a_size_that_the_driver_only_claimed_is_not_believed(driver, existing):
    volume = existing()
    driver.scripts[EXPAND] = answering(2 * GIB)
    assert outcome(volume.resize("2GiB", "--no-secrets", expect=1)) == ("failed", "failed", "record-ahead")


def test_a_short_answer_fails_and_the_same_request_still_gets_through(agent, driver, existing):
    volume = existing()
    driver.scripts[EXPAND] = answering(GIB)
    assert outcome(volume.resize("2GiB", "--no-secrets", expect=1)) == ("failed", "failed", "request-not-met")
    del driver.scripts[EXPAND]
    assert outcome(volume.resize("2GiB", "--no-secrets")) == ("grown", "ready", None)
    record = agent.volume(volume.id)
    assert (record["RequestedCapacityMin"], record["RequestedCapacityMax"]) == (2 * GIB, 0)


def test_the_driver_is_never_asked_for_less_than_the_disk_has(agent, driver, existing):
    volume = existing()
    driver.sizes[volume.id] = 3 * GIB
    assert volume.resize("2GiB", "--no-secrets").report["capacity_bytes"] == 3 * GIB
    assert driver.asked == [3 * GIB]


def test_a_claim_that_the_expansion_erased_is_reported(agent, driver, existing, volgrow):
    volume = existing()
    release = driver.hold(EXPAND)
    with ThreadPoolExecutor() as threads:
        resize = threads.submit(volgrow, "resize", volume.target, "2GiB", "--no-secrets", expect=1)
        try:
            wait_for(lambda: driver.asked)
            allocation = agent.start_user(volume.id)
        finally:
            release.set()
    assert not agent.volume(volume.id)["WriteAllocs"]
    assert resize.result().stdout == f"{volume.target}: failed, now 2GiB\n" and "(claim-lost)" in resize.result().stderr
    assert f"nomad alloc stop -namespace default {allocation}" in resize.result().stderr


async def test_a_size_that_someone_else_changed_meanwhile_is_not_overwritten(agent, driver, existing):
    volume = existing()
    async with open_platform(Scope(), PlatformOptions(no_secrets=True)) as platform:
        [view] = await platform.views(volume.id)
        agent.nomad("volume", "create", volume.edit(capacity_min="2GiB").path)
        with pytest.raises(Refused, match="someone else changed its size"):
            await platform.request(view, 3 * GIB)
    assert driver.asked == [2 * GIB]
