import json
import sqlite3
import stat
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.programs import run
from tests.support.scripted_driver import EXPAND
from volgrow.core.sizes import GIB
from volgrow.platforms.host.store import Store

SCHEMA_1 = Path(__file__).with_name("schema-1.sql")


def execute(state_dir, script):
    state_dir.mkdir(exist_ok=True)
    with closing(sqlite3.connect(state_dir / "volgrow.db")) as database:
        database.executescript(script)


def test_only_the_owner_can_read_the_record(data, state_dir):
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (state_dir, *state_dir.iterdir())}
    assert modes == {"state": 0o700, "volgrow.db": 0o600, "volgrow.db-journal": 0o600, "volgrow.lock": 0o600}


def test_looking_creates_nothing(cli, state_dir):
    assert cli("status", "-o", "json").stdout == "[]\n"
    cli("unmount", "absent", expect=1)
    assert not state_dir.exists()


def test_a_newer_schema_is_refused_and_left_as_it_is(cli, state_dir, file):
    execute(state_dir, "PRAGMA user_version = 2")
    before = (state_dir / "volgrow.db").read_bytes()
    for command in (["status"], ["apply", file()]):
        assert "written by a newer volgrow" in cli(*command, expect=4).stderr
    assert (state_dir / "volgrow.db").read_bytes() == before


def test_a_damaged_record_is_named(cli, state_dir):
    state_dir.mkdir()
    (state_dir / "volgrow.db").write_bytes(b"not a database" * 100)
    assert "volgrow.db: file is not a database" in cli("status", expect=4).stderr


def test_a_record_of_schema_1_opens_whole(cli, state_dir):
    """The sample must never be regenerated: it stands for what users have stored."""
    execute(state_dir, SCHEMA_1.read_text())
    with closing(sqlite3.connect(state_dir / "volgrow.db")) as database:
        query = "SELECT record FROM volumes"
        stored = json.loads(database.execute(query).fetchone()[0])
        with closing(Store(state_dir)) as store:
            store.save(*store.volumes())
        assert holds(json.loads(database.execute(query).fetchone()[0]), stored)
    found = cli("status", "-o", "json", expect=1).only
    assert (found["cause"], found["requested_bytes"], found["capacity_bytes"]) == ("size-over-limit", 4 * GIB, 2 * GIB)


def holds(now, then):
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    return now == then


def test_the_size_is_on_disk_before_the_driver_is_called(cli, driver, data, state_dir):
    recorded = []

    def read_record(_):
        with closing(Store(state_dir)) as store:
            recorded.append(store.record("data").claim.allocated_bytes)

    driver.scripts[EXPAND] = read_record
    cli("resize", "data", "2GiB")
    assert recorded == [2 * GIB]


@pytest.mark.slow
def test_status_loads_no_grpc_and_asks_no_driver(driver, data):
    driver.calls.clear()
    ran = run(sys.executable, "-X", "importtime", "-m", "volgrow", "status")
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in ran.stderr.splitlines()}
    assert "sqlite3" in loaded and not loaded & {"grpc", "aiohttp", "yaml", "rich"}
    assert "unmeasured" in ran.stdout and not driver.calls


def test_a_state_directory_that_is_a_file_is_not_an_empty_host(cli, file):
    assert "Not a directory" in cli("status", "--state-dir", file(), expect=4).stderr


def test_a_built_in_driver_that_cannot_be_run_is_an_error(cli, file, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    assert "did not start" in cli("apply", file(plugin="volgrow-loop"), expect=1).stderr
