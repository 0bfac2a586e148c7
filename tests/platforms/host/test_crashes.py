"""Kill a real command and its driver at every step that a clean run takes, then run the command again."""

import hashlib
import itertools
import json
import os
import signal
from pathlib import Path

import pytest

from tests.support.loop_devices import loop_devices_under
from tests.support.programs import run, run_volgrow
from tests.support.waiting import wait_for
from volgrow.core.sizes import MIB
from volgrow.linux.mountinfo import mount_points

pytestmark = pytest.mark.root
FSCK = {"ext4": ("e2fsck", "-fn"), "xfs": ("xfs_repair", "-n", "-f"), "btrfs": ("btrfs", "check", "--readonly")}
STEP_BYTES = 16 * MIB
MOST_RUNS_TO_REACH_A_POINT = 10


class Disk:
    """A volume of the built-in driver that holds some data."""

    def __init__(self, cli, file, state_dir, path, filesystem):
        self.cli, self.state_dir, self.path, self.filesystem = cli, state_dir, path, filesystem
        self.image = state_dir / "images/data.img"
        self.size_bytes = (128 if filesystem == "ext4" else 320) * MIB
        more = f'mount_options {{ fs_type = "{filesystem}" }}'
        cli("apply", file(size=self.size_bytes, plugin="volgrow-loop", more=more))
        cli("mount", "data", path)
        (path / "payload").write_bytes(os.urandom(4 * MIB))
        self.checksum = self._checksum()

    def _checksum(self):
        return hashlib.sha256((self.path / "payload").read_bytes()).hexdigest()

    def grow_command(self):
        self.size_bytes += STEP_BYTES
        return "resize", "data", f"{self.size_bytes}B"

    def check_sizes(self):
        found = self.cli("status", "data", "-o", "json").only
        sizes = {found["requested_bytes"], found["volume_bytes"], found["capacity_bytes"], self.image.stat().st_size}
        assert sizes == {self.size_bytes}

    def check_mounted(self):
        self.check_sizes()
        assert self._checksum() == self.checksum
        assert len(loop_devices_under(self.state_dir)) == 1 and len(self.mounts()) == 2
        total_bytes = self.cli("status", "data", "-o", "json").only["filesystem_bytes"]
        overhead = self.size_bytes - total_bytes
        self.overhead = getattr(self, "overhead", overhead)
        assert overhead < self.overhead + STEP_BYTES // 2, "the filesystem missed a step"

    def check_unmounted(self):
        self.check_sizes()
        wait_for(lambda: not loop_devices_under(self.state_dir), "the loop device to go")
        assert not self.mounts()
        run(*FSCK[self.filesystem], self.image)

    def mounts(self):
        return [point for point in mount_points() if point.startswith(f"{self.path.parent}/")]


@pytest.fixture
def disk(cli, file, state_dir, mount_path):
    yield lambda filesystem: Disk(cli, file, state_dir, mount_path, filesystem)
    cli("unmount", "data", expect=None)


@pytest.fixture
def sweep(tmp_path, cli, record_property):
    """Runs `next_command()` cleanly, then once for each point of that run with a kill there. Returns the points."""
    traces = (tmp_path / f"trace-{number}" for number in itertools.count())

    def traced(command, kill_at=""):
        trace = next(traces)
        trace.touch()
        hooks = {"PYTHONPATH": Path(__file__).with_name("crash_points"), "CRASH_TRACE": trace, "CRASH_AT": kill_at}
        ran = run_volgrow(*command, env=hooks, expect=None)
        points = trace.read_text().splitlines()
        assert ran.returncode == (-signal.SIGKILL if kill_at in points else 0), ran.stderr
        return points

    def run_sweep(next_command, check, may_be_done=False):
        points = traced(next_command())
        check()
        for point in points:
            print(f"killing {point}")
            # Some steps are taken only at some sizes, such as reserving what a new block group released.
            commands = (next_command() for _ in range(MOST_RUNS_TO_REACH_A_POINT))
            command = next(command for command in commands if point in traced(command, point))
            cli(*command, expect=1 if may_be_done and point == points[-1] else 0)
            check()
        record_property("crash_points", len(points))
        return {point.rpartition(" #")[0] for point in points}

    return run_sweep


