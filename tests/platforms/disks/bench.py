"""Stacks of real layers in the guest, with data on them, and the questions that tests ask of them."""

import json
import shlex

from volgrow.core.sizes import MIB

POINT = "/mnt/data"
KEY, KEY_FILE = "correct horse", "/run/key"
GROW = ("resize", POINT, "max", "--yes", "--key-file", KEY_FILE)
_CHEAP_KEY = f"--batch-mode --pbkdf pbkdf2 --pbkdf-force-iterations 1000 --key-file {KEY_FILE}"
# Each takes the device in $d, and leaves its own there.
LAYERS = {
    "gpt": "printf 'label: gpt\\n,,,\\n' | sfdisk -q $d; udevadm settle; d=$(echo /dev/${d##*/}*1)",
    "mbr": "printf 'label: dos\\n,,,*\\n' | sfdisk -q $d; udevadm settle; d=${d}1",
    "logical": "printf 'label: dos\\n,8M\\n,,E\\n,8M\\n,\\n' | sfdisk -q $d; udevadm settle; d=${d}6",
    "luks1": f"cryptsetup luksFormat --type luks1 {_CHEAP_KEY} $d; cryptsetup open -d {KEY_FILE} $d safe; "
    "d=/dev/mapper/safe",
    "luks2": f"cryptsetup luksFormat --sector-size 4096 --luks2-keyslots-size 1M --offset 4096 {_CHEAP_KEY} $d; "
    f"cryptsetup open -d {KEY_FILE} $d safe; d=/dev/mapper/safe",
    "lvm": "vgcreate -q my-vg $d; lvcreate -q -l 100%FREE -n my-lv my-vg; d=/dev/my-vg/my-lv",
    "ext4": "mkfs.ext4 -q -b 4096 -E nodiscard,assume_storage_prezeroed=1 $d",
    # The variables lift the minimum of 300 MB, as they do for xfstests.
    "xfs": "TEST_DIR=1 TEST_DEV=1 QA_CHECK_FS=1 mkfs.xfs -q -K -l size=8m $d",
    "btrfs": "mkfs.btrfs -q -K $d",
}
_CHECKERS = {"ext4": "e2fsck -fn", "xfs": "xfs_repair -n", "btrfs": "btrfs check"}
_TEARDOWN = """
umount -Rq /mnt/* || true
swapoff -a
udevadm settle
dmsetup remove_all
[ ! -e /sys/block/md0 ] || mdadm --stop -q /dev/md0
losetup -D
rm -rf /run/volgrow /run/shims /mnt/* /dev/my-vg /etc/fstab /etc/crypttab
"""


class Bench:
    def __init__(self, guest):
        self.guest, self.run, self.volgrow = guest, guest.run, guest.volgrow

    def clear(self):
        self.run(_TEARDOWN)
        self.guest.discard_disks()

    def disk(self, mib=128, **kind):
        return self.guest.add_disk(mib * MIB, **kind)

    def enlarge(self, disk, mib):
        self.guest.enlarge(disk, int(mib * MIB))

    def build(self, *layers, disk=None):
        """Layers by name, or as shell, from the bottom; then mount the top one and put data on it."""
        disk = disk or self.disk()
        lines = [f"printf %s '{KEY}' > {KEY_FILE}", f"d=$(realpath {disk.path})"]
        lines += [LAYERS.get(layer, layer) for layer in layers]
        lines += [f"mkdir -p {POINT}; mount $d {POINT}; cd {POINT}", "head -c 1M /dev/urandom > kept"]
        self.run("\n".join([*lines, "sha256sum kept > sums; sync"]))
        return disk

    def result(self, *arguments, **options):
        [only] = json.loads(self.volgrow(*arguments, "-o", "json", **options).stdout)
        return only

    def paste(self, finding, *flags):
        """Run a remedy's commands as they are printed. The flags answer volgrow's questions."""
        commands = [line.strip() for line in finding["remedy"].splitlines() if line.startswith("  ")]
        assert commands, finding
        for command in commands:
            if command.startswith("volgrow "):
                self.volgrow(*shlex.split(command)[1:], *flags)
            else:
                self.run(command)

    def df_mib(self):
        blocks, block_bytes = map(int, self.run(f"stat -f -c '%b %S' {POINT}").stdout.split())
        return blocks * block_bytes / MIB

    def table(self, disk):
        table = json.loads(self.run(f"sfdisk --json {disk.path}").stdout)["partitiontable"]
        return table["id"], table["partitions"]

    def sizes(self):
        """Everything that a step could change."""
        return self.run(f"""
            grep . /sys/class/block/*/size; stat -f -c %b {POINT}
            for disk in /dev/[sv]d?; do sfdisk --dump $disk 2>&1 || true; done
            [ ! -d /dev/my-vg ] || pvs -o pv_size,vg_seqno
        """).stdout

    def refuses(self, cause, *arguments, **options):
        """Returns the message, having seen that nothing changed."""
        before = self.sizes()
        result = self.volgrow(*(arguments or GROW), "-o", "json", expect=1, **options)
        [only] = json.loads(result.stdout)
        assert (only["state"], only["action"], only["cause"]) == ("failed", "failed", cause), result.stderr
        assert self.sizes() == before
        return result.stderr

    def assert_intact(self, filesystem):
        """By the filesystem's own checker, and by the data as a new mount reads it."""
        self.run(f"""
            d=$(findmnt -no SOURCE {POINT}); umount {POINT}; {_CHECKERS[filesystem]} $d
            mount $d {POINT}; cd {POINT}; sha256sum --quiet -c sums
        """)

    def shim(self, tool, script):
        """An environment in which `tool` is that script. It has the real one in $real."""
        self.run(
            f"mkdir -p /run/shims; rm -f /run/shims/*; cd /run/shims; echo '#!/bin/bash' > {tool}; "
            f'echo "real=$(command -v {tool})" >> {tool}; cat >> {tool}; chmod +x {tool}',
            stdin=script,
        )
        return {"PATH": "/run/shims:/usr/sbin:/usr/bin"}
