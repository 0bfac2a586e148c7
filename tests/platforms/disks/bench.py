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
    # As Debian's installer makes it, with two sectors between the extended partition and the swap.
    "debian": "printf 'label: dos\\n2048,128M,83,*\\n266238,98306,5\\n266240,48M,82\\n' | sfdisk -q $d; "
    "udevadm settle; mkswap -q -L myswap ${d}5; swapon -p 7 ${d}5; d=${d}1",
    "small-lv": "vgcreate -q my-vg $d; lvcreate -q -L 64M -n my-lv my-vg; d=/dev/my-vg/my-lv",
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
_CHECKERS = {"ext3": "e2fsck -fn", "ext4": "e2fsck -fn", "xfs": "xfs_repair -n", "btrfs": "btrfs check"}
_TEARDOWN = """
rm -f /tmp/swapped
findmnt -rno TARGET | grep ^/mnt/ | tac | xargs -rd "\\n" printf "%b\\0" | xargs -r0 -n1 umount -q || true
swapoff -a
udevadm settle
dmsetup remove_all
[ ! -e /sys/block/md0 ] || mdadm --stop -q /dev/md0
losetup -D
rm -rf /run/volgrow /run/shims /mnt/* /dev/my-vg /etc/fstab /etc/crypttab /var/lib/volgrow
"""
_SWAP_OUT = """
import hashlib, mmap, os
with open("/tmp/swapped", "w+b") as file:
    file.write(os.urandom(2**20) * {mib}); file.flush()
    pages = mmap.mmap(file.fileno(), 0)
    open("/tmp/swapped.sum", "w").write(hashlib.sha256(pages).hexdigest() + "  /tmp/swapped")
    pages.madvise(21)  # MADV_PAGEOUT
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

    def finding(self, cause, path=POINT):
        [found] = [each for each in self.result("explain", path, expect=None)["findings"] if each["cause"] == cause]
        return found

    def swaps(self):
        """Each one that is on, as its partition shows it."""
        return self.run("""
            swapon --show=NAME,SIZE,PRIO --noheadings --bytes | while read -r name rest; do
                echo $rest $(blkid -p -o value -s UUID -s LABEL -s PART_ENTRY_UUID -s PART_ENTRY_NUMBER $name)
            done
        """).stdout

    def swap_out(self, mib):
        """Put pages in the swap. Returns a command that checks them."""
        self.run("python", stdin=_SWAP_OUT.format(mib=mib))
        assert int(self.run("awk 'NR == 2 {print $4}' /proc/swaps").stdout) >= mib * 512
        return "echo " + shlex.quote(self.run("cat /tmp/swapped.sum").stdout) + " | sha256sum --quiet -c"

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
