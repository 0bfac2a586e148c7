import json
import os
import shlex
import shutil

import pytest

from tests.support.scripted_driver import NODE_EXPAND, ScriptedDriver, failing
from volgrow.core.failures import Code
from volgrow.linux import mountinfo
from volgrow.platforms.host import kernel

pytestmark = pytest.mark.usefixtures("data")
ATTACH, STAGE, PUBLISH = "ControllerPublishVolume", "NodeStageVolume", "NodePublishVolume"
REVERSES = ["NodeUnpublishVolume", "NodeUnstageVolume", "ControllerUnpublishVolume"]


def changes(driver):
    return [call.method for call in driver.calls if call.method in (ATTACH, STAGE, PUBLISH, *REVERSES)]


def test_a_mount_attaches_stages_and_publishes_and_an_unmount_reverses_that(cli, driver, mount_path):
    driver.controller.add("PUBLISH_UNPUBLISH_VOLUME")
    assert cli("mount", "data", mount_path).stdout == f"data: mounted at {mount_path}, 1GiB\n"
    cli("mount", "host/data", mount_path)
    assert driver.requests(PUBLISH)[0].publish_context == {"attached": "data"}
    cli("unmount", "data")
    cli("unmount", "data")
    assert changes(driver) == [ATTACH, STAGE, PUBLISH, *REVERSES]


def test_a_driver_that_does_not_stage_gets_no_staging_path(cli, driver, mount_path):
    driver.node.remove("STAGE_UNSTAGE_VOLUME")
    cli("mount", "data", mount_path)
    assert changes(driver) == [PUBLISH] and driver.requests(PUBLISH)[0].staging_target_path == ""


def test_a_refused_mount_is_undone(cli, driver, mount_path):
    driver.scripts[PUBLISH] = failing(Code.INTERNAL, "wrong fs type")
    assert "wrong fs type" in cli("mount", "data", mount_path, expect=1).stderr
    assert not driver.staged and cli("mount", "--all").stdout == ""


def test_a_passing_fault_in_a_mount_is_retried(cli, driver, mount_path):
    driver.scripts[STAGE] = failing(Code.UNAVAILABLE, times=1)
    assert "trying again" in cli("mount", "data", mount_path).stderr
    assert driver.published == {str(mount_path): "data"}


def test_a_path_that_holds_files_is_never_given_to_a_driver(cli, driver, mount_path):
    mount_path.mkdir()
    (mount_path / "precious").touch()
    assert "holds files" in cli("mount", "data", mount_path, expect=1).stderr
    assert not changes(driver)


def test_a_volume_has_one_path_and_a_path_one_volume(cli, file, mount_path):
    cli("apply", file("other"))
    cli("mount", "data", mount_path)
    assert "already mounted read-write" in cli("mount", "data", mount_path / "elsewhere", expect=1).stderr
    assert "belongs to the volume data" in cli("mount", "other", mount_path, expect=1).stderr


def test_a_read_only_mount_warns_only_when_there_is_something_to_grow(cli, driver, mount_path):
    assert "read-only-mount" not in cli("mount", "data", mount_path, "--read-only").stderr
    assert driver.requests(PUBLISH)[0].readonly
    driver.node_step = True
    assert cli("resize", "data", "2GiB", "-o", "json", expect=3).only["cause"] == "read-only-mount"
    assert not driver.requests(NODE_EXPAND)


def test_mount_all_restores_mounts_after_a_reboot_and_one_failure_stops_no_other(
    cli, driver, file, short_tmp, monkeypatch
):
    cli("apply", file("other"))
    for name in ("data", "other"):
        cli("mount", name, short_tmp / name)
    monkeypatch.setattr(kernel, "boot_id", lambda: "the next boot")
    driver.published.clear()
    driver.scripts[PUBLISH] = failing(Code.INTERNAL, times=1)
    cli("mount", "--all", expect=1)
    assert list(driver.published.values()) == ["other"]
    cli("mount", "--all")
    assert set(driver.published.values()) == {"data", "other"}


def test_a_mount_inside_another_waits_for_it_and_leaves_its_path_empty(cli, driver, file, mount_path, monkeypatch):
    cli("apply", file("inner"))
    cli("mount", "data", mount_path)
    cli("mount", "inner", mount_path / "sub/inner")
    shutil.rmtree(mount_path)  # what was made there lay on the outer volume
    monkeypatch.setattr(kernel, "boot_id", lambda: "the next boot")
    driver.published.clear()
    driver.scripts[STAGE] = failing(Code.INTERNAL, times=1)
    assert "inside the volume data" in cli("mount", "--all", expect=1).stderr
    cli("mount", "--all")
    assert list(driver.published.values()) == ["data", "inner"]


def test_the_staging_folder_is_no_place_for_a_mount(cli, driver, state_dir):
    assert "choose a path outside it" in cli("mount", "data", state_dir / "staging", expect=1).stderr
    assert not changes(driver)


def test_delete_refuses_a_mounted_volume_before_calling_the_driver(cli, driver, mount_path):
    cli("mount", "data", mount_path)
    driver.calls.clear()
    assert "volgrow unmount data" in cli("delete", "data", "--yes", expect=1).stderr
    assert not driver.calls


def test_delete_asks_first(cli, driver):
    assert "--yes" in cli("delete", "data", expect=2).stderr
    assert "data" in driver.sizes
    cli("delete", "data", "--yes")
    assert not driver.sizes
    cli("status", "data", expect=1)


def test_a_volume_that_is_only_forgotten_can_be_registered_again(cli, driver, file):
    assert 'external_id = "data"' in cli("delete", "data", "--keep-data", "--yes").stdout
    assert not driver.requests("DeleteVolume")
    assert cli("apply", file(external_id="data"), "-o", "json").only["action"] == "registered"


