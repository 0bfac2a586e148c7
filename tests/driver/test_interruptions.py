"""Killed drivers, killed tools and reboots are all repaired by repeating the call."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.driver.harness import fails, mounts_under, replace_tool
from tests.support.loop_devices import detach_loop_devices
from tests.support.programs import run
from tests.support.scripted_driver import Abort
from tests.support.waiting import wait_for
from volgrow.core.failures import Code
from volgrow.core.sizes import MIB

KILL_DRIVER_AFTERWARDS = '"$TOOL" "$@"; kill -KILL $PPID'


def once_unlocked(call):
    def attempt():
        try:
            return call()
        except Abort as error:
            if error.code is not Code.ABORTED:
                raise

    return wait_for(attempt)


@pytest.fixture
def paused_growth(start_driver, short_tmp):
    """Grows a volume, holding resize2fs at its start until the block ends."""
    started, go = short_tmp / "started", short_tmp / "go"
    script = f'touch {started}; until [ -e {go} ]; do sleep 0.05; done; echo more output; "$TOOL" "$@"'
    volume = start_driver(env=replace_tool(short_tmp, "resize2fs", script)).create()

    @contextmanager
    def pause():
        with ThreadPoolExecutor() as pool:
            try:
                reply = pool.submit(volume.expand, 256 * MIB)
                wait_for(started.exists)
                yield volume, reply
            finally:
                go.touch()

    return pause


@pytest.mark.slow
def test_the_tool_outlives_a_killed_driver_and_keeps_the_volume_locked(paused_growth, driver):
    with paused_growth() as (volume, _):
        volume.driver.kill()
        volume.driver = driver
        with fails(Code.ABORTED, "still running"):
            volume.expand(256 * MIB)
        with fails(Code.ABORTED):
            volume.call("DeleteVolume")
        assert driver.create(name="unrelated").size() == 64 * MIB
    once_unlocked(lambda: driver.create())
    assert volume.ext4_bytes() == 256 * MIB
    assert volume.expand(256 * MIB) == (256 * MIB, False)
    assert "data.unfinished" not in driver.files()
    volume.fsck()


@pytest.mark.slow
def test_closing_stdin_finishes_the_call_in_flight(paused_growth):
    with paused_growth() as (volume, reply):
        volume.driver.process.stdin.close()

        def refuses_new_calls():
            try:
                volume.driver.call("Probe")
            except Abort:
                return True

        wait_for(refuses_new_calls)
    assert reply.result() == (256 * MIB, False)
    assert volume.driver.process.wait(60) == 0


@pytest.mark.root
@pytest.mark.parametrize("flags", [(), ("ro",)])
def test_a_resize2fs_that_died_halfway_is_repaired_before_any_mount(start_driver, driver, short_tmp, flags):
    volume = driver.create().mount()
    data = volume.write_sample()
    volume.unmount()
    # The kernel kills it at its first write beyond the old end.
    dying = replace_tool(short_tmp, "resize2fs", f'exec prlimit --core=0 --fsize={64 * MIB} "$TOOL" "$@"')
    volume.driver = start_driver(env=dying)
    with fails(Code.INTERNAL, "resize2fs was killed"):
        volume.expand(512 * MIB)
    assert "with errors" in run("dumpe2fs", "-h", volume.image).stdout
    volume.driver = driver
    assert volume.mount(*flags).read_sample() == data
    volume.unmount()
    assert "with errors" not in run("dumpe2fs", "-h", volume.image).stdout
    assert volume.ext4_bytes() == (64 if flags else 512) * MIB
    volume.fsck()


@pytest.mark.slow
def test_a_superblock_that_resize2fs_left_half_written_is_restored(start_driver, driver, short_tmp):
    # Its first change: the state is written, and the checksum not yet.
    script = 'printf "\\3" | dd of="$1" bs=1 seek=1082 conv=notrunc; kill -KILL $$'
    volume = start_driver(env=replace_tool(short_tmp, "resize2fs", script)).create()
    with fails(Code.INTERNAL, "resize2fs was killed"):
        volume.expand(100 * MIB)
    run("e2fsck", "-fn", volume.image, expect=8)
    volume.driver = driver
    assert volume.expand(100 * MIB) == (100 * MIB, False)
    assert driver.files() == ["data.img", "data.json"]
    volume.fsck()


@pytest.mark.slow
def test_a_tail_that_resize2fs_cut_off_before_a_kill_comes_back(start_driver, driver, short_tmp):
    script = '"$TOOL" "$@"; truncate --size 256M "$1"; kill -KILL $PPID'  # as some versions do by themselves
    volume = start_driver(env=replace_tool(short_tmp, "resize2fs", script)).create()
    with fails(Code.UNAVAILABLE):
        volume.expand(257 * MIB)
    volume.driver = driver
    assert volume.call("ControllerGetVolume").volume.capacity_bytes == 257 * MIB
    assert once_unlocked(lambda: volume.expand(MIB)) == (257 * MIB, False)
    assert volume.size() == 257 * MIB <= volume.reserved()


@pytest.mark.slow
def test_a_half_made_image_is_no_volume_and_its_space_comes_back(start_driver, driver, short_tmp):
    with fails(Code.UNAVAILABLE):
        start_driver(env=replace_tool(short_tmp, "mkfs.ext4", KILL_DRIVER_AFTERWARDS)).create()
    assert driver.files() == ["data.partial"] and not driver.call("ListVolumes").entries
    wait_for(lambda: driver.create(name="other") and driver.files() == ["other.img", "other.json"])
    driver.create().fsck()


@pytest.mark.root
def test_a_format_cut_short_at_staging_starts_again(start_driver, short_tmp, driver):
    script = 'echo half a filesystem | dd conv=notrunc of="$(eval echo \\${$#})"; kill -KILL $PPID'
    volume = start_driver(env=replace_tool(short_tmp, "mkfs.ext4", script)).create("block")
    volume.kind = "ext4"
    with fails(Code.UNAVAILABLE):
        volume.stage()
    assert volume.image.read_bytes().startswith(b"half")
    volume.driver = driver
    assert once_unlocked(volume.mount).write_sample() == volume.read_sample()
    assert volume.reserved() >= 16 * MIB


@pytest.mark.root
def test_a_staging_cut_short_after_the_mount_grows_when_repeated(start_driver, short_tmp, driver):
    volume = start_driver(env=replace_tool(short_tmp, "xfs_growfs", "kill -KILL $PPID")).create("xfs")
    volume.expand(600 * MIB)
    with fails(Code.UNAVAILABLE):
        volume.stage()
    volume.driver = driver
    assert once_unlocked(volume.mount).usable() > 500 * MIB
    volume.unmount()
    assert driver.loop_devices() == []


@pytest.mark.root
@pytest.mark.parametrize("kind", ["xfs", "block"])
def test_mounts_lost_in_a_reboot_can_be_staged_again(driver, kind, short_tmp):
    volume = driver.create(kind).mount()
    data = volume.write_sample()
    volume.expand(600 * MIB)
    for point in reversed(mounts_under(short_tmp)):
        run("umount", point)
    if kind == "block":
        detach_loop_devices(short_tmp)
    wait_for(lambda: driver.loop_devices() == [])
    with fails(Code.FAILED_PRECONDITION, "next mounted"):
        volume.expand_on_node(600 * MIB)
    assert volume.mount().read_sample() == data and volume.usable() > 500 * MIB
