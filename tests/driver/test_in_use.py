"""An image that is in use is known as such under any path, and a host without room stops no mount."""

import os

import pytest

from tests.driver.harness import fails, replace_tool
from tests.support.programs import run
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, MIB

pytestmark = pytest.mark.root

_OTHER_PATHS = {
    "a bound folder": 'mount --bind "$IMAGES" other; mount -o loop other/data.img place',
    "a hard link": 'ln "$IMAGES/data.img" disk.raw; mount -o loop disk.raw place',
    "a file bound in another namespace": "mount -t tmpfs none other; touch other/disk.raw; mount --bind "
    '"$IMAGES/data.img" other/disk.raw; mount -o loop other/disk.raw place',
}


@pytest.mark.parametrize("way", _OTHER_PATHS)
def test_an_image_mounted_by_hand_is_neither_deleted_nor_grown_offline(driver, short_tmp, start, way):
    volume = driver.create()
    script = f"mkdir other place; {_OTHER_PATHS[way]}; echo mounted; exec sleep infinity"
    holder = start("unshare", "--mount", "sh", "-ec", script, env={"IMAGES": driver.images}, cwd=short_tmp)
    holder.wait_for_log("mounted")
    with fails(Code.FAILED_PRECONDITION, f"{short_tmp}/place in the mount namespace of process {holder.process.pid}"):
        volume.call("DeleteVolume")
    assert volume.expand(128 * MIB) == (128 * MIB, True) and volume.ext4_bytes() == 64 * MIB
    holder.kill()


def test_a_filesystem_mounted_on_top_is_not_measured_as_the_volume(driver):
    volume = driver.create().mount()
    run("mount", "-t", "tmpfs", "none", volume.target)
    with fails(Code.NOT_FOUND, "not mounted"):
        volume.stats()


def fill(disk):
    found = os.statvfs(disk)
    run("fallocate", "--length", found.f_bavail * found.f_frsize - 64 * 1024, disk / "filler")


@pytest.mark.parametrize(("kind", "is_mounted"), [("ext4", False), ("ext4", True), ("btrfs", True)])
def test_a_thin_volume_does_not_start_to_grow_on_a_full_host(start_driver, small_disk, kind, is_mounted):
    volume = start_driver(state=small_disk).create(kind, thin="true")
    data, size = volume.mount().write_sample(), volume.size()
    run("sync", "--file-system", volume.target)
    if not is_mounted:
        volume.unmount()
    fill(small_disk)
    with fails(Code.OUT_OF_RANGE, "not enough space"):
        volume.expand(64 * GIB)
    assert volume.size() == size and volume.mount().read_sample() == data


@pytest.mark.parametrize("kind", ["ext4", "xfs"])
def test_the_room_that_is_asked_for_covers_what_growth_takes(driver, kind):
    volume = driver.create(kind, thin="true")
    volume.mount().unmount()
    before = volume.reserved()
    volume.expand(16 * GIB)
    assert volume.mount("noinit_itable" if kind == "ext4" else "").usable() > 15 * GIB
    volume.unmount()
    assert volume.reserved() - before < {"ext4": 8, "xfs": 20}[kind] * MIB


@pytest.mark.parametrize("obstacle", ["no room", "resize2fs dies", "errors"])
def test_an_ext4_that_cannot_grow_is_mounted_at_its_old_size(start_driver, small_disk, short_tmp, obstacle):
    dying = replace_tool(short_tmp, "resize2fs", f'exec prlimit --core=0 --fsize={64 * MIB} "$TOOL" "$@"')
    driver = start_driver(state=small_disk, env=dying if obstacle == "resize2fs dies" else None)
    volume = driver.create(thin="true").mount()
    data = volume.write_sample()
    volume.expand(8 * GIB)
    volume.unmount()
    if obstacle == "no room":
        fill(small_disk)
    if obstacle == "errors":
        run("debugfs", "-w", "-f", "-", volume.image, stdin="mkdir orphan\nunlink orphan\n")
    assert volume.mount().read_sample() == data and volume.usable() < 64 * MIB
    assert "did not grow" in volume.stats().volume_condition.message
    volume.unmount()
    assert "mounted at its old size" in driver.stop()
