"""A QEMU guest with a real kernel, every capability, device-mapper, no network, and disks that are files of its own.

It sees /usr, this Python and the checkout at their own paths, read-only. Everything else is in its memory.
"""

import base64
import compileall
import contextlib
import json
import shlex
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.isolation import CHECKOUT
from tests.support.programs import Program, unavailable

INSTALLED = CHECKOUT / ".tools/guest"
ROOT = INSTALLED / "root"
_BOOT_MODULES = ("virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay")
_ROOT_MODULES = ("virtio_blk", "crc32c_generic", "ext4")
_KERNEL_OPTIONS = (
    "console=ttyS0 quiet scsi_mod.scan=sync "
    "oops=panic panic=-1 "  # A kernel bug ends the guest and shows its console, where it would otherwise hang.
    "norandmaps "  # Or QEMU would translate a program's code again each time that it runs.
    "mitigations=off cryptomgr.notests init_on_alloc=0 nowatchdog"
)
_PATIENCE_SECONDS = 900


class PowerCut(Exception):
    """Something in the guest ran `power-cut`. `Guest.reboot` starts it again."""


@dataclass
class Disk:
    name: str
    bus: (
        str  # virtio; nvme; scsi, which keeps its old size until it is rescanned; or multipath, which is two SCSI paths
    )
    sector_bytes: int
    image: Path

    @property
    def path(self):
        """Its name in the guest, on every boot. Partition 1 is that with `-part1`."""
        prefix = {"virtio": "virtio-", "nvme": "nvme-QEMU_NVMe_Ctrl_"}.get(self.bus, "scsi-0QEMU_QEMU_HARDDISK_")
        return f"/dev/disk/by-id/{prefix}{self.name}"

    @property
    def device_ids(self):
        return [f"{self.name}-path{number}" for number in range(2 if self.bus == "multipath" else 1)]


