"""Put the servers and tools that the tests run in .tools/bin. Nothing is installed on the system.

Each argument, such as 1.29, adds that older Kubernetes.
"""

import asyncio
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable
from pathlib import Path

from debian_packages import downloaded

CHECKOUT = Path(__file__).resolve().parent.parent
TOOLS = CHECKOUT / ".tools"
BIN = TOOLS / "bin"
WHEELS = TOOLS / "wheels"
SYSTEM_PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])

KUBERNETES_VERSIONS = ("1.29", "1.30", "1.31", "1.32", "1.33", "1.34")


def kubernetes_packages(version: str) -> dict[str, list[str]]:
    return {
        f"kubernetes-client {version}.*": ["kubectl"],
        f"kubernetes-server {version}.*": ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"],
    }


# Each package, and the programs that are taken from it.
CONDA_FORGE = {
    **kubernetes_packages(KUBERNETES_VERSIONS[-1]),
    "btrfs-progs 5.16.*": ["btrfs", "mkfs.btrfs"],
    "e2fsprogs 1.46.*": ["debugfs", "dumpe2fs", "e2fsck", "e2undo", "mke2fs", "mkfs.ext4", "resize2fs", "tune2fs"],
    "etcd 3.4.*": ["etcd"],
    "kubernetes-helm 4.2.*": ["helm"],
    "nomad 1.11.*": ["nomad"],
    "openssl 3.*": ["openssl"],
    "runc 1.4.*": ["runc"],
}
POSTGRESQL = {
    "postgresql 17.*": ["initdb", "postgres", "psql"]
}  # In a prefix of its own, of which tests make an image.
DEBIAN = {
    "buildah": ["buildah"],
    "busybox-static": ["busybox"],
    "containerd": ["containerd", "containerd-shim-runc-v2", "ctr"],
    "iproute2": ["ip"],
    "prometheus": ["prometheus", "promtool"],
    "rsync": ["rsync"],
    "victoria-metrics": ["victoria-metrics"],
    "xfsprogs": ["mkfs.xfs", "xfs_db", "xfs_growfs", "xfs_io", "xfs_repair"],
}


async def install_from_conda_forge(packages: dict[str, list[str]], prefix: Path, links: Path) -> None:
    import rattler  # Slow to import, and not needed once the tools are there.

    with tempfile.TemporaryDirectory(dir=TOOLS) as cache:
        records = await rattler.solve(
            ["conda-forge"],
            list(packages),
            gateway=rattler.Gateway(cache_dir=Path(cache, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=Path(cache, "packages"), show_progress=sys.stderr.isatty())
    for programs in packages.values():
        for program in programs:
            (links / program).symlink_to(find_program(prefix, program))


def unpack_from_debian(prefix: Path) -> None:
    """Unpack rather than install, so that no root is needed and no service starts."""
    with downloaded(DEBIAN, TOOLS) as archives:
        for archive in archives:
            subprocess.run(["dpkg-deb", "--extract", archive, prefix], check=True)

    libraries = os.pathsep.join(str(folder) for folder in sorted(prefix.glob("**/lib/*-linux-gnu*")))
    for programs in DEBIAN.values():
        for program in programs:
            link_with_libraries(find_program(prefix, program), libraries)


def link_with_libraries(program: Path, libraries: str) -> None:
    link = BIN / program.name
    if "not found" not in subprocess.run(["ldd", program], capture_output=True, text=True).stdout:
        link.symlink_to(program)
        return
    link.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={shlex.quote(libraries)} exec {shlex.quote(str(program))} "$@"\n')
    link.chmod(0o755)


def link_from_system() -> None:
    """Where there is no apt, the distribution's own builds of the Debian packages serve."""
    for package, programs in DEBIAN.items():
        for program in programs:
            found = shutil.which(program, path=SYSTEM_PATH)
            if found is None:
                sys.exit(f"{program} is missing, and there is no apt-get to download it. Install your {package}.")
            (BIN / program).symlink_to(found)


def find_program(prefix: Path, name: str) -> Path:
    for folder in ("bin", "sbin", "usr/bin", "usr/sbin"):
        program = prefix / folder / name
        if program.exists():
            return program
    sys.exit(f"The packages in {prefix} do not hold {name}.")


def install_programs() -> None:
    for folder in (BIN, TOOLS / "conda", TOOLS / "postgresql", TOOLS / "debian"):
        shutil.rmtree(folder, ignore_errors=True)
    BIN.mkdir(parents=True)
    asyncio.run(install_from_conda_forge(CONDA_FORGE, TOOLS / "conda", BIN))
    asyncio.run(install_from_conda_forge(POSTGRESQL, TOOLS / "postgresql", BIN))
    if shutil.which("apt-get"):
        unpack_from_debian(TOOLS / "debian")
    else:
        link_from_system()


def add_kubernetes(version: str) -> None:
    """The tests use it when VOLGROW_TEST_KUBERNETES names it."""
    if version not in KUBERNETES_VERSIONS:
        sys.exit(f"There is no Kubernetes {version} to test with; choose from {', '.join(KUBERNETES_VERSIONS)}.")
    prefix, links, packages = (
        TOOLS / f"kubernetes-{version}",
        BIN / f"kubernetes-{version}",
        kubernetes_packages(version),
    )

    def install() -> None:
        for folder in (prefix, links):
            shutil.rmtree(folder, ignore_errors=True)
        links.mkdir()
        asyncio.run(install_from_conda_forge(packages, prefix, links))

    once(install, f"Kubernetes {version}", links / "installed-from", (TOOLS, packages))


def download_wheels() -> None:
    """Tests have no network, and one of them builds the image."""
    shutil.rmtree(WHEELS, ignore_errors=True)
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    wanted = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    download = ["download", "--quiet", "--dest", str(WHEELS), "--constraint", "constraints.txt", *wanted]
    if subprocess.call([sys.executable, "-m", "pip", *download], cwd=CHECKOUT):
        sys.exit("Could not download the Python packages; pip's message is above.")


def once(install: Callable[[], None], what: str, stamp: Path, inputs: object) -> None:
    """Install, unless that has been done from the same inputs."""
    fingerprint = hashlib.sha256(repr(inputs).encode()).hexdigest()
    if not stamp.exists() or stamp.read_text() != fingerprint:
        print(f"Installing {what} in .tools", file=sys.stderr)
        stamp.unlink(missing_ok=True)
        install()
        stamp.write_text(fingerprint)


def main() -> None:
    # The links and conda's packages hold absolute paths, so a checkout that has moved starts again.
    once(install_programs, "test servers and tools", TOOLS / "installed-from", (TOOLS, CONDA_FORGE, POSTGRESQL, DEBIAN))
    requirements = [(CHECKOUT / name).read_text() for name in ("pyproject.toml", "constraints.txt")]
    once(download_wheels, "wheels", WHEELS / "installed-from", (sys.version, requirements))
    for version in sys.argv[1:]:
        add_kubernetes(version)


if __name__ == "__main__":
    main()
