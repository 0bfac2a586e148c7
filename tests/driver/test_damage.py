"""Damage to one image's files is reported as damage, harms no data, and leaves the other volumes alone."""

import json
import os
import random

import pytest

from tests.driver.harness import FILESYSTEMS, fails
from tests.support.corruption import corrupted_texts
from tests.support.programs import run
from volgrow.core.failures import Code
from volgrow.core.sizes import MIB

pytestmark = pytest.mark.slow


def conditions(driver):
    return {each.volume.volume_id: each.status.volume_condition for each in driver.call("ListVolumes").entries}


def assert_only_it_is_damaged(volume, named):
    found = conditions(volume.driver)
    assert named in found[volume.id].message and found[volume.id].abnormal and not found["sound"].abnormal
    assert volume.condition() == found[volume.id]
    with fails(Code.INTERNAL, named):
        volume.expand(32 * MIB)


@pytest.fixture
def volume(driver):
    driver.create("block", MIB, name="sound")
    made = driver.create(size=16 * MIB)
    before = made.image.read_bytes()
    yield made
    assert made.image.read_bytes()[: len(before)] == before or made.size() != len(before)
    assert driver.stop() == ""


def test_each_corruption_of_the_recipe_is_harmless_or_reported(volume):
    recipe, reported = volume.image.with_suffix(".json"), 0
    for text in corrupted_texts(recipe.read_text(), random.Random(13)):
        recipe.write_bytes(text)
        if volume.condition().abnormal:
            assert_only_it_is_damaged(volume, "data.json is damaged")
            reported += 1
        else:
            fields = json.loads(text)
            assert fields["filesystem"] in ("ext4", None) and fields["thin"] in (True, False), text
    assert reported > 40
    for make in (os.mkfifo, os.mkdir):
        recipe.unlink()
        make(recipe)
        assert_only_it_is_damaged(volume, "data.json is damaged")


def test_a_corrupt_note_of_unfinished_work_starts_no_repair(volume):
    note = volume.image.with_suffix(".unfinished")
    words, sizes = ["", "GROWTH", "é", "growth growth"], ["", "-1", "1e9", "٣", "9" * 30, str(2**50), "1 2"]
    for text in (*(f"{word} {16 * MIB}" for word in words), *(f"growth {size}" for size in sizes)):
        note.symlink_to(text)
        assert_only_it_is_damaged(volume, "data.unfinished is damaged")
        note.unlink()
    note.symlink_to(f"format {16 * MIB}")  # its repair would erase the image
    with fails(Code.INTERNAL, "data.unfinished is damaged"):
        volume.expand(32 * MIB)
    note.unlink()
    note.write_text("a copy that followed no links")
    assert_only_it_is_damaged(volume, "data.unfinished is damaged")
    assert volume.size() == 16 * MIB
    note.unlink()
    assert volume.expand(32 * MIB) == (32 * MIB, False)


def test_an_image_that_is_cut_short_or_has_lost_its_filesystem_is_not_called_grown(driver):
    short, wiped = (driver.create(size=32 * MIB, name=name) for name in ("short", "wiped"))
    os.truncate(short.image, 16 * MIB)
    assert "cut short: it has 16MiB of its filesystem's 32MiB" in short.condition().message
    run("wipefs", "--all", wiped.image)
    with fails(Code.INTERNAL, "the ext4 that it was made with cannot be found"):
        wiped.expand(64 * MIB)


def test_a_stray_folder_among_the_images_stops_no_other_volume(driver):
    (driver.images / "stray.partial").mkdir()
    assert driver.create("block", MIB).expand(2 * MIB) == (2 * MIB, False)


@pytest.mark.parametrize("kind", FILESYSTEMS)
def test_growth_does_not_fill_an_image_that_was_cut_short_with_zeros(driver, kind):
    volume = driver.create(kind)
    whole = volume.size()
    os.truncate(volume.image, whole // 2)
    with fails(Code.INTERNAL, "cut short"):
        volume.expand(whole)
    assert volume.size() == whole // 2 and "cut short" in volume.condition().message


def test_a_note_of_a_format_erases_nothing_that_was_put_there_since(driver):
    formatted, restored = (driver.create("block", 16 * MIB, name=name) for name in ("formatted", "restored"))
    for each in (formatted, restored):
        each.image.with_suffix(".unfinished").symlink_to(f"format {16 * MIB}")
    run("mkfs.ext4", "-qF", formatted.image)
    formatted.expand(32 * MIB)
    assert formatted.ext4_bytes() == 16 * MIB

    os.utime(restored.image.with_suffix(".unfinished"), (0, 0), follow_symlinks=False)
    restored.image.write_bytes(b"data" * (4 * MIB))
    with fails(Code.INTERNAL, "restored.unfinished is damaged"):
        restored.expand(32 * MIB)
    assert restored.image.read_bytes() == b"data" * (4 * MIB)
