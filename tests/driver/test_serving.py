"""The `volgrow driver` command, and the CSI conformance suite."""

import os
import socket
import sys

import pytest

from tests.support.programs import VOLGROW, peer, run
from volgrow.core.errors import BadInput
from volgrow.core.sizes import MIB
from volgrow.csi.client import CsiClient
from volgrow.driver.settings import read_settings
from volgrow.linux.mounts import Options


@pytest.mark.slow
async def test_the_command_replaces_a_stale_socket_and_stops_on_sigterm(start, short_tmp, state_dir, volgrow):
    path = short_tmp / "csi sock%"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    env = {"CSI_ENDPOINT": f"unix://{path}", "VOLGROW_LOOP_EXPANSION": "node"}
    program = start(VOLGROW, "driver", "--name", "loop.example.com", "--expansion", "offline", env=env)
    program.wait_for_log("serving")
    assert path.stat().st_mode & 0o777 == 0o600
    assert "another program is listening" in volgrow("driver", env=env, expect=1).stderr
    async with CsiClient(str(path), 30) as client:
        info = await client.describe()
    assert (info.name, info.offline_only) == ("loop.example.com", True)
    assert program.stop() == 0 and not path.exists()


@pytest.mark.slow
def test_a_file_at_the_endpoint_is_kept(volgrow, short_tmp):
    (short_tmp / "notes").write_text("kept")
    assert "is not a socket" in volgrow("driver", "--endpoint", short_tmp / "notes", expect=1).stderr
    assert (short_tmp / "notes").read_text() == "kept"


@pytest.mark.slow
def test_the_private_entry_loads_no_command_line_library():
    code = "import sys, volgrow.driver.__main__; print(*{name.split('.')[0] for name in sys.modules})"
    assert not {"typer", "rich", "aiohttp"} & set(run(sys.executable, "-c", code).stdout.split())


@pytest.mark.parametrize(
    ("given", "variables", "message"),
    [
        ({"expansion": "sometimes"}, {}, "--expansion is 'sometimes'; use one of online, offline, node"),
        ({}, {"VOLGROW_LOOP_DEFAULT_FS": "zfs"}, "VOLGROW_LOOP_DEFAULT_FS is 'zfs'"),
        ({}, {"VOLGROW_LOOP_MIN_FREE": "lots"}, "VOLGROW_LOOP_MIN_FREE: 'lots' is not a size"),
        ({"name": "a/b"}, {}, "--name"),
    ],
)
def test_a_bad_setting_is_named_by_where_it_came_from(given, variables, message, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BadInput, match=message):
        read_settings(**given)


def test_mount_flags_are_read_as_mount_reads_them():
    options = Options.parse(["defaults,ro,nosuid", "rw", 'context="s0:c1,ro,c2"', "x-systemd.automount,commit=5"])
    assert (options.flags, options.for_filesystem) == (os.ST_NOSUID, ('context="s0:c1,ro,c2"', "commit=5"))


@pytest.mark.root
@pytest.mark.parametrize(
    ("mode", "filesystem", "access"),
    [("online", "ext4", "mount"), ("offline", "btrfs", "mount"), ("node", "xfs", "mount"), ("online", "ext4", "block")],
)
def test_csi_sanity_passes(start_driver, short_tmp, mode, filesystem, access):
    sanity = peer("csi-sanity")
    driver = start_driver("--expansion", mode, "--default-fs", filesystem)
    flags = {
        "endpoint": driver.endpoint,
        "mountdir": short_tmp / "mount",
        "stagingdir": short_tmp / "staging",
        "testvolumesize": 300 * MIB,
        "testvolumeexpandsize": 400 * MIB,
        "testvolumeaccesstype": access,
    }
    assert " 0 Failed" in run(sanity, "--ginkgo.no-color", *(f"--csi.{k}={v}" for k, v in flags.items())).stdout
    assert (driver.files(), driver.loop_devices()) == ([], [])