def test_growing_a_mounted_xfs_survives_a_kill_at_every_step(disk, sweep, cli):
    xfs = disk("xfs")
    points = sweep(xfs.grow_command, xfs.check_mounted)
    assert {"after ControllerExpandVolume", "after fallocate", "before xfs_growfs", "after commit"} <= points
    cli("unmount", "data")
    xfs.check_unmounted()


def test_growing_a_detached_ext4_survives_a_kill_at_every_step(disk, sweep, cli, mount_path):
    ext4 = disk("ext4")
    cli("unmount", "data")

    def check():
        ext4.check_unmounted()
        assert f"/{ext4.size_bytes // 4096} blocks" in run("e2fsck", "-n", ext4.image).stdout

    assert {"after e2fsck", "before resize2fs", "after resize2fs"} <= sweep(ext4.grow_command, check)
    cli("mount", "data", mount_path)
    ext4.check_mounted()


def test_a_mount_that_grows_a_btrfs_survives_a_kill_at_every_step(disk, sweep, cli, mount_path):
    btrfs = disk("btrfs")

    def mount_with_growth_owed():
        cli("unmount", "data")
        cli(*btrfs.grow_command(), expect=3)
        return "mount", "data", mount_path

    assert {"after attach", "after mount", "before btrfs"} <= sweep(mount_with_growth_owed, btrfs.check_mounted)
    cli("unmount", "data")
    btrfs.check_unmounted()


def test_an_unmount_survives_a_kill_at_every_step(disk, sweep, cli, mount_path):
    ext4 = disk("ext4")

    def unmount():
        cli("mount", "data", mount_path)
        ext4.check_mounted()
        return "unmount", "data"

    assert {"after unmount", "after NodeUnstageVolume"} <= sweep(unmount, ext4.check_unmounted)


def test_creation_and_deletion_survive_a_kill_at_every_step_and_leak_no_image(sweep, cli, file, state_dir):
    names = (f"v{number}" for number in itertools.count())

    def volumes():
        return [found["target"] for found in json.loads(cli("status", "-o", "json").stdout)]

    def check():
        files = {path.name for path in (state_dir / "images").glob("[!.]*")}
        assert files == {f"{name}.{suffix}" for name in volumes() for suffix in ("img", "json")}

    def create():
        return "apply", file(next(names), "16MiB", plugin="volgrow-loop")

    assert "after mkfs.ext4" in sweep(create, check)
    for name in volumes():
        run(*FSCK["ext4"], state_dir / f"images/{name}.img")
    assert "after DeleteVolume" in sweep(lambda: ("delete", volumes()[0], "--yes"), check, may_be_done=True)


def test_mounts_lost_in_a_reboot_come_back_with_the_growth_that_was_owed(disk, cli):
    xfs = disk("xfs")
    for point in xfs.mounts():
        run("umount", point)
    found = cli(*xfs.grow_command(), expect=3)
    assert "volgrow mount --all" in found.stderr
    cli("mount", "--all")
    xfs.check_mounted()
    assert os.statvfs(xfs.path).f_blocks * 4096 == xfs.size_bytes - 64 * MIB


def test_a_full_host_disk_loses_nothing_and_growth_goes_on_once_there_is_room(cli, file, short_tmp, monkeypatch):
    host, backing = short_tmp / "host", short_tmp / "host.img"
    host.mkdir()
    run("mkfs.ext4", "-q", "-m", "0", backing, "512M")
    run("mount", "-o", "loop", backing, host)
    monkeypatch.setenv("VOLGROW_STATE_DIR", str(host / "state"))
    monkeypatch.setenv("VOLGROW_LOOP_MIN_FREE", "0")
    try:
        btrfs = Disk(cli, file, host / "state", host / "mnt", "btrfs")
        assert "No space left" in run("dd", "if=/dev/zero", f"of={host / 'filler'}", "bs=64k", expect=1).stderr
        assert "not enough space" in cli("resize", "data", "400MiB", expect=1).stderr
        assert cli("status", "-o", "json", expect=1).only["capacity_bytes"] == btrfs.image.stat().st_size == 320 * MIB
        with (btrfs.path / "more").open("wb") as more:  # the reservation holds
            more.write(os.urandom(8 * MIB))
            os.fsync(more.fileno())
        (host / "filler").unlink()
        cli(*btrfs.grow_command())
        btrfs.check_mounted()
        cli("unmount", "data")
        btrfs.check_unmounted()
    finally:
        run("umount", "--recursive", "--lazy", host)
