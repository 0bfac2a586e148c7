"""The systemd units. No systemd runs here: it checks the files, and the tests run their commands."""

import os
import re

import pytest

from tests.deploy.pods import DEPLOY
from tests.support.host import write_volume_file
from tests.support.loop_devices import detach_loop_devices
from tests.support.programs import VOLGROW, require_tool, run

UNITS = ("volgrow-mount.service", "volgrow-autoscale.service")


def unit_text(name):
    return (DEPLOY / "systemd" / name).read_text().replace("/usr/local/bin/volgrow", VOLGROW)


def command_of(name, options=""):
    return re.search("^ExecStart=(.*)", unit_text(name), re.MULTILINE)[1].replace("$OPTIONS", options).split()


@pytest.mark.slow
def test_systemd_finds_no_fault_in_the_units(tmp_path):
    for name in UNITS:
        (tmp_path / name).write_text(unit_text(name))
    result = run(require_tool("systemd-analyze"), "verify", *(tmp_path / name for name in UNITS))
    assert "volgrow" not in result.stdout + result.stderr  # A misspelt setting is only a warning.


@pytest.mark.root
def test_after_a_reboot_the_units_mount_a_volume_and_keep_it_from_filling(volgrow, state_dir, short_tmp, start):
    data, xfs = short_tmp / "data", 'mount_options { fs_type = "xfs" }'
    volgrow("apply", write_volume_file(short_tmp, size="320MiB", plugin="volgrow-loop", capacity_max="1GiB", more=xfs))
    volgrow("mount", "data", data)
    run("fallocate", "--length", "200MiB", data / "filling")
    for target in run("findmnt", "--raw", "--noheadings", "--output=TARGET").stdout.split():
        if target.startswith(f"{short_tmp}/"):
            run("umount", target)
    detach_loop_devices(state_dir)
    assert not (data / "filling").exists()

    run(*command_of("volgrow-mount.service"))
    assert (data / "filling").exists()

    blocks = os.statvfs(data).f_blocks
    autoscaler = start(*command_of("volgrow-autoscale.service", "--threshold 30% --interval 200ms"))
    autoscaler.wait_for(lambda: os.statvfs(data).f_blocks > blocks)
    assert autoscaler.stop() == 0
    volgrow("unmount", "data")
