"""What a host command reports is what it found afterwards, and what it does is what it was asked."""

import os
import shlex

import pytest

from tests.support.programs import VOLGROW, run
from tests.support.scripted_driver import EXPAND, answering
from volgrow.cli.terminal import Terminal
from volgrow.core.sizes import GIB


@pytest.fixture
def real(cli, file):
    cli("apply", file(size="16MiB", plugin="volgrow-loop"))
    yield
    cli("unmount", "data", expect=None)


@pytest.fixture
def mounting(driver, data, short_tmp):
    """The scripted driver, publishing a real folder."""
    source = short_tmp / "source"
    source.mkdir()

    def publish(request):
        run("mount", "--mkdir", "--bind", source, request.target_path)

    def unpublish(request):
        run("umount", request.target_path)

    driver.scripts |= {"NodePublishVolume": publish, "NodeUnpublishVolume": unpublish}
    return driver


def ownership(path):
    found = path.stat()
    return found.st_uid, found.st_gid, found.st_mode & 0o7777


@pytest.mark.root
def test_unmount_fails_for_as_long_as_the_filesystem_lives_elsewhere(cli, real, mount_path, short_tmp, start):
    cli("mount", "data", mount_path)
    run("mount", "--mkdir", "--bind", mount_path, short_tmp / "here")
    holder = start("unshare", "--mount", "sh", "-c", "echo started; exec sleep infinity")
    holder.wait_for_log("started")
    failed = cli("unmount", "data", expect=1)
    assert f"mounted at {short_tmp}/here," in failed.stderr and not failed.stdout
    run("umount", short_tmp / "here")
    assert f"in the mount namespace of process {holder.process.pid}" in cli("unmount", "data", expect=1).stderr
    assert "in use" in cli("delete", "data", "--yes", expect=1).stderr
    holder.kill()
    assert cli("unmount", "data").stdout.startswith("data: unmounted")


@pytest.mark.root
def test_another_drivers_word_is_checked_against_the_kernel(cli, mounting, mount_path, short_tmp):
    assert "mounted it writable" in cli("mount", "data", mount_path, "--read-only", expect=1).stderr
    cli("mount", "data", mount_path)
    unpublish = mounting.scripts.pop("NodeUnpublishVolume")
    assert "answered OK, but it is still mounted" in cli("unmount", "data", expect=1).stderr
    mounting.scripts["NodeUnpublishVolume"] = unpublish
    run("mount", "--mkdir", "--bind", mount_path, short_tmp / "here")
    assert f"still mounted at {short_tmp}/here\n" in cli("unmount", "data").stderr
    run("umount", short_tmp / "here")


def test_a_mount_that_the_kernel_does_not_show_is_said_to_be_so(cli, data, mount_path):
    assert "the kernel shows no mount" in cli("mount", "data", mount_path).stderr
    assert "the kernel shows no mount" in cli("explain", "data", "-o", "json").only["unseen"][0]


@pytest.mark.root
def test_another_filesystem_at_the_path_is_not_taken_for_the_volume(cli, real, mount_path):
    cli("mount", "data", mount_path)
    run("mount", "-t", "tmpfs", "none", mount_path)
    assert cli("status", "-o", "json").only["filesystem_bytes"] is None
    for command in (("unmount", "data"), ("mount", "data", mount_path)):
        assert "on top of" in cli(*command, expect=1).stderr
    run("umount", mount_path, mount_path)
    run("mount", "-t", "tmpfs", "none", mount_path)
    assert cli("status", "-o", "json").only["cause"] == "mount-lost"
    run("umount", mount_path)


@pytest.mark.root
def test_a_mount_that_turned_read_only_is_named_and_the_remedy_runs_as_printed(cli, real, mount_path):
    cli("mount", "data", mount_path)
    run("mount", "-o", "remount,ro", mount_path)
    [finding] = cli("explain", "data", "-o", "json", expect=1).only["findings"]
    assert finding["cause"] == "turned-read-only"
    for line in finding["remedy"].splitlines()[1:]:
        cli(*shlex.split(line)[1:])
    (mount_path / "file").touch()


def test_advice_to_mount_names_the_last_path_and_its_placeholder_mounts_nothing(cli, driver, data, mount_path):
    assert "in place of PATH" in cli("mount", "data", "PATH", expect=2).stderr
    cli("mount", "data", mount_path)
    cli("unmount", "data")
    driver.node_step = True
    assert f"volgrow mount data {mount_path}\n" in cli("resize", "data", "2GiB", expect=3).stderr


