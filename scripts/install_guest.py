"""Put QEMU, a kernel and the storage tools of the test guest in .tools/guest.

They are unpacked and never installed, so no maintainer script scans this machine's disks or changes how it boots.
"""

import lzma
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from debian_packages import downloaded
from install_tools import TOOLS, once

GUEST = TOOLS / "guest"
ROOT = GUEST / "root"
PACKAGES = [
    *("qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios"),
    *("linux-image-amd64", "busybox-static", "kmod", "udev"),
    *("util-linux", "fdisk", "lvm2", "dmsetup", "thin-provisioning-tools", "cryptsetup-bin", "mdadm"),
    *("multipath-tools", "kpartx", "e2fsprogs", "xfsprogs", "btrfs-progs"),
    *("grub2-common", "grub-pc-bin", "grub-efi-amd64-bin", "ovmf", "dosfstools"),
]
UNUSED = ["./usr/share/doc", "./usr/share/man", "./usr/share/locale", "*/kernel/sound"]
UNUSED += [f"*/kernel/drivers/{name}" for name in ("gpu", "media", "net", "infiniband", "iio", "usb", "staging")]
XZ_MAGIC = b"\xfd7zXZ\0"


def unpack(archive: Path) -> None:
    # dpkg-deb alone would replace the links to /usr with folders.
    extract = ["tar", "--extract", "--keep-directory-symlink", *(f"--exclude={name}" for name in UNUSED)]
    with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", archive], stdout=subprocess.PIPE) as reader:
        subprocess.run(extract, stdin=reader.stdout, cwd=ROOT, check=True)
    if reader.returncode:
        sys.exit(f"Could not read {archive.name}.")


def install() -> None:
    shutil.rmtree(GUEST, ignore_errors=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        (ROOT / "usr" / name).mkdir(parents=True)
        (ROOT / name).symlink_to(f"usr/{name}")
    with downloaded(PACKAGES, TOOLS) as archives:
        for archive in archives:
            unpack(archive)
    # A machine that has this kernel installed is sent only the package that names it.
    packed = max([*ROOT.glob("boot/vmlinuz-*")] or Path("/boot").glob("vmlinuz-*-amd64"), key=os.path.getmtime)
    version = packed.name.removeprefix("vmlinuz-")
    if not packed.is_relative_to(ROOT):
        shutil.copytree(f"/lib/modules/{version}", ROOT / "lib/modules" / version, symlinks=True)
    # Under emulation, a kernel that unpacks itself would add seconds to each boot.
    image = packed.read_bytes()
    (GUEST / "vmlinux").write_bytes(lzma.LZMADecompressor().decompress(image[image.index(XZ_MAGIC) :]))
    libraries = {"LD_LIBRARY_PATH": str(ROOT / "usr/lib/x86_64-linux-gnu")}
    subprocess.run(["depmod", "-b", ROOT, version], executable=ROOT / "bin/kmod", env=libraries, check=True)


def main() -> None:
    if platform.machine() != "x86_64" or not shutil.which("apt-get"):
        print("The test guest needs Debian on x86-64, so its tests will be skipped.", file=sys.stderr)
        return
    once(install, "the test guest", GUEST / "installed-from", (PACKAGES, UNUSED))


if __name__ == "__main__":
    main()
