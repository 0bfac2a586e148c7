"""The host commands as a user runs them, with real drivers and filesystems."""

import errno
import hashlib
import json
import os
import shlex
import shutil
import struct
from pathlib import Path

import pytest

from tests.support.isolation import CHECKOUT
from tests.support.programs import VOLGROW, peer, run
from volgrow.core.sizes import GIB, MIB

EXAMPLE = CHECKOUT / "examples/data.hcl"
XFS = 'mount_options { fs_type = "xfs" }'
CAP_SYS_RESOURCE = 24


def has_capability(number):
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("CapEff"))
    return bool(int(line.split()[1], 16) >> number & 1)


def only(ran):
    (found,) = json.loads(ran.stdout)
    return found


@pytest.fixture
def mounted(volgrow, file, mount_path):
    def mount(size, **settings):
        volgrow("apply", file(size=size, plugin="volgrow-loop", **settings))
        volgrow("mount", "data", mount_path)

    yield mount
    volgrow("unmount", "data", expect=None)


@pytest.mark.slow
def test_the_example_grows_with_no_mount(volgrow, state_dir):
    assert volgrow("apply", EXAMPLE).stdout == "data: created, 64MiB\n"
    assert volgrow("resize", "data", "+64MiB").stdout == "data: grown, 64MiB -> 128MiB\n"
    with (state_dir / "images/data.img").open("rb") as image:
        assert struct.unpack_from("<I", image.read(2048), 1028) == (128 * MIB // 4096,)


@pytest.mark.root
def test_a_writer_that_ran_out_of_space_carries_on_after_apply(volgrow, mounted, file, mount_path):
    mounted("300MiB", more=XFS)
    written, block = hashlib.sha256(), os.urandom(MIB)
    with (mount_path / "log").open("wb", buffering=0) as writer:

        def write(count):
            for number in range(count):
                chunk = number.to_bytes(4) + block
                written.update(chunk[: writer.write(chunk)])

        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            write(400)
        assert volgrow("apply", file(size="600MiB", plugin="volgrow-loop")).stdout == "data: grown, 300MiB -> 600MiB\n"
        write(100)
    refused = volgrow("resize", "data", "100TiB", "--allow-large", expect=1).stderr
    assert "backend-full" in refused and "volgrow resize data" in refused
    assert only(volgrow("resize", "data", "700MiB", "-o", "json"))["filesystem_bytes"] == (700 - 64) * MIB
    volgrow("unmount", "data")
    volgrow("mount", "data", mount_path)
    with (mount_path / "log").open("rb") as log:
        assert hashlib.file_digest(log, "sha256").digest() == written.digest()


@pytest.mark.root
def test_a_mounted_ext4_grows_at_once_or_waits_for_its_unmount(volgrow, mounted, mount_path):
    mounted("64MiB")
    if has_capability(CAP_SYS_RESOURCE):
        assert only(volgrow("resize", "data", "256MiB", "-o", "json"))["filesystem_bytes"] > 200 * MIB
        return
    waiting = volgrow("resize", "data", "256MiB", "-o", "json", expect=3)
    assert only(waiting)["cause"] == "node-offline-only" and "CAP_SYS_RESOURCE" in waiting.stderr
    assert volgrow("unmount", "data").stdout == "data: unmounted, 256MiB\n"
    volgrow("mount", "data", mount_path)
    assert shutil.disk_usage(mount_path).total > 200 * MIB


@pytest.mark.root
def test_a_raw_block_volume_grows_under_its_user(volgrow, mounted, mount_path):
    mounted("16MiB", mode="block-device")
    with mount_path.open("r+b", buffering=0) as device:
        device.write(b"mine")
        volgrow("resize", "data", "32MiB")
        assert device.seek(0, os.SEEK_END) == 32 * MIB and os.pread(device.fileno(), 4, 0) == b"mine"


@pytest.mark.root
@pytest.mark.parametrize(("expansion", "while_mounted"), [("offline", 3), ("node", 0)])
def test_the_other_expansion_modes_finish(volgrow, mounted, mount_path, monkeypatch, expansion, while_mounted):
    monkeypatch.setenv("VOLGROW_LOOP_EXPANSION", expansion)
    mounted("300MiB", more=XFS)
    volgrow("resize", "data", "400MiB", expect=while_mounted)
    volgrow("unmount", "data")
    volgrow("mount", "data", mount_path)
    assert only(volgrow("status", "-o", "json"))["filesystem_bytes"] == (400 - 64) * MIB


@pytest.mark.slow
def test_a_lost_reservation_is_explained_and_made_good_by_growth(volgrow, state_dir):
    volgrow("apply", EXAMPLE)
    run("fallocate", "--punch-hole", "--offset=40MiB", "--length=16MiB", state_dir / "images/data.img")
    assert "lost reservation" in volgrow("explain", "data", expect=None).stdout
    assert "lost reservation" in volgrow("apply", EXAMPLE, expect=None).stderr
    assert "lost reservation" not in volgrow("resize", "data", "128MiB").stderr


@pytest.mark.root
def test_the_reference_driver_creates_and_grows_a_volume(volgrow, file, start, short_tmp, mount_path):
    socket = short_tmp / "hostpath.sock"
    flags = [f"--endpoint=unix://{socket}", "--nodeid=here", f"--statedir={short_tmp / 'hostpath'}", "--enable-attach"]
    start(peer("hostpathplugin"), *flags, f"--max-volume-size={10 * GIB}").wait_for(socket.exists)
    volgrow("plugin", "add", "hostpath", socket)
    volgrow("apply", file(plugin="hostpath"))
    volgrow("mount", "data", mount_path)
    assert only(volgrow("apply", file(size="2GiB", plugin="hostpath"), "-o", "json"))["capacity_bytes"] == 2 * GIB
    assert only(volgrow("resize", "data", "15GiB", "-o", "json", expect=1))["cause"] == "size-over-limit"
    assert only(volgrow("resize", "data", "3GiB", "-o", "json"))["capacity_bytes"] == 3 * GIB
    volgrow("unmount", "data")
    volgrow("delete", "data", "--yes")
    assert not json.loads((short_tmp / "hostpath/state.json").read_text())["Volumes"]


@pytest.mark.root
def test_a_mounted_volume_whose_driver_is_gone_is_forgotten_only_after_the_umount_that_it_names(
    volgrow, file, start, short_tmp, mount_path
):
    socket = short_tmp / "other.sock"
    other = start(VOLGROW, "driver", "--endpoint", socket)
    other.wait_for(socket.exists)
    volgrow("plugin", "add", "other", socket)
    volgrow("apply", file(size="16MiB", plugin="other"))
    volgrow("mount", "data", mount_path)
    (mount_path / "kept").write_text("mine")
    other.process.kill()
    other.process.wait()
    forget = ("delete", "data", "--keep-data", "--yes", "--timeout", "20s")

    _, published, staged = shlex.split(volgrow(*forget, expect=1).stderr.split("`")[1])
    run("umount", published)
    assert f"`umount {staged}`" in volgrow(*forget, expect=1).stderr
    run("umount", staged)
    volgrow(*forget)

    volgrow("apply", file(size="16MiB", plugin="volgrow-loop", external_id="data"))
    volgrow("mount", "data", mount_path)
    assert (mount_path / "kept").read_text() == "mine"
    volgrow("unmount", "data")


@pytest.mark.slow
def test_a_maximum_that_splits_a_sector_names_a_size_that_works(cli, file):
    cli("apply", file(size="16MiB", plugin="volgrow-loop", capacity_max="20MB"))
    said = cli("resize", "data", "20MB", expect=1).stderr
    assert "volgrow resize data 19MiB" in said
    cli("resize", "data", "19MiB")


@pytest.mark.slow
def test_a_mount_without_root_says_where_root_will_find_the_volume(cli, file, mount_path, state_dir, monkeypatch):
    cli("apply", file(size="16MiB", plugin="volgrow-loop"))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert f"as root, with --state-dir {state_dir}" in cli("mount", "data", mount_path, expect=1).stderr


@pytest.mark.root
def test_a_full_host_refuses_a_thin_volumes_growth_and_still_mounts_it(cli, file, short_tmp, mount_path):
    disk = short_tmp / "disk"
    run("mkfs.ext4", "-q", "-b", "4096", "-m", "0", short_tmp / "disk.img", "64M")
    run("mount", "--mkdir", "-o", "loop", short_tmp / "disk.img", disk)
    state = ("--state-dir", disk / "state")
    cli("apply", file(size="64MiB", plugin="volgrow-loop", more='parameters { thin = "true" }'), *state)
    run("fallocate", "--length", shutil.disk_usage(disk).free - 96 * 1024, disk / "filler")
    assert "backend-full" in cli("resize", "data", "64GiB", "--allow-large", *state, expect=1).stderr
    assert "mounted at" in cli("mount", "data", mount_path, *state).stdout
    cli("unmount", "data", *state)
    (disk / "filler").unlink()
    assert "grown" in cli("resize", "data", "64GiB", *state).stdout
    run("umount", disk)
