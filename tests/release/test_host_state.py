"""A release's host database and images open whole, and their work is carried on."""

import contextlib
import sqlite3

import pytest

from tests.release.build import TODAY, losses
from tests.release.host_state import ARCHIVE, CONTENT, MOUNT_POINT, ROOT, SOCKET, STATE, private_root
from tests.support.programs import run
from tests.support.scripted_driver import EXPAND, GIB, ScriptedDriver

pytestmark = pytest.mark.root

MIB = 2**20


@pytest.fixture
def driver(release, monkeypatch):
    """The release's state is in place, and so is the other driver that it knew."""
    monkeypatch.setenv("VOLGROW_STATE_DIR", str(STATE))
    with private_root(), ScriptedDriver(socket=SOCKET) as scripted:
        run("tar", "-xf", release.folder / ARCHIVE, "-C", ROOT)
        with contextlib.closing(sqlite3.connect(STATE / "volgrow.db")) as database, database:
            database.create_function("made_recent", 1, release.made_recent)
            database.execute("UPDATE volumes SET record = made_recent(record)")
        scripted.sizes = release.read("host")["backend_sizes"]
        yield scripted


def resize(name, size):
    report = TODAY.reports("resize", name, size)[name]
    return report["state"], report["capacity_bytes"]


def test_every_volume_reads_as_it_did(release, driver):
    assert losses(release.read("host")["status"], TODAY.reports("status", expect=1)) == []


def test_a_lost_mount_comes_back_with_its_data_and_its_spent_budget(driver):
    TODAY("mount", "--all")
    assert (MOUNT_POINT / "file").read_text() == CONTENT
    once = ("autoscale", "settled", "--once", "--dry-run", "--threshold", "19MiB", "--budget")
    assert TODAY.reports(*once, "1/6h", expect=None)["settled"]["cause"] == "budget-spent"
    assert TODAY.reports(*once, "2/6h", expect=None)["settled"]["action"] == "would-grow"
    TODAY("unmount", "settled")


def test_images_keep_their_kind_and_a_growth_that_was_cut_short_finishes(driver):
    images = STATE / "images"
    assert resize("cut-short", "24MiB") == ("ready", 24 * MIB)
    assert not (images / "cut-short.unfinished").is_symlink()
    assert "/6144 blocks" in run("e2fsck", "-fn", images / "cut-short.img").stdout
    assert resize("thin", "128MiB") == ("ready", 128 * MIB)
    assert (images / "thin.img").stat().st_blocks * 512 < 32 * MIB
    assert resize("raw", "2MiB") == ("ready", 2 * MIB)
    assert (images / "raw.img").read_bytes() == bytes(2 * MIB)


def test_unfinished_work_on_another_driver_is_carried_on_with_its_secrets_and_flags(driver):
    assert resize("failed", "2GiB") == ("ready", 2 * GIB)
    TODAY("resize", "unanswered", "2GiB", expect=3)  # the size whose outcome was unknown stays fixed
    assert driver.asked == [2 * GIB, 3 * GIB]
    for request in driver.requests(EXPAND):
        assert (request.secrets, request.volume_capability.mount.mount_flags) == ({"key": "hidden"}, ["noatime"])
    TODAY("mount", "owed", ROOT / "owed")
    assert driver.filesystem_sizes["owed"] == 2 * GIB
    assert resize("uncreated", "1GiB") == ("ready", GIB) and driver.sizes["uncreated"] == GIB
