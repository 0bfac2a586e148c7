"""One damaged record is reported as damage, has a way out, and leaves every other volume working."""

import json
import os
import random
import sqlite3
from contextlib import closing

import pytest

import volgrow
from tests.support.corruption import corrupted_texts
from tests.support.scripted_driver import EXPAND, failing
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, MIB
from volgrow.platforms.host import kernel

BUILTIN = {"plugin": "volgrow-loop"}


def execute(state_dir, statement, *values):
    with closing(sqlite3.connect(state_dir / "volgrow.db")) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        return database.execute(statement, values).fetchall()


def cut_short(state_dir):
    execute(state_dir, "UPDATE volumes SET record = substr(record, 1, 100) WHERE id = 'data'")


def causes(ran):
    return {each["target"]: (each["state"], each["cause"]) for each in json.loads(ran.stdout)}


@pytest.fixture
def sound(cli, data, file):
    cli("apply", file("sound", capacity_max="4GiB"))


def test_the_sound_volumes_are_listed_and_work(cli, driver, sound, state_dir, mount_path, monkeypatch):
    cut_short(state_dir)
    expected = {"data": ("failed", "record-damaged"), "sound": ("ready", None)}
    for command in ("status", "explain"):
        assert causes(cli(command, "-o", "json", expect=1)) == expected
    assert "sound" in causes(cli("autoscale", "--once", "-o", "json", expect=None))
    cli("resize", "sound", "2GiB")
    cli("mount", "sound", mount_path)
    monkeypatch.setattr(kernel, "boot_id", lambda: "the next boot")
    restored = cli("mount", "--all", expect=1)
    assert "sound: mounted" in restored.stdout and "data: its record" in restored.stderr
    for command in (("resize", "data", "2GiB"), ("unmount", "data"), ("delete", "data", "--yes")):
        assert "record-damaged" in cli(*command, expect=1).stderr
    assert "data, sound" in cli("plugin", "remove", "scripted", expect=1).stderr
    assert driver.sizes == {"data": GIB, "sound": 2 * GIB}


def test_its_file_rebuilds_the_record_on_the_same_disk(cli, driver, data, file, state_dir):
    driver.controller.add("GET_VOLUME")
    cli("resize", "data", "2GiB")
    cut_short(state_dir)
    assert "put those in the file" in cli("apply", file(name="another"), expect=1).stderr
    assert "rebuilt" in cli("apply", file(), "--dry-run").stderr
    driver.calls.clear()
    assert cli("apply", file(), "-o", "json").only["capacity_bytes"] == 2 * GIB
    assert not driver.requests("CreateVolume")
    assert cli("apply", file(), "-o", "json").only["action"] == "unchanged"


def test_it_can_be_forgotten(cli, driver, data, state_dir):
    cut_short(state_dir)
    cli("delete", "data", "--keep-data", expect=2)
    assert 'external_id = "data"' in cli("delete", "data", "--keep-data", "--yes").stdout
    assert causes(cli("status", "-o", "json")) == {} and "data" in driver.sizes


def test_a_record_that_names_another_volumes_disk_cannot_delete_it(cli, driver, sound, state_dir):
    execute(state_dir, "UPDATE volumes SET record = json_set(record, '$.external_id', 'sound') WHERE id = 'data'")
    assert "record-damaged" in cli("delete", "data", "--yes", expect=1).stderr
    assert set(driver.sizes) == {"data", "sound"}


@pytest.mark.slow
def test_each_field_of_a_record_may_be_corrupt(cli, driver, file, state_dir, mount_path):
    more = 'secrets { key = "hidden" }\nmount_options { mount_flags = ["noatime"] }'
    ours = file(capacity_max="8GiB", more=more)
    cli("apply", ours, file("sound"))
    cli("resize", "data", "2GiB")
    cli("mount", "data", mount_path)
    driver.scripts[EXPAND] = failing(Code.OUT_OF_RANGE, times=1)
    cli("resize", "data", "4GiB", expect=1)
    [(record,)] = execute(state_dir, "SELECT record FROM volumes WHERE id = 'data'")
    seeded, damaged = random.Random(15), 0
    changes = [("resize", "data", "3GiB"), ("unmount", "data"), ("mount", "--all"), ("apply", ours)]
    changes += [("autoscale", "--once"), ("delete", "data", "--yes")]
    for text in corrupted_texts(record, seeded):
        statement = "REPLACE INTO volumes VALUES ('data', 'scripted', 'data', 'data', CAST(? AS TEXT))"
        execute(state_dir, statement, text)
        found, other = volgrow.status()
        assert (found.target, other.target, other.state) == ("data", "sound", "ready"), text
        damaged += found.cause == "record-damaged"
        if found.cause != "record-damaged" and seeded.random() < 0.3:
            for command in (("explain",), (*seeded.choice(changes), "--timeout", "1s")):
                ran = cli(*command, expect=None)
                assert "\x1b" not in ran.stdout + ran.stderr and "\n  Next: rm" not in ran.stdout + ran.stderr, text
            assert driver.sizes["sound"] == GIB, text
    assert damaged > 500


@pytest.mark.parametrize("value", [b"\xff", "", "relative.sock"])
def test_a_damaged_plugin_affects_only_its_own_volumes(cli, data, state_dir, value):
    execute(state_dir, "UPDATE plugins SET endpoint = CAST(? AS TEXT)", value)
    assert "volgrow-loop" in cli("plugin", "list", expect=None).stdout
    assert "add it again" in cli("resize", "data", "2GiB", expect=1).stderr


def test_a_database_cut_to_nothing_is_not_an_empty_host(cli, driver, data, file, state_dir):
    os.truncate(state_dir / "volgrow.db", 0)
    for _ in range(2):
        assert "has been emptied" in cli("status", expect=4).stderr
    (state_dir / "volgrow.db").unlink()
    cli("plugin", "add", "scripted", driver.endpoint)
    cli("apply", file())


@pytest.mark.slow
def test_an_image_that_is_gone_or_cut_short_is_not_ready(cli, file, state_dir):
    cli("apply", *(file(name, "2MiB", mode="block-device", **BUILTIN) for name in ("gone", "short", "sound")))
    (state_dir / "images/gone.img").unlink()
    os.truncate(state_dir / "images/short.img", MIB)
    expected = {"gone": ("failed", "volume-not-found"), "short": ("failed", "image-cut-short")}
    assert causes(cli("status", "-o", "json", expect=1)) == expected | {"sound": ("ready", None)}
    for name, (_, cause) in expected.items():
        for size in ("2MiB", "4MiB"):
            assert cause in cli("resize", name, size, expect=1).stderr
    assert (state_dir / "images/short.img").stat().st_size == MIB


@pytest.mark.root
def test_rebuilding_keeps_a_live_mount(cli, file, state_dir, mount_path):
    ours = file(size="16MiB", **BUILTIN)
    cli("apply", ours)
    cli("mount", "data", mount_path)
    cut_short(state_dir)
    assert f"umount {mount_path} " in cli("delete", "data", "--keep-data", "--yes", expect=1).stderr
    assert cli("apply", ours, "-o", "json").only["filesystem_bytes"]
    cli("unmount", "data")
    assert not mount_path.is_mount()
