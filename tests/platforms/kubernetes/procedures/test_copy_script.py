"""The script that a migration's pod runs, on real files and under the shells that images have."""

import os
import random
import shutil
import stat
import struct
from importlib.resources import files
from pathlib import Path

import pytest

from tests.support.programs import require_tool, run
from volgrow.platforms.kubernetes.procedures.rsync_pod import CopyLog

pytestmark = pytest.mark.root

SCRIPT = files("volgrow.platforms.kubernetes.procedures") / "copy.sh"
ODD_NAMES = ["new\nline", "#hash", "back\\slash\\#101", "per%scent ", "caf\N{EURO SIGN}", "-dash", "*"]
_ACL = struct.pack("<I", 2) + b"".join(
    struct.pack("<HHi", *entry) for entry in ((1, 7, -1), (2, 5, 1234), (4, 5, -1), (16, 5, -1), (32, 0, -1))
)


class Volumes:
    def __init__(self, folder, shell):
        self.old, self.new, self.tools = folder / "old", folder / "new", folder / "bin"
        for each in (self.old, self.new, self.tools):
            each.mkdir()
        self.shell = [require_tool("busybox"), "sh"] if shell == "busybox" else [shutil.which(shell)]
        self.provide("rsync")

    def provide(self, *names):
        for name in names:
            is_applet = len(self.shell) == 2 and name not in ("lsattr", "chattr")
            tool = require_tool(name) if name == "rsync" else self.shell[0] if is_applet else shutil.which(name)
            (self.tools / name).symlink_to(tool)

    def limit(self, volume, options):
        run("mount", "-t", "tmpfs", "-o", options, "tmpfs", volume)

    def run(self, job, option="", expect=0, under=()):
        result = run(
            *under, *self.shell, SCRIPT, job, self.old, self.new, option, env={"PATH": self.tools}, expect=expect
        )
        return CopyLog.read(
            "\n".join(f"2030-01-01T00:00:00Z {line}" for line in (result.stderr + result.stdout).split("\n"))
        )

    def assert_same(self):
        assert describe(self.new) == describe(self.old)


def describe(top):
    found, first_names = {}, {}
    for path in sorted([top, *top.rglob("*")]):
        status, name = path.lstat(), str(path.relative_to(top))
        content = path.read_bytes() if stat.S_ISREG(status.st_mode) else path.is_symlink() and path.readlink()
        attributes = {key: os.getxattr(path, key) for key in os.listxattr(path, follow_symlinks=False)}
        identity = status.st_mode, status.st_uid, status.st_gid, int(status.st_mtime), status.st_rdev
        found[name] = (*identity, content, attributes, first_names.setdefault(status.st_ino, name))
    return found


def rewrite_unseen(path, content):
    """With its size and time as they were."""
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture(params=["dash", "bash", "busybox"])
def volumes(request, tmp_path):
    made = Volumes(tmp_path, request.param)
    yield made
    for each in filter(Path.is_mount, (made.old, made.new)):
        run("umount", each)


def test_everything_about_a_file_is_kept_with_only_a_shell_and_rsync(volumes):
    old = volumes.old
    (old / "plain").write_bytes(random.randbytes(100_000))
    (old / "linked").hardlink_to(old / "plain")
    (old / "soft").symlink_to("nowhere")
    os.mkfifo(old / "pipe")
    with (old / "holes").open("wb") as sparse:
        sparse.truncate(20 * 2**20)
    for path in (old, old / "plain"):
        os.chown(path, 12, 34)
        os.setxattr(path, "user.colour", b"green")
        os.setxattr(path, "system.posix_acl_access", _ACL)
        path.chmod(0o6750)
    (volumes.new / "lost+found").mkdir()

    volumes.run("empty")
    first = volumes.run("first")
    assert any(words[0] == "progress" for _, words in first.said)
    volumes.assert_same()
    assert (volumes.new / "holes").stat().st_blocks < 100
    assert "repair" not in volumes.run("last", "contents").phases


def test_what_the_quick_copy_misses_is_found_and_copied_again(volumes):
    old = volumes.old
    for name in (*ODD_NAMES, "parted", "gone"):
        (old / name).write_bytes(b"before")
    for name in ("twin", "triplet"):
        (old / name).hardlink_to(old / "parted")
    volumes.run("first")
    for name in ODD_NAMES:
        rewrite_unseen(old / name, b"later!")
    (old / "gone").unlink()
    shutil.copy2(old / "parted", old / "copy")
    (old / "copy").replace(old / "parted")

    assert "repair" in volumes.run("last", "contents").phases
    volumes.assert_same()


def test_without_checksums_only_a_rewrite_that_keeps_size_and_time_is_missed(volumes):
    old = volumes.old
    for name in ("unseen", "longer", "gone"):
        (old / name).write_bytes(b"before")
    volumes.run("first")
    rewrite_unseen(old / "unseen", b"later!")
    (old / "longer").write_bytes(b"much later")
    (old / "gone").unlink()

    volumes.run("last", "metadata")
    copied = {path.name: path.read_bytes() for path in volumes.new.iterdir()}
    assert copied == {"unseen": b"before", "longer": b"much later"}


