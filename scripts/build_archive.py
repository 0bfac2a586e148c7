"""Build `kubectl volgrow` for this system as an archive that needs no Python, with its krew manifest.

    .venv/bin/python scripts/build_archive.py FOLDER [--url https://HOST/PATH]

It runs on systems no older than the one that built it.
"""

import argparse
import hashlib
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

import volgrow

PROGRAM = "kubectl-volgrow"
CHECKOUT = Path(__file__).resolve().parent.parent
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}  # as Go names them
_LEFT_OUT = ("grpc", "google", "uvloop", "mypy", "setuptools", "pygments")


def build(folder: Path, name: str) -> Path:
    with tempfile.TemporaryDirectory() as work:
        subprocess.check_call(
            [
                *(sys.executable, "-m", "PyInstaller"),
                str(Path(volgrow.__file__).with_name("__main__.py")),
                *(f"--name={PROGRAM}", "--log-level=ERROR", "--collect-all=volgrow"),
                *(f"--exclude-module={each}" for each in _LEFT_OUT),
                *(f"--{place}path={work}/{place}" for place in ("dist", "work", "spec")),
            ]
        )
        shutil.copy(CHECKOUT / "LICENSE", Path(work, "dist", PROGRAM))
        return Path(shutil.make_archive(str(folder / name), "gztar", Path(work, "dist", PROGRAM)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--url", help="where you will serve that folder")
    arguments = parser.parse_args()
    folder, machine = arguments.folder.resolve(), platform.machine().lower()
    system = {"os": platform.system().lower(), "arch": _ARCHITECTURES.get(machine, machine)}
    archive = build(folder, f"{PROGRAM}-{volgrow.__version__}-{system['os']}-{system['arch']}")
    download = {
        "selector": {"matchLabels": system},
        "uri": f"{(arguments.url or folder.as_uri()).rstrip('/')}/{archive.name}",
        "sha256": hashlib.sha256(archive.read_bytes()).hexdigest(),
        "bin": PROGRAM + (".exe" if sys.platform == "win32" else ""),
    }
    manifest = {
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": "volgrow"},
        "spec": {
            "version": f"v{volgrow.__version__}",
            "shortDescription": "Explain full disks, and grow volumes safely",
            "platforms": [download],
        },
    }
    (folder / "volgrow.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False))
    print(f"kubectl krew install --manifest={folder / 'volgrow.yaml'} --archive={archive}")


if __name__ == "__main__":
    main()
