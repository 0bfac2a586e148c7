"""Growth of a mounted ext4, in a guest that has CAP_SYS_RESOURCE and whose power can be cut."""

import json

import pytest

from tests.support.guest import Guest, PowerCut
from tests.support.host import write_volume_file
from volgrow.core.sizes import GIB, MIB

pytestmark = [pytest.mark.root, pytest.mark.timeout(1800)]

STATE = {"VOLGROW_STATE_DIR": "/host/state"}
IMAGE = "/host/state/images/data.img"
PRELOAD = ("volgrow.cli.app", "volgrow.platforms.host.platform")
# Commits the first new groups to the journal, and cuts the power before the growth ends and writes them in place.
CUT_MIDWAY = """#!/bin/bash
size() { stat -f -c %b /mnt/data; }
before=$(size)
nice -n 19 resize2fs.real "$@" &
until [ "$(size)" != "$before" ]; do :; done
dd if=/dev/zero of=/mnt/data/commit bs=1 count=1 conv=fsync
power-cut
"""


def replace_tool(guest, tool, script):
    guest.run(f"mkdir -p /fake; ln -sf $(command -v {tool}) /fake/{tool}.real; cat > /fake/{tool}", stdin=script)
    guest.run(f"chmod +x /fake/{tool}")
    return STATE | {"PATH": "/fake:" + guest.run("echo $PATH").stdout.strip()}


def test_a_mounted_ext4_grows_under_a_writer_and_survives_a_power_cut_in_its_next_growth(tmp_path):
    with Guest(tmp_path, preload=PRELOAD) as guest:

        def report(*arguments, env=STATE, expect=0):
            return json.loads(guest.volgrow(*arguments, "-o", "json", env=env, expect=expect).stdout)[0]

        def assert_whole_and_grown():
            blocks = guest.run(f"e2fsck -fn {IMAGE}").stdout.split("/")[-1]
            assert blocks == f"{16 * GIB // 4096} blocks\n"
            guest.run(f"cd /host; debugfs -R 'dump sample sample' {IMAGE}; md5sum -c /host/sums")

        disk = guest.add_disk(2 * GIB)
        guest.run(f"mkfs.ext4 -q {disk.path}; mkdir /host; mount {disk.path} /host")
        file = write_volume_file(tmp_path, size="64MiB", plugin="volgrow-loop", more='parameters { thin = "true" }')
        guest.volgrow("apply", "-", stdin=file.read_text(), env=STATE)
        guest.volgrow("mount", "data", "/mnt/data", env=STATE)
        guest.run("cd /mnt/data; head -c 1M /dev/urandom > sample; md5sum sample > /host/sums; touch /go")
        guest.run("(n=0; while [ -e /go ]; do echo $((++n)); sleep 0.5; done; touch /done) > /mnt/data/log 2>&1 &")
        grown = report("resize", "data", "512MiB")
        assert (grown["action"], grown["state"]) == ("grown", "ready") and grown["filesystem_bytes"] > 480 * MIB
        guest.run("rm /go; until [ -e /done ]; do sleep 0.1; done; sync")
        lines = guest.run("cat /mnt/data/log").stdout.split()
        assert len(lines) > 1 and lines == [str(number + 1) for number in range(len(lines))]

        with pytest.raises(PowerCut):
            guest.volgrow("resize", "data", "16GiB", "--allow-large", env=replace_tool(guest, "resize2fs", CUT_MIDWAY))
        guest.reboot()
        guest.run(f"mkdir /host; mount {disk.path} /host; cp -a /host/state /host/after-the-cut")

        # If e2fsck cannot run, the mount replays the journal, and growing under it would be a kernel BUG.
        guest.volgrow("mount", "--all", env=replace_tool(guest, "e2fsck", "#!/bin/sh\nexit 8\n"))
        assert report("resize", "data", "16GiB", expect=3)["cause"] == "node-offline-only"
        guest.volgrow("unmount", "data", env=STATE)
        assert_whole_and_grown()

        # Ordinarily e2fsck replays it before the mount, and the kernel never sees the half-done growth.
        guest.run("rm -r /host/state; mv /host/after-the-cut /host/state")
        assert guest.volgrow("mount", "--all", env=STATE).stdout == "data: mounted at /mnt/data, 16GiB\n"
        guest.run("fallocate -l 12G /mnt/data/large; umount /mnt/data /host/state/staging/*")
        assert_whole_and_grown()
