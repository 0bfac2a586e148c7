"""Run the quick tests on the newest Python that pyproject.toml declares, which is taken from conda-forge."""

import asyncio
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from install_tools import CHECKOUT, install_from_conda_forge


def main() -> int:
    version = re.findall(r"Python :: (3\.\d+)", (CHECKOUT / "pyproject.toml").read_text())[-1]
    with tempfile.TemporaryDirectory(dir=CHECKOUT / ".tools") as folder:
        prefix = Path(folder)
        asyncio.run(install_from_conda_forge({f"python={version}": [], "pip": []}, prefix, prefix))
        python = prefix / "bin/python"
        install = [
            "install",
            "--quiet",
            "--root-user-action=ignore",
            "--constraint=constraints.txt",
            "--editable=.[dev]",
        ]
        subprocess.check_call([python, "-m", "pip", *install], cwd=CHECKOUT)
        print(f"Python {version}", flush=True)
        return subprocess.call([python, "-m", "pytest", "-qra", "-m", "not root and not slow"], cwd=CHECKOUT)


if __name__ == "__main__":
    sys.exit(main())