def test_a_changed_file_that_has_no_room_twice_is_written_in_place(volumes):
    volumes.limit(volumes.new, "size=3m")
    (volumes.old / "table").write_bytes(random.randbytes(2 * 2**20))
    volumes.run("first")
    (volumes.old / "table").write_bytes(random.randbytes(2 * 2**20 + 1))
    volumes.run("last", "contents")
    volumes.assert_same()


@pytest.mark.parametrize(("limit", "reason"), [("size=1m", "take 2"), ("nr_inodes=20", "it has 51 files")])
def test_files_that_do_not_fit_are_refused_before_any_is_copied(volumes, limit, reason):
    volumes.provide("du", "stat")
    volumes.limit(volumes.new, limit)
    for number in range(50):
        (volumes.old / str(number)).write_bytes(random.randbytes(45_000))
    assert reason in volumes.run("first", expect=1).failure
    assert not list(volumes.new.iterdir())


@pytest.mark.parametrize("name", [".theirs", "lost+found/#12"])
def test_a_volume_that_has_somebodys_files_is_not_called_empty(volumes, name):
    (volumes.new / "lost+found").mkdir()
    (volumes.new / name).write_text("precious")
    assert "not empty" in volumes.run("empty", expect=1).failure


def test_an_empty_folder_of_the_old_volume_is_no_new_volume(volumes):
    volumes.provide("find", "stat")
    (volumes.old / "spool").mkdir()
    volumes.run("empty")
    run("mount", "--bind", volumes.old / "spool", volumes.new)
    try:
        assert "a folder in it" in volumes.run("empty", expect=1).failure
    finally:
        run("umount", volumes.new)


def found(log):
    return {words[1] for _, words in log.said if words[0] == "found"}


def test_without_checksums_a_rewrite_within_the_second_is_copied(volumes):
    for job, content, nanoseconds in (("first", "before", 10**8), ("last", "later!", 9 * 10**8)):
        (volumes.old / "table").write_text(content)
        os.utime(volumes.old / "table", ns=(0, 10**18 + nanoseconds))
        volumes.run(job, "metadata")
    assert (volumes.new / "table").read_text() == "later!"


@pytest.mark.slow
def test_holes_stay_holes_and_preallocated_files_keep_their_room(volumes):
    volumes.provide("find", "stat", "fallocate", "sh")
    with (volumes.old / "holes").open("wb") as sparse, (volumes.old / "bal\nlast").open("wb") as ballast:
        sparse.truncate(2**22)
        os.posix_fallocate(ballast.fileno(), 0, 2**22)
    os.utime(volumes.old / "bal\nlast", (1, 1))
    log = volumes.run("last", "contents")
    assert (volumes.new / "holes").stat().st_blocks == 0 and (volumes.new / "bal\nlast").stat().st_blocks >= 2**13
    assert "allocation" in found(log)
    volumes.assert_same()

    volumes.limit(volumes.new, "size=1m")
    assert "do not fit" in volumes.run("last", "contents", expect=1).failure


@pytest.mark.slow
def test_trusted_attributes_and_file_flags_are_kept_or_not_claimed(volumes):
    volumes.provide("find", "lsattr", "chattr")
    (volumes.old / "sealed file").write_text("one")
    os.setxattr(volumes.old, "trusted.overlay.opaque", b"y")
    baseline = (shutil.which("setpriv"), "--bounding-set=-sys_admin,-linux_immutable")
    try:
        run("chattr", "+i", volumes.old / "sealed file")
        assert not found(volumes.run("last", "contents", under=baseline)) & {"trusted", "flags"}
        log = volumes.run("last", "contents")
        assert "i" in run("lsattr", volumes.new / "sealed file").stdout.split()[0]
        assert found(log) >= {"trusted", "flags"}

        run("chattr", "-i", volumes.old / "sealed file")
        (volumes.old / "sealed file").write_text("two, after a kill")
        volumes.run("last", "contents")
        volumes.assert_same()
    finally:
        run("chattr", "-i", volumes.old / "sealed file", *volumes.new.iterdir())


def test_a_copy_that_cannot_be_made_right_fails(volumes):
    (volumes.old / "file").write_text("right")
    volumes.run("first")
    rsync = (volumes.tools / "rsync").readlink()
    (volumes.tools / "rsync").unlink()
    spoil = f"printf wrong > {volumes.new}/file; /usr/bin/touch -r {volumes.old}/file {volumes.new}/file"
    (volumes.tools / "rsync").write_text(f'#!/bin/sh\n{rsync} "$@"; status=$?; {spoil}; exit $status\n')
    (volumes.tools / "rsync").chmod(0o755)
    assert "still differs" in volumes.run("last", "contents", expect=1).failure


def test_progress_gives_bytes_and_the_time_left():
    log = CopyLog.read("2030-01-01T00:00:10.123456789Z volgrow progress 1073741824 25\n")
    assert log.progress(100) == "copied 1GiB (25%), about 5m left"
