"""Mounting and growing on real loop devices."""

import errno
import os
import re
import shutil
from pathlib import Path

import pytest

from tests.driver.harness import FILESYSTEMS, FIRST_SIZE, Volume, fails, mounts_under, replace_tool
from tests.support.programs import run
from volgrow.core.failures import Code
from volgrow.core.sizes import MIB

pytestmark = pytest.mark.root

_CAPABILITIES = int(re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[1], 16)
HAS_SYS_RESOURCE = bool(_CAPABILITIES >> 24 & 1)
needs_sys_resource = pytest.mark.skipif(not HAS_SYS_RESOURCE, reason="a mounted ext4 needs CAP_SYS_RESOURCE to grow")


@pytest.mark.parametrize("kind", [pytest.param("ext4", marks=needs_sys_resource), "xfs", "btrfs", "block"])
def test_a_mounted_volume_grows_and_keeps_its_data_and_reservation(driver, kind, short_tmp):
    volume = driver.create(kind).mount().mount()
    data, before, size = volume.write_sample(), volume.usable(), FIRST_SIZE[kind] + 256 * MIB
    with fails(Code.OUT_OF_RANGE, "ControllerExpandVolume must come first"):
        volume.expand_on_node(size)
    assert volume.expand(size) == volume.expand(size) == (size, True)
    assert volume.expand_on_node(size) == volume.expand_on_node(size) == size
    assert volume.usable() > before + 240 * MIB and volume.read_sample() == data
    stats = volume.stats()
    assert stats.usage[0].total == volume.usable() and not stats.volume_condition.abnormal
    assert volume.reserved() >= size
    with fails(Code.FAILED_PRECONDITION, "in use"):
        volume.call("DeleteVolume")
    volume.unmount()
    volume.unmount()
    assert (driver.loop_devices(), mounts_under(short_tmp), list(volume.staging.iterdir())) == ([], [], [])
    assert not volume.target.exists() and driver.stop() == ""
    if kind != "block":
        volume.fsck()


@pytest.mark.parametrize("kind", FILESYSTEMS)
def test_staging_finishes_a_node_step_that_was_never_made(driver, kind):
    volume = driver.create(kind).mount()
    data, before = volume.write_sample(), volume.usable()
    volume.expand(FIRST_SIZE[kind] + 256 * MIB)
    volume.unmount()
    volume.mount()
    assert volume.usable() > before + 240 * MIB and volume.read_sample() == data


def test_the_smallest_btrfs_can_grow_by_a_small_step(driver):
    volume = driver.create("btrfs", 1).mount()
    size = volume.size() + 16 * MIB
    assert volume.expand_on_node(volume.expand(size)[0]) == size == volume.usable()


def test_a_mounted_ext4_that_the_kernel_will_not_grow_waits_until_it_is_unmounted(start_driver, short_tmp):
    env = replace_tool(short_tmp, "resize2fs", 'exec setpriv --bounding-set -sys_resource "$TOOL" "$@"')
    volume = start_driver(env=env).create().mount()
    assert volume.expand_on_node(64 * MIB) == 64 * MIB  # nothing to grow, so nothing to refuse
    volume.expand(100 * MIB)
    with fails(Code.FAILED_PRECONDITION, "CAP_SYS_RESOURCE"):
        volume.expand_on_node(100 * MIB)
    assert "did not grow: it has 64MiB of 100MiB" in volume.stats().volume_condition.message
    volume.unmount()
    assert volume.expand(100 * MIB) == (100 * MIB, False)
    assert volume.ext4_bytes() == 100 * MIB


def test_a_mounted_ext4_with_errors_is_told_apart_from_a_missing_capability(driver):
    volume = driver.create()
    run("debugfs", "-w", "-R", "ssv state 3", volume.image)
    volume.mount().expand(128 * MIB)
    with fails(Code.FAILED_PRECONDITION, "Please run 'e2fsck -f") as caught:
        volume.expand_on_node(128 * MIB)
    assert "CAP_SYS_RESOURCE" not in caught.value.details


