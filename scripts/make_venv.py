"""Make .venv, with volgrow and its development tools at the versions in constraints.txt."""

import hashlib
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
VENV = CHECKOUT / ".venv"
STAMP = VENV / "installed-from"
OLDEST_PYTHON = (3, 11)


def main() -> None:
    inputs = b"".join((CHECKOUT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    fingerprint = hashlib.sha256(inputs).hexdigest()
    if STAMP.exists() and STAMP.read_text() == fingerprint:
        return
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("volgrow needs Python 3.11 or later. Name one, as in: PYTHON=python3.12 scripts/test")

    print("Installing Python packages in .venv", file=sys.stderr)
    if not (VENV / "bin/pip").exists() and subprocess.call([sys.executable, "-m", "venv", VENV]):
        sys.exit("Could not make .venv. Debian and Ubuntu keep Python's venv module in the package python3-venv.")
    install = ["install", "--quiet", "--constraint", "constraints.txt", "--editable", ".[dev]"]
    if subprocess.call([VENV / "bin/python", "-m", "pip", *install], cwd=CHECKOUT):
        sys.exit("Could not install the Python packages; pip's message is above.")
    STAMP.write_text(fingerprint)


if __name__ == "__main__":
    main()
