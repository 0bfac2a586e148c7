"""Reserved space stays reserved, and the host's disk is never filled."""

import os
import re
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.driver.harness import FILESYSTEMS, FIRST_SIZE, fails
from tests.support.programs import run
from tests.support.scripted_driver import Abort
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, MIB, parse_size

pytestmark = pytest.mark.root


def fill(disk):
    run("fallocate", "--length", GIB, disk / "filler", expect=1)
    assert shutil.disk_usage(disk).free < MIB


@pytest.mark.parametrize("kind", FILESYSTEMS)
def test_neither_mkfs_nor_deleting_nor_fstrim_punches_holes(driver, kind):
    volume = driver.create(kind)
    assert volume.reserved() >= FIRST_SIZE[kind]
    volume.mount("discard").write_sample()
    run("sync", "--file-system", volume.target)
    volume.sample.unlink()
    run("fstrim", volume.target, expect=None)
    volume.unmount()
    assert volume.reserved() >= FIRST_SIZE[kind] and not volume.condition().abnormal


def test_ext4_leaves_no_inode_table_for_the_kernel_to_zero_later(driver):
    volume = driver.create(size=256 * MIB)
    volume.expand(GIB)
    groups = re.findall(r"^Group \d+:.*", run("dumpe2fs", volume.image).stdout, re.MULTILINE)
    assert len(groups) == 8 and all("ITABLE_ZEROED" in group for group in groups)


def test_fstrim_returns_a_thin_volumes_space_even_after_a_reserved_one_was_mounted(driver):
    driver.create(name="reserved").mount().unmount()
    volume = driver.create(thin="true").mount()
    volume.sample.write_bytes(os.urandom(16 * MIB))
    run("sync", "--file-system", volume.target)
    full = volume.reserved()
    volume.sample.unlink()
    run("sync", "--file-system", volume.target)
    run("fstrim", volume.target)
    assert volume.reserved() < full - 15 * MIB


def test_holes_are_reported_until_a_staging_finds_room_to_fill_them(start_driver, small_disk):
    volume = start_driver("--min-free", "0", state=small_disk / "state").create()
    volume.staging, volume.target = small_disk.with_name("staging"), small_disk.with_name("target")
    run("fallocate", "--punch-hole", "--offset", 40 * MIB, "--length", 20 * MIB, volume.image)
    fill(small_disk)
    assert "lost reservation" in volume.mount().stats().volume_condition.message
    volume.unmount()
    (small_disk / "filler").unlink()
    assert not volume.mount().stats().volume_condition.abnormal
    assert volume.reserved() >= 64 * MIB


def test_a_reserved_volume_grows_mounts_and_takes_writes_on_a_full_host(start_driver, small_disk):
    volume = start_driver("--min-free", "0", state=small_disk / "state").create()
    volume.staging, volume.target = small_disk.with_name("staging"), small_disk.with_name("target")
    volume.mount().expand(100 * MIB)
    volume.unmount()
    fill(small_disk)
    data = os.urandom(70 * MIB)
    volume.mount().sample.write_bytes(data)
    volume.unmount()
    assert volume.mount().sample.read_bytes() == data
    with fails(Code.OUT_OF_RANGE, "no more fits"):
        volume.expand(101 * MIB)
    volume.unmount()
    volume.call("DeleteVolume")
    assert shutil.disk_usage(small_disk).free >= 100 * MIB


def test_the_size_that_a_refusal_names_fits_and_keeps_min_free(start_driver, small_disk):
    volume = start_driver("--min-free", "50MiB", state=small_disk / "state").create()
    free = shutil.disk_usage(small_disk).free
    with fails(Code.OUT_OF_RANGE, "not enough space") as caught:
        volume.expand(GIB)
    assert (volume.size(), shutil.disk_usage(small_disk).free) == (64 * MIB, free)
    largest = parse_size(re.search(r"fits is (\w+)", caught.value.details)[1])
    with fails(Code.OUT_OF_RANGE):
        volume.expand(largest + MIB)
    assert volume.expand(largest) == (largest, False)
    assert 50 * MIB <= shutil.disk_usage(small_disk).free < 53 * MIB


def test_an_allocation_that_fails_after_the_check_is_released(start_driver, small_disk):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (32 * MIB, 32 * MIB))

    volume = start_driver("--min-free", "0", state=small_disk / "state", preexec_fn=limit_file_size).create("block")
    free = shutil.disk_usage(small_disk).free
    with fails(Code.OUT_OF_RANGE, "exceeds maximum allowed size of a file"):
        volume.expand(100 * MIB)
    assert (volume.size(), shutil.disk_usage(small_disk).free) == (16 * MIB, free)


def test_blocks_that_a_killed_growth_took_are_released_by_the_next(driver):
    volume = driver.create("block")
    run("fallocate", "--keep-size", "--length", 200 * MIB, volume.image)
    volume.expand(32 * MIB)
    assert 32 * MIB <= volume.reserved() < 33 * MIB


def test_drivers_that_race_for_the_last_space_never_overcommit_it(start_driver, small_disk):
    drivers = [start_driver("--min-free", "100MiB", state=small_disk / "state") for _ in range(2)]

    def create(number):
        try:
            drivers[number % 2].create("block", 50 * MIB, f"v{number}")
        except Abort as refusal:
            return refusal.code
        return Code.OK

    with ThreadPoolExecutor(16) as pool:
        assert sorted(pool.map(create, range(16))) == [Code.OK] * 2 + [Code.OUT_OF_RANGE] * 14
    assert len(drivers[0].files()) == 4 and shutil.disk_usage(small_disk).free >= 100 * MIB
