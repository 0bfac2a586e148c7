"""A host's state directory, with a volume in each condition that a command can leave one in."""

import contextlib
import os
import tarfile
from pathlib import Path

from tests.support.host import write_volume_file
from tests.support.loop_devices import detach_loop_devices
from tests.support.programs import run
from tests.support.scripted_driver import EXPAND, Code, ScriptedDriver, failing

# Records hold absolute paths, so the state is made and opened at one place, on a tmpfs that only this run sees.
ROOT = Path("/mnt")
STATE, MOUNT_POINT, SOCKET = ROOT / "state", ROOT / "settled", ROOT / "csi.sock"
ARCHIVE = "host-state.tar.xz"
CONTENT = "written under the release\n"
_PRIVATE = 'secrets { key = "hidden" }\nmount_options { mount_flags = ["noatime"] }'


@contextlib.contextmanager
def private_root():
    run("mount", "-t", "tmpfs", "-o", "size=1g", "release", ROOT)
    try:
        yield
    finally:
        detach_loop_devices(ROOT)
        run("umount", "--recursive", ROOT)


def record_host(build, recording):
    def volgrow(*arguments, **options):
        return build(*arguments, "--state-dir", STATE, **options)

    def create(name, size, **settings):
        volgrow("apply", write_volume_file(ROOT, name, size, **settings))

    with private_root(), ScriptedDriver(socket=SOCKET) as driver:
        create("settled", "16MiB", plugin="volgrow-loop", capacity_max="64MiB")
        volgrow("resize", "settled", "20MiB")
        create("thin", "16MiB", plugin="volgrow-loop", more='parameters { thin = "true" }')
        create("raw", "1MiB", plugin="volgrow-loop", mode="block-device")
        create("cut-short", "16MiB", plugin="volgrow-loop")
        (ROOT / "resize2fs").symlink_to("/bin/false")
        broken = {"PATH": f"{ROOT}:{os.environ['PATH']}"}
        volgrow("resize", "cut-short", "24MiB", "--timeout", "5s", env=broken, expect=None)
        assert (STATE / "images/cut-short.unfinished").is_symlink()

        volgrow("plugin", "add", "scripted", driver.endpoint)
        for name in ("failed", "unanswered", "owed"):
            create(name, "1GiB", more=_PRIVATE)
        driver.scripts[EXPAND] = failing(Code.OUT_OF_RANGE, "exceeds maximum allowed")
        volgrow("resize", "failed", "8GiB", expect=1)
        driver.scripts[EXPAND] = failing(Code.DEADLINE_EXCEEDED)
        volgrow("resize", "unanswered", "3GiB", "--timeout", "5s", expect=3)
        driver.scripts[EXPAND], driver.node_step = None, True
        volgrow("resize", "owed", "2GiB", expect=3)
        driver.scripts["CreateVolume"] = failing(Code.DEADLINE_EXCEEDED)
        volgrow("apply", write_volume_file(ROOT, "uncreated"), "--timeout", "5s", expect=3)

        volgrow("mount", "settled", MOUNT_POINT)
        (MOUNT_POINT / "file").write_text(CONTENT)
        run("umount", MOUNT_POINT, *(STATE / "staging").iterdir())  # as a reboot would

        status = build.reports("status", "--state-dir", STATE, expect=None)
        recording.write("host", {"status": status, "backend_sizes": driver.sizes})
        with tarfile.open(recording.folder / ARCHIVE, "w:xz") as archive:
            archive.add(STATE, STATE.name)