def test_offline_mode_grows_only_a_volume_that_is_not_staged(start_driver):
    volume = start_driver("--expansion", "offline").create("xfs").mount()
    with fails(Code.FAILED_PRECONDITION, "only supports offline expansion"):
        volume.expand(400 * MIB)
    assert volume.expand(300 * MIB) == (300 * MIB, True)
    volume.unmount()
    assert volume.expand(400 * MIB) == (400 * MIB, True)


def test_node_mode_grows_the_image_in_the_node_call(start_driver):
    volume = start_driver("--max-volume-size", "1GiB", env={"VOLGROW_LOOP_EXPANSION": "node"}).create("xfs").mount()
    with fails(Code.UNIMPLEMENTED):
        volume.expand(600 * MIB)
    with fails(Code.OUT_OF_RANGE, "exceeds maximum allowed"):
        volume.expand_on_node(2048 * MIB)
    assert volume.expand_on_node(600 * MIB) == 600 * MIB <= volume.reserved()
    assert volume.usable() > 500 * MIB


def test_a_read_only_publish_grows_through_the_staging_mount(driver):
    volume = driver.create("xfs").mount("noexec,nofail", "noatime", readonly=True)
    assert {"ro", "noexec", "noatime"} <= set(run("findmnt", "-no", "OPTIONS", volume.target).stdout.split(","))
    volume.expand(600 * MIB)
    volume.call("NodeExpandVolume", volume_path=str(volume.target))
    assert volume.usable() > 500 * MIB
    with fails(Code.ALREADY_EXISTS, "read-only"):
        volume.publish()


def test_a_read_only_staging_mounts_without_growing_or_warning(driver):
    volume = driver.create("xfs")
    volume.expand(600 * MIB)
    assert volume.mount("ro").usable() < 300 * MIB
    with fails(Code.FAILED_PRECONDITION, "read-only"):
        volume.expand_on_node(600 * MIB)
    volume.unmount()
    volume.mount().unmount()
    assert volume.mount("ro").expand_on_node(600 * MIB) == 600 * MIB
    assert driver.stop() == ""


def test_a_raw_volume_published_read_only_takes_no_writes(driver, short_tmp):
    volume = driver.create("block").mount(readonly=True)
    with pytest.raises(PermissionError):
        volume.write_sample()
    with fails(Code.FAILED_PRECONDITION, "read-only and writable at once"):
        volume.publish(target=short_tmp / "second")
    volume.call("NodeUnpublishVolume", target_path=str(volume.target))
    volume.publish()
    assert volume.write_sample() == volume.read_sample()


def test_a_second_staging_shares_the_device_and_outlives_the_first(driver):
    first = driver.create().mount()
    second = Volume(driver, first.id, "ext4")
    second.staging, second.target = first.staging.with_name("staging2"), first.target.with_name("target2")
    data = second.mount().write_sample()
    assert len(driver.loop_devices()) == 1 and first.read_sample() == data
    raw = Volume(driver, first.id, "block")
    raw.staging = first.staging.with_name("staging3")
    with fails(Code.FAILED_PRECONDITION, "in use as a filesystem"):
        raw.stage()
    first.unmount()
    assert second.read_sample() == data
    second.unmount()
    assert driver.loop_devices() == []


def test_only_a_blank_volume_is_ever_formatted(driver):
    used, blank = driver.create("block", name="used"), driver.create("block", name="blank")
    with used.image.open("r+b") as file:
        file.seek(15 * MIB)
        file.write(b"no signature, but somebody's data")
    before = used.image.read_bytes()
    used.kind = blank.kind = "ext4"
    with fails(Code.FAILED_PRECONDITION, "only a blank"):
        used.stage()
    assert used.image.read_bytes() == before
    data = blank.mount().write_sample()
    blank.unmount()
    with fails(Code.FAILED_PRECONDITION, "holds ext4, not btrfs"):
        Volume(driver, blank.id, "btrfs").stage()
    assert blank.mount().read_sample() == data


