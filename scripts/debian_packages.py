"""Debian's packages, downloaded with a private index, so that no root is needed and nothing is installed."""

import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def downloaded(packages: Iterable[str], scratch: Path) -> Iterator[list[Path]]:
    """The archives of these packages, and of those of their dependencies that the system lacks."""
    with tempfile.TemporaryDirectory(dir=scratch) as cache:
        Path(cache, "lists/partial").mkdir(parents=True)
        Path(cache, "archives/partial").mkdir(parents=True)
        hooks = Path(cache, "no-hooks.conf")  # The system's hooks would refresh caches outside the checkout.
        hooks.write_text("#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n")
        settings = [f"Dir::State::Lists={cache}/lists", f"Dir::Cache={cache}", "Debug::NoLocking=1"]
        apt = ["apt-get", "-qq", f"--config-file={hooks}", *(f"--option={setting}" for setting in settings)]
        download = ["install", "--download-only", "--reinstall", "--no-install-recommends", *packages]
        for arguments in (["update"], download):
            result = subprocess.run([*apt, *arguments], capture_output=True, text=True)
            if result.returncode:
                sys.exit(f"apt-get {arguments[0]} failed:\n{result.stderr}")
        yield sorted(Path(cache, "archives").glob("*.deb"))