def test_a_kept_disk_does_not_pass_for_a_new_volume(cli, driver, file):
    cli("delete", "data", "--keep-data", "--yes")
    assert "give its id as external_id" in cli("apply", file(), expect=1).stderr
    cli("apply", file(external_id="data"))
    cli("delete", "data", "--yes")
    assert cli("apply", file(), "-o", "json").only["action"] == "created"


def test_a_volumes_id_is_not_sent_to_another_driver(cli, driver):
    with ScriptedDriver("other.example.com") as other:
        other.sizes["data"] = 1
        cli("plugin", "add", "scripted", other.endpoint)
        assert "belongs to the driver scripted.example.com" in cli("delete", "data", "--yes", expect=1).stderr
        cli("resize", "data", "2GiB", expect=1)
        cli("delete", "data", "--keep-data", "--yes")
    assert other.sizes == {"data": 1}


def test_files_written_where_a_driver_mounted_nothing_are_not_left_for_it_to_delete(cli, driver, mount_path):
    driver.scripts["NodeUnpublishVolume"] = lambda request: shutil.rmtree(request.target_path)
    assert "the kernel shows no mount" in cli("mount", "data", mount_path).stderr
    mount_path.mkdir()
    (mount_path / "precious").touch()
    assert "holds files" in cli("unmount", "data", expect=1).stderr
    assert (mount_path / "precious").exists()


def test_forgetting_a_volume_whose_mount_was_lost_has_its_driver_release_it(cli, driver, mount_path, monkeypatch):
    cli("mount", "data", mount_path)
    assert "volgrow unmount data" in cli("delete", "data", "--keep-data", "--yes", expect=1).stderr
    monkeypatch.setattr(kernel, "boot_id", lambda: "the next boot")
    assert cli("delete", "data", "--keep-data", "--yes").stderr == ""
    assert not driver.published and not driver.staged


@pytest.mark.parametrize("boot_id", [kernel.boot_id(), "the next boot"], ids=["same boot", "rebooted"])
def test_a_volume_whose_driver_is_gone_can_be_forgotten_but_not_deleted(cli, driver, mount_path, monkeypatch, boot_id):
    cli("mount", "data", mount_path)
    driver.stop()
    monkeypatch.setattr(kernel, "boot_id", lambda: boot_id)
    assert cli("delete", "data", "--yes", "--timeout", "100ms", expect=None).returncode != 0
    forgotten = cli("delete", "data", "--keep-data", "--yes", "--timeout", "20s")
    assert "may still be attached" in forgotten.stderr and 'external_id = "data"' in forgotten.stdout
    cli("plugin", "remove", "scripted")


def test_plugins_are_listed_and_one_in_use_is_not_removed(cli, driver):
    listed = json.loads(cli("plugin", "list", "-o", "json").stdout)
    assert listed == [
        {"id": "volgrow-loop", "endpoint": None, "driver": "volgrow-loop", "expansion": "online"},
        {"id": "scripted", "endpoint": driver.endpoint, "driver": driver.name, "expansion": "online"},
    ]
    assert "still has volumes: data" in cli("plugin", "remove", "scripted", expect=1).stderr
    cli("delete", "data", "--yes")
    cli("plugin", "remove", "scripted")
    cli("plugin", "remove", "scripted", expect=1)


def test_a_plugin_needs_a_live_local_socket(cli, short_tmp):
    assert "not a driver's socket" in cli("plugin", "add", "x", "csi.sock", expect=2).stderr
    assert "no CSI driver answers" in cli("plugin", "add", "x", short_tmp / "none.sock", expect=4).stderr


def test_a_block_volume_is_never_published_over_a_directory_or_a_special_file(cli, driver, file, short_tmp):
    cli("apply", file("raw", mode="block-device"))
    (short_tmp / "folder").mkdir()
    os.mkfifo(short_tmp / "pipe")
    for name in ("folder", "pipe"):
        assert "give a new path" in cli("mount", "raw", short_tmp / name, expect=1).stderr
    assert not changes(driver)


def test_an_unmount_names_the_mount_inside_that_is_in_its_way(cli, driver, mount_path, monkeypatch):
    cli("mount", "data", mount_path)
    monkeypatch.setattr(mountinfo, "mount_points", lambda: frozenset({f"{mount_path}/inner", f"{mount_path}2"}))
    assert f"unmount {mount_path}/inner first" in cli("unmount", "data", expect=1).stderr
    assert driver.published


@pytest.mark.parametrize("name", ["loop", "not-utf-8-\udcff", "~no-such-user/x"])
def test_a_path_that_cannot_be_used_is_bad_input(cli, short_tmp, monkeypatch, name):
    monkeypatch.chdir(short_tmp)
    (short_tmp / "loop").symlink_to("loop")
    assert "cannot use" in cli("mount", "data", name, expect=2).stderr
    assert "cannot use" in cli("status", "--state-dir", name, expect=2).stderr


@pytest.mark.parametrize("volume_id", ["pvc/x", "a/b c", "-x", "statefulset"])
def test_a_suggested_command_reaches_the_same_volume(cli, driver, file, mount_path, state_dir, monkeypatch, volume_id):
    cli("apply", file(volume_id))
    cli("mount", f"host/{volume_id}", mount_path)
    monkeypatch.setenv("VOLGROW_STATE_DIR", str(state_dir / "elsewhere"))
    said = cli("delete", f"host/{volume_id}", "--yes", "--state-dir", state_dir, expect=1).stderr
    cli(*shlex.split(said.split("`")[1])[1:])
    assert not driver.published