class Guest:
    def __init__(self, folder, preload=("volgrow.cli.app",)):
        if not (INSTALLED / "installed-from").exists():
            unavailable("the test guest is missing: run scripts/test")
        self.folder, self.preload = Path(folder), preload
        self.disks, self._spare = [], []
        self._made = 0
        self._running = contextlib.ExitStack()

    def __enter__(self):
        compileall.compile_dir(CHECKOUT / "src", quiet=2)  # The guest could not keep what it compiled.
        (self.folder / "initramfs").write_bytes(_initramfs())
        self.reboot()
        return self

    def __exit__(self, *_):
        self._running.close()
        for disk in self.disks:
            disk.image.unlink()

    def reboot(self, firmware=None):
        """Cut the power, and start again on the same disks. Nothing is opened, activated or mounted.

        With "bios" or "uefi" it boots as a machine does, from the disk that `make_bootable` has prepared.
        """
        self._running.close()
        (monitor, their_monitor), (agent, their_agent) = socket.socketpair(), socket.socketpair()
        with monitor, agent, their_monitor, their_agent:
            descriptors = [their_monitor.fileno(), their_agent.fileno()]
            command = ["setpriv", "--pdeathsig", "KILL", *_qemu(self.folder, firmware, *descriptors)]
            (self.folder / "console.log").unlink(missing_ok=True)
            libraries = ROOT / "usr/lib/x86_64-linux-gnu"
            env = {"LD_LIBRARY_PATH": libraries, "QEMU_MODULE_DIR": libraries / "qemu"}
            self._qemu = self._running.enter_context(
                Program(command, self.folder / "console.log", env=env, pass_fds=descriptors)
            )
            for ours in (monitor, agent):
                ours.settimeout(_PATIENCE_SECONDS)
            self._monitor, self._agent = (self._running.enter_context(ours.makefile("rw")) for ours in (monitor, agent))
        self._qmp("qmp_capabilities")
        for disk in self.disks:
            self._plug(disk)
        self._qmp("cont")
        self._read(self._agent)

    def run(self, script, **options):
        """Run bash, with `-euo pipefail`, as root. The options are those of `run`, and `user`, which is an id."""
        return self._ask({"script": script}, **options)

    def volgrow(self, *arguments, **options):
        """`run` for the volgrow command, forked from a process that has imported `preload`."""
        result = self._ask({"volgrow": [str(word) for word in arguments], "preload": self.preload}, **options)
        assert "Traceback (most recent call last)" not in result.stderr, result.stderr
        return result

    def make_bootable(self, disk, point, firmware):
        """Install GRUB and the kernel on the ext4 at `point`, to be a root under systemd. UEFI needs its /boot/efi."""
        target = (
            f"i386-pc {disk.path}" if firmware == "bios" else f"x86_64-efi --removable --efi-directory={point}/boot/efi"
        )
        script = f"""
            mkdir -p {point}/boot; cd {point}/boot; base64 -d > initrd; cp "$(ls /.guest/tools/boot/vmlinuz-*)" vmlinuz
            grub-install --boot-directory=. --install-modules="normal linux" --locales= --fonts= --target={target}
            echo "linux /boot/vmlinuz root=UUID=$(findmnt -no UUID {point}) {_KERNEL_OPTIONS}" > grub/grub.cfg
            printf 'initrd /boot/initrd\\nboot\\n' >> grub/grub.cfg; sync
        """
        self.run(script, stdin=base64.b64encode(_initramfs(*_ROOT_MODULES)).decode())

    def add_disk(self, size_bytes, bus="virtio", sector_bytes=512):
        if disk := next((each for each in self._spare if (each.bus, each.sector_bytes) == (bus, sector_bytes)), None):
            self._spare.remove(disk)
            self.enlarge(disk, size_bytes)
            return disk
        self._made += 1
        disk = Disk(f"disk{self._made}", bus, sector_bytes, self.folder / f"disk{self._made}.img")
        with disk.image.open("wb") as image:
            image.truncate(size_bytes)
        self.disks.append(disk)
        self._plug(disk)
        self._until(f"[ -e {disk.path} ]")
        self.run("udevadm settle")
        return disk

    def discard_disks(self):
        """Nothing may be using them. A virtio disk is blanked for its next use, as the guest can miss a replugging."""
        for disk in [each for each in self.disks if each not in self._spare]:
            if disk.bus == "virtio":
                self.run(f"blockdev --flushbufs {disk.path}")
                self.enlarge(disk, 0)
                self.run(f"udevadm settle; blockdev --rereadpt {disk.path}")
                self._spare.append(disk)
                continue
            for path in disk.device_ids:
                self._qmp("device_del", id=path)
            self.disks.remove(disk)
            disk.image.unlink()
        self._until("[[ ! $(echo /sys/block/*) =~ /(sd|nvme) ]]")

    def _until(self, condition):
        self.run(f"tries=0; until {condition}; do ((++tries < 600)); sleep 0.1; done")

    def enlarge(self, disk, size_bytes):
        """As a hypervisor does."""
        self._qmp("block_resize", **{"node-name": disk.name, "size": size_bytes})
        if disk.bus == "virtio":  # It tells the guest, a moment later.
            self._until(f'[ "$(blockdev --getsize64 {disk.path})" = {size_bytes} ]')

    def _plug(self, disk):
        file = {"driver": "file", "filename": str(disk.image), "locking": "off"}
        self._qmp("blockdev-add", driver="raw", file=file, cache={"no-flush": True}, **{"node-name": disk.name})
        sectors = {"logical_block_size": disk.sector_bytes, "physical_block_size": disk.sector_bytes}
        common = {"drive": disk.name, "serial": disk.name, **sectors}
        if disk.bus in ("virtio", "nvme"):
            common["driver"] = {"virtio": "virtio-blk-pci", "nvme": "nvme"}[disk.bus]
        else:
            common |= {"driver": "scsi-hd", "wwn": 0x5 << 60 | int(disk.name.removeprefix("disk")), "share-rw": True}
        for path in disk.device_ids:
            self._qmp("device_add", id=path, **common)

    def _ask(self, request, expect=0, env=None, stdin="", user=0):
        print(json.dumps({**request, "env": env or {}, "stdin": stdin, "user": user}), file=self._agent, flush=True)
        result = subprocess.CompletedProcess(request.get("script") or request["volgrow"], *self._read(self._agent))
        assert expect in (None, result.returncode), (
            f"{result.args} exited {result.returncode}:\n{result.stdout}{result.stderr}"
        )
        return result

    def _qmp(self, command, **arguments):
        print(json.dumps({"execute": command, "arguments": arguments}), file=self._monitor, flush=True)
        while "return" not in (reply := self._read(self._monitor)):
            assert "error" not in reply, reply

    def _read(self, stream):
        with contextlib.suppress(ConnectionResetError):
            if line := stream.readline():
                return json.loads(line)
        console = self._qemu.log()
        raise PowerCut if "sysrq: Resetting" in console else RuntimeError(f"The guest stopped:\n{console[-6000:]}")


