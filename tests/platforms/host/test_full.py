"""A full host volume is named as such, and the printed remedy brings it back."""

import errno
import itertools
import os
import shlex

import pytest

pytestmark = pytest.mark.root


def use_all_space(folder):
    with (folder / "big").open("wb", buffering=0) as big:
        for size in (2**20, 4096):
            with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
                any(os.posix_fallocate(big.fileno(), big.seek(0, os.SEEK_END), size) for _ in itertools.count())


def use_all_inodes(folder):
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        any((folder / str(number)).touch() for number in itertools.count())


def commands_in(finding):
    return [shlex.split(line)[1:] for line in finding["remedy"].splitlines() if line.startswith("  volgrow ")]


@pytest.mark.parametrize(
    ("fs_type", "size", "fill", "cause"),
    [
        ("xfs", "300MiB", use_all_space, "filesystem-full"),
        ("btrfs", "256MiB", use_all_space, "filesystem-full"),
        ("ext4", "16MiB", use_all_space, "filesystem-full"),
        ("ext4", "128MiB", use_all_inodes, "inodes-full"),
    ],
)
def test_the_remedy_for_a_full_volume_gives_it_room(cli, file, mount_path, fs_type, size, fill, cause):
    cli("apply", file(size=size, plugin="volgrow-loop", more=f'mount_options {{ fs_type = "{fs_type}" }}'))
    cli("mount", "data", mount_path)
    fill(mount_path)
    found = cli("status", "-o", "json").only
    assert (found["state"], found["cause"]) == ("ready", cause)

    [resize] = commands_in(cli("explain", "data", "-o", "json", expect=1).only["findings"][0])
    if cli(*resize, expect=None).returncode:  # a mounted ext4, where the kernel will not grow one
        for command in commands_in(cli("explain", "data", "-o", "json", expect=None).only["findings"][0]):
            cli(*command)

    assert mount_path.is_mount() and cli("explain", "data", "-o", "json").only["cause"] is None
    (mount_path / "more").write_bytes(bytes(2**20))
    cli("unmount", "data")
