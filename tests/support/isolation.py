"""Keeps a test run apart from the machine: namespaces of its own, a clean environment and one scratch folder.

A benchmark calls `isolate()` first; tests/conftest.py does so for pytest.
"""

import atexit
import fcntl
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.loop_devices import detach_loop_devices

CHECKOUT = Path(__file__).resolve().parents[2]
TOOLS_BIN = CHECKOUT / ".tools/bin"
VENV_BIN = Path(sys.executable).parent

_SCRATCH = "VOLGROW_TEST_SCRATCH"  # Set only inside the namespaces.
_SCRUBBED_PREFIXES = ("NOMAD_", "KUBE", "HELM_", "XDG_", "VOLGROW_LOOP_", "VOLGROW_IMAGE")
_SCRUBBED = {"CSI_ENDPOINT", "POD_NAMESPACE", "NO_COLOR", "FORCE_COLOR", "PYTHONDONTWRITEBYTECODE"}


def in_new_namespaces(*kinds):
    """A command prefix. The command runs under a new PID 1, and everything ends with it or with the caller."""
    unshare = ["unshare", "--pid", "--mount-proc", "--fork", "--kill-child", *(f"--{kind}" for kind in kinds)]
    # A shell reaps orphans while it waits. The trap leaves Ctrl-C to the command.
    init = ["sh", "-c", 'trap : INT; "$@"; exit $?', "init"]
    return ["setpriv", "--pdeathsig", "KILL", *unshare, *init]


def is_isolated():
    return _SCRATCH in os.environ


def without_isolation(environment):
    """For a child that is to make namespaces and a scratch folder of its own."""
    return {name: value for name, value in environment.items() if name != _SCRATCH}


def isolate():
    """Start this program again in new namespaces if it may make them, and clean its environment.

    Returns the scratch folder. With namespaces only the new process returns, and this one exits as that one does.
    """
    # A script's `&` ignores SIGINT, and the programs that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if is_isolated():
        scratch = Path(os.environ[_SCRATCH])
        _bring_loopback_up()
    else:
        # Not under TMPDIR, which may be long: a socket's path holds 107 bytes, and Nomad needs 65 of them.
        scratch = Path(tempfile.mkdtemp(prefix="vg-", dir="/tmp"))
        scratch.chmod(0o755)  # Some tests drop to an ordinary user.
        if _may_make_namespaces():
            status = _run_again_inside(scratch)
            _remove(scratch)
            os._exit(status)
        atexit.register(_remove, scratch)
    _clean_environment(scratch)
    return scratch


def _may_make_namespaces():
    return (
        os.geteuid() == 0 and subprocess.run([*in_new_namespaces("net"), "true"], capture_output=True).returncode == 0
    )


def _run_again_inside(scratch):
    sys.stdout.flush()
    command = [*in_new_namespaces("net", "mount"), sys.executable, *sys.orig_argv[1:]]
    run = subprocess.Popen(command, env={**os.environ, _SCRATCH: str(scratch)})
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to the run too, which then reports.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda *_: run.kill())
    status = run.wait()
    detach_loop_devices(scratch)
    return status if status >= 0 else 128 - status


def _remove(scratch):
    if os.environ.get("VOLGROW_TEST_KEEP"):
        print(f"Kept {scratch}", file=sys.stderr, flush=True)
    else:
        shutil.rmtree(scratch, ignore_errors=True)


def _bring_loopback_up():
    set_interface_flags, up = 0x8914, 0x1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_interface_flags, struct.pack("16sH22x", b"lo", up))


def _clean_environment(scratch):
    for name in list(os.environ):
        if name in _SCRUBBED or name.startswith(_SCRUBBED_PREFIXES) or name.lower().endswith("_proxy"):
            del os.environ[name]
    home = scratch / "home"
    home.mkdir(exist_ok=True)
    os.environ["HOME"] = str(home)
    # As root the default is a system folder, which HOME does not move.
    os.environ["VOLGROW_STATE_DIR"] = str(scratch / "state")
    os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
    folders = [*_chosen_kubernetes(), TOOLS_BIN, VENV_BIN, os.environ["PATH"], "/usr/sbin", "/sbin"]
    os.environ["PATH"] = os.pathsep.join(map(str, folders))


def _chosen_kubernetes():
    version = os.environ.get("VOLGROW_TEST_KUBERNETES")
    if not version:
        return []
    folder = TOOLS_BIN / f"kubernetes-{version}"
    if not (folder / "kubelet").exists():
        sys.exit(f"Kubernetes {version} is not installed: run scripts/install_tools.py {version}")
    return [folder]
