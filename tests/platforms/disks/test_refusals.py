"""What is refused in the guest, with nothing changed. test_planning.py has the cases that need no kernel."""

import json

import pytest

from tests.platforms.disks.bench import GROW, KEY, KEY_FILE, POINT
from volgrow.core.sizes import GIB, MIB, TIB

pytestmark = [pytest.mark.root, pytest.mark.timeout(1800)]

_TYPIST = f"""
import os, pty
child, terminal = pty.fork()
if not child:
    os.execvp("volgrow", ["volgrow", "resize", "{POINT}", "max"])
seen = b""
for prompt, answer in ((b"Passphrase", b"{KEY}"), (b"[y/N]", b"y"), (b"grown", b"")):
    while prompt not in seen:
        seen += os.read(terminal, 4096)
    os.write(terminal, answer + b"\\n")
print(seen.decode())
os.waitpid(child, 0)
"""


def test_an_mbr_partition_stops_at_two_tebibytes(bench):
    layout = f"printf 'label: dos\\n{2**32 - 256 * 2048},128M\\n' | sfdisk -q $d; udevadm settle; d=${{d}}1"
    disk = bench.build(layout, "xfs", disk=bench.disk(2 * TIB // MIB - 64))
    bench.enlarge(disk, (2 * TIB + GIB) // MIB)
    bench.refuses("partition-table-limit", "resize", POINT, "512MiB", "--yes")
    grown = bench.result(*GROW)
    assert (grown["capacity_bytes"], grown["cause"]) == (256 * MIB, "partition-table-limit")
    bench.assert_intact("xfs")


def test_luks2_needs_its_key_before_the_table_is_written_and_takes_it_from_a_terminal(bench):
    bench.enlarge(bench.build("gpt", "luks2", "ext4"), 256)
    bench.refuses("luks-key-needed", "resize", POINT, "max", "--yes")
    said = bench.refuses("luks-key-needed", "resize", POINT, "max", "--yes", "--key-file", "-", stdin=f"{KEY}\n")
    assert "final newline" in said and KEY not in said
    typed = bench.run("python", stdin=_TYPIST).stdout
    assert KEY not in typed and bench.df_mib() > 220


def test_what_cannot_end_well_is_not_begun(bench):
    disk = bench.build("gpt", "ext4")
    bench.enlarge(disk, 256)
    bench.refuses("shrink-refused", "resize", POINT, "100MiB", "--yes")
    assert "it can reach 254MiB" in bench.refuses("disk-too-small", "resize", POINT, "1GiB", "--yes")

    bench.run("mv /usr/sbin/resize2fs /usr/sbin/hidden")
    try:
        assert "e2fsprogs" in bench.refuses("tool-missing")
    finally:
        bench.run("mv /usr/sbin/hidden /usr/sbin/resize2fs")

    published = "/mnt/kubelet/pods/1/volumes/kubernetes.io~csi/pvc-123/mount"
    bench.run(f"mkdir -p {published}; mount --bind {POINT} {published}")
    assert "volgrow resize pv/pvc-123 SIZE" in bench.refuses("managed-elsewhere")
    bench.run(f"umount {published}; mount -o remount,ro {POINT}")
    bench.refuses("read-only-mount")

    bench.run(f"""
        mount -o remount,rw {POINT}; echo test > /sys/fs/ext4/$(basename $(findmnt -no SOURCE {POINT}))/trigger_fs_error
        sync
    """)
    bench.refuses("filesystem-damaged")


def test_a_partition_that_a_hybrid_mbr_also_lists_is_left_alone(bench):
    disk = bench.build("gpt", "ext4")
    bench.run(f"printf '1,2047,ee\\n2048,126M\\n' | sfdisk -q --no-reread --no-tell-kernel -Y dos -X dos {disk.path}")
    bench.enlarge(disk, 256)
    assert "hybrid MBR" in bench.refuses("layer-unsupported")


def test_an_unknown_layer_is_drawn_and_refused(bench):
    bench.enlarge(
        bench.build("gpt", 'dmsetup create odd --table "0 131072 linear $d 0"; d=/dev/mapper/odd', "ext4"), 256
    )
    assert "/dev/mapper/odd" in bench.refuses("layer-unsupported")
    assert [layer["kind"] for layer in bench.result("status", POINT)["layers"]] == [
        "disk",
        "partition",
        "unknown",
        "ext4",
    ]
    bench.refuses("layer-unsupported", "resize", "/run", "max")


def test_without_root_the_unclaimed_space_still_shows(bench):
    bench.enlarge(bench.build("gpt", "luks2", "ext4"), 512)
    bench.run(f"mkdir /mnt/twin; mount --bind {POINT} /mnt/twin")
    [listed] = json.loads(bench.volgrow("status", "--mounts", "-o", "json", user=65534).stdout)
    assert (listed["target"], listed["cause"], listed["capacity_bytes"]) == (POINT, "disk-not-claimed", None)
    said = bench.volgrow("explain", POINT, user=65534).stdout
    assert "<- 384MiB unclaimed" in said and "needs root" in said
    assert "(root-needed)" in bench.volgrow("resize", POINT, "max", "--key-file", KEY_FILE, user=65534, expect=1).stderr