def test_a_copied_image_mounts_beside_its_source(driver):
    source = driver.create("xfs")
    run("cp", "--sparse=always", source.image, driver.images / "copy.img")
    source.mount()
    copy = Volume(driver, "copy", "xfs").mount()
    assert copy.reserved() >= 300 * MIB and len(driver.loop_devices()) == 2


def test_another_volumes_mount_is_neither_covered_nor_removed(driver):
    owner, other = driver.create(name="owner").mount(), driver.create(name="other")
    data = owner.write_sample()
    other.staging, other.target = owner.staging, owner.target
    with fails(Code.ALREADY_EXISTS, "something else is already mounted"):
        other.stage()
    other.unmount()
    assert owner.read_sample() == data and len(driver.loop_devices()) == 1


def test_a_bad_mount_flag_is_not_echoed_and_leaks_no_device(driver):
    with fails(Code.INTERNAL, "check the mount flags") as caught:
        driver.create().stage("password=hunter2")
    assert driver.loop_devices() == []
    assert "hunter2" not in caught.value.details + driver.stop()


def test_a_busy_mount_stays_and_says_so(driver):
    volume = driver.create().mount()
    with volume.sample.open("wb"), fails(Code.FAILED_PRECONDITION, "it is in use"):
        volume.unmount()
    volume.unmount()
    assert driver.loop_devices() == []


@pytest.mark.parametrize("kind", ["ext4", "block"])
def test_a_volume_whose_image_was_deleted_by_hand_can_still_be_unmounted(driver, kind, short_tmp):
    volume = driver.create(kind).mount()
    volume.image.unlink()
    volume.unmount()
    assert (mounts_under(short_tmp), driver.loop_devices()) == ([], [])


def test_a_tool_that_succeeds_without_growing_is_caught(start_driver, short_tmp):
    volume = start_driver(env=replace_tool(short_tmp, "xfs_growfs", "true")).create("xfs").mount()
    volume.expand(400 * MIB)
    with fails(Code.INTERNAL, "the filesystem did not grow: it has 300MiB of 400MiB"):
        volume.expand_on_node(400 * MIB)


def test_a_missing_tool_is_named_with_its_package_and_does_not_stop_a_mount(start_driver, driver):
    volume = driver.create("xfs")
    volume.expand(400 * MIB)
    system = "/usr/local/sbin:/usr/sbin:/sbin"
    hidden = []
    try:
        for tool in ("xfs_growfs", "mkfs.btrfs"):
            while path := shutil.which(tool, path=system):
                run("mount", "--bind", os.devnull, path)
                hidden.append(path)
        volume.driver = start_driver(env={"PATH": system})
        with fails(Code.INTERNAL, "mkfs.btrfs: command not found; install the package btrfs-progs"):
            volume.driver.create("btrfs", name="other")
        volume.mount()
        with fails(Code.INTERNAL, "xfs_growfs: command not found; install the package xfsprogs"):
            volume.expand_on_node(400 * MIB)
    finally:
        for path in hidden:
            run("umount", path)
    assert driver.files() == ["data.img", "data.json"]
    assert "mounted at its old size" in volume.driver.stop()


def test_a_full_xfs_grows_and_the_same_writer_carries_on(driver):
    volume = driver.create("xfs").mount()
    with volume.sample.open("wb", buffering=0) as file:
        os.posix_fallocate(file.fileno(), 0, volume.stats().usage[0].available - 8 * MIB)
        file.seek(0, os.SEEK_END)
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            any(file.write(bytes(4096)) == 0 for _ in range(10_000))
        volume.expand_on_node(volume.expand(400 * MIB)[0])
        assert file.write(bytes(16 * MIB)) == 16 * MIB