def _shared_folders():
    folders = {form for path in map(Path, (CHECKOUT, sys.prefix, sys.base_prefix)) for form in (path, path.resolve())}
    outermost = [path for path in folders if not any(parent in folders for parent in path.parents)]
    return sorted(path for path in outermost if not path.is_relative_to("/usr"))


def _qemu(folder, firmware, monitor_fd, agent_fd):
    shares = {f"share{number}": path for number, path in enumerate(reversed(_shared_folders()), 1)}
    options = [
        "-accel tcg -nic none -smp 1 -m 1G -nodefaults -display none -no-reboot -S -serial file:/dev/stdout",
        # The guest's clock counts instructions, so a busy host makes none of its timeouts fire.
        "-icount shift=1,sleep=on",
        # Like most hypervisors, this controller does not tell the guest that a disk has grown.
        "-device virtio-scsi-pci,param_change=off -device virtio-rng-pci -device virtio-serial-pci",
        f"-chardev socket,id=monitor,fd={monitor_fd} -mon monitor,mode=control",
        f"-chardev socket,id=agent,fd={agent_fd} -device virtserialport,chardev=agent",
    ]
    yield from (ROOT / "usr/bin/qemu-system-x86_64", *" ".join(options).split())
    yield from ("-L", ROOT / "usr/share/qemu", "-L", ROOT / "usr/share/seabios")
    if firmware is None:
        yield from ("-kernel", INSTALLED / "vmlinux", "-initrd", folder / "initramfs", "-append", _KERNEL_OPTIONS)
    elif firmware == "uefi":
        yield from ("-bios", ROOT / "usr/share/ovmf/OVMF.fd")
    for tag, path in {"tools": ROOT.resolve(), "usr": "/usr", **shares}.items():
        source = str(path).replace(",", ",,")
        yield from ("-virtfs", f"local,path={source},mount_tag={tag},security_model=none,multidevs=remap,readonly=on")


def _boot_modules(names):
    """Each module that the guest needs to reach the others, after those that it depends on."""
    [index] = ROOT.glob("usr/lib/modules/*/modules.dep")
    lines = [line.replace(":", "").split() for line in index.read_text().splitlines()]
    needs = {Path(line[0]).stem: line[::-1] for line in lines}
    return list(dict.fromkeys(index.parent / path for name in names for path in needs[name]))


def _initramfs(*more_modules):
    modules, here = _boot_modules((*_BOOT_MODULES, *more_modules)), Path(__file__).resolve().parent
    settings = {
        "MODULES": " ".join(module.name for module in modules),
        "SHARES": shlex.join(map(str, _shared_folders())),
        "PYTHON": sys.executable,
        "AGENT": str(here / "guest_agent.py"),
    }
    copied = [ROOT / "usr/bin/busybox", Path("/etc/passwd"), Path("/etc/group"), *modules]
    files = {path.name: path.read_bytes() for path in copied}
    files["init"] = (here / "guest_init.sh").read_bytes()
    files["settings"] = "".join(f"{name}={shlex.quote(value)}\n" for name, value in settings.items()).encode()
    archive = b""
    for inode, (name, content) in enumerate([*files.items(), ("TRAILER!!!", b"")], 1):  # cpio's "newc" format
        header = "070701" + "%08x" * 13 % (inode, 0o100755, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
        archive += b"".join(part + bytes(-len(part) % 4) for part in (f"{header}{name}\0".encode(), content))
    return archive
