from functools import partial

import pytest

from tests.support.host import run_here, write_volume_file
from tests.support.scripted_driver import ScriptedDriver


@pytest.fixture
def cli(state_dir):
    return run_here


@pytest.fixture
def driver(cli):
    """A scripted driver, known to this test's host as the plugin "scripted"."""
    with ScriptedDriver() as scripted:
        cli("plugin", "add", "scripted", scripted.endpoint)
        scripted.calls.clear()
        yield scripted


@pytest.fixture
def file(tmp_path):
    return partial(write_volume_file, tmp_path)


@pytest.fixture
def data(cli, driver, file):
    """The volume "data", of 1 GiB, on the scripted driver."""
    cli("apply", file())


@pytest.fixture
def mount_path(short_tmp):
    return short_tmp / "mnt"