def test_a_driver_that_reports_no_condition_is_not_taken_for_healthy(cli, driver, data):
    driver.controller.add(99)  # a capability from a later specification
    assert "no volume condition" in cli("explain", "data", "-o", "json").only["unseen"][0]
    driver.controller |= {"GET_VOLUME", "VOLUME_CONDITION"}
    assert cli("explain", "data", "-o", "json").only["unseen"] == []


@pytest.mark.root
def test_a_new_volume_takes_its_folders_owner_and_a_used_one_warns(cli, real, mount_path):
    def mount_on(uid):
        mount_path.mkdir(0o700)
        os.chown(mount_path, uid, uid)
        return cli("mount", "data", mount_path).stderr

    assert mount_on(1234) == "" and ownership(mount_path) == (1234, 1234, 0o700)
    cli("unmount", "data")
    warning = mount_on(99)
    assert ownership(mount_path) == (1234, 1234, 0o700)
    run("sh", "-c", warning.split("`")[1])
    assert ownership(mount_path) == (99, 99, 0o700)
    cli("unmount", "data")
    assert cli("mount", "data", mount_path).stderr == "" and ownership(mount_path) == (99, 99, 0o700)


def test_an_expansion_that_the_driver_only_claims_is_not_called_grown(cli, driver, data):
    driver.controller.add("GET_VOLUME")
    driver.scripts[EXPAND] = answering(2 * GIB)
    found = cli("resize", "data", "2GiB", "-o", "json", expect=1).only
    assert (found["cause"], found["capacity_bytes"]) == ("bad-capacity-reply", GIB)


@pytest.mark.slow
def test_a_request_that_never_got_the_lock_says_that_nothing_was_requested(cli, driver, data, file, start):
    release = driver.hold(EXPAND)
    slow = start(VOLGROW, "resize", "data", "2GiB")
    slow.wait_for(lambda: driver.asked)
    for command in (("resize", "data", "4GiB"), ("apply", file(size="4GiB"))):
        ran = cli(*command, "--timeout", "2s", expect=1)
        assert "nothing was requested" in ran.stderr and not ran.stdout
    release.set()
    assert slow.process.wait(60) == 0 and driver.asked == [2 * GIB]


@pytest.mark.slow
def test_a_request_that_another_command_withdrew_is_not_called_grown(cli, driver, data, start):
    driver.stop()
    waiting = start(VOLGROW, "resize", "data", "2GiB")
    waiting.wait_for(lambda: cli("status", "-o", "json", expect=None).only["requested_bytes"] == 2 * GIB)
    cli("resize", "data", "1GiB")
    assert waiting.process.wait(60) == 1 and "grown" not in waiting.log()


@pytest.mark.slow
@pytest.mark.parametrize("command", [("delete", "data"), ("resize", "data", "20GiB")], ids=lambda words: words[0])
def test_a_volume_made_again_while_the_question_stood_is_left_alone(
    cli, volgrow, driver, data, file, monkeypatch, command
):
    def answer_late(*_):
        volgrow("delete", "data", "--yes")
        volgrow("apply", file())

    monkeypatch.setattr(Terminal, "_confirm", answer_late)
    assert "made again meanwhile" in cli(*command, expect=1).stderr
    assert driver.sizes == {"data": GIB}


def test_a_dry_run_names_every_change_and_shows_no_flag_or_secret(cli, driver, file):
    def declared(size, flag, secret, **settings):
        return file(
            size=size, more=f'mount_options {{ mount_flags = ["{flag}"] }}\nsecrets {{ key = "{secret}" }}', **settings
        )

    cli("apply", declared("1GiB", "noatime", "old-secret"))
    ran = cli("apply", declared("2GiB", "ro", "new-secret", capacity_max="4GiB"), "--dry-run")
    assert "would grow" in ran.stdout and "-secret" not in ran.stderr and "noatime" not in ran.stderr
    for change in ("its mount_flags", "its secrets", "capacity_max changes from none to 4GiB", "read-only"):
        assert change in ran.stderr
    assert cli("apply", declared("1GiB", "noatime", "old-secret"), "--dry-run").stderr == ""


@pytest.mark.root
@pytest.mark.parametrize("mkfs", ["mkfs.xfs", "mkfs.ext4"])
def test_a_step_that_metadata_could_hide_is_measured_exactly(cli, mounting, mount_path, short_tmp, mkfs):
    run("truncate", "--size=1G", image := short_tmp / "image")
    run(mkfs, image)

    def publish(request):
        run("mount", "--mkdir", "-o", "loop", image, request.target_path)

    mounting.scripts["NodePublishVolume"], mounting.node_step = publish, True
    cli("mount", "data", mount_path)
    failed = cli("resize", "data", "+48MiB", expect=1)
    cli("unmount", "data")
    assert "the filesystem did not grow: it has 1GiB of" in " ".join(failed.stderr.split())
