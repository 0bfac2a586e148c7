"""Run the tests that depend on Kubernetes's version, on each version that is named, or on all. It needs root."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from install_tools import CHECKOUT, KUBERNETES_VERSIONS, add_kubernetes

TESTS = (
    "tests/deploy/test_image.py::test_the_image_takes_over_a_running_deployment_and_grows_a_mounted_volume",
    "tests/resizer/test_modify.py::test_a_server_with_beta_classes_is_served_and_one_with_none_is_named_in_the_log",
    "tests/resizer/test_on_a_node.py",
    "tests/resizer/test_on_two_nodes.py",
)


def main() -> int:
    versions, failed = sys.argv[1:] or KUBERNETES_VERSIONS, []
    with tempfile.TemporaryDirectory() as folder:
        for version in versions:
            add_kubernetes(version)
            print(f"Kubernetes {version}", flush=True)
            settings = {"VOLGROW_TEST_KUBERNETES": version, "VOLGROW_TEST_IMAGE": str(Path(folder, "image.tar"))}
            if subprocess.call(
                [sys.executable, "-m", "pytest", "-qra", *TESTS], cwd=CHECKOUT, env=os.environ | settings
            ):
                failed.append(version)
    print(f"Failed on {', '.join(failed)}." if failed else f"Passed on {', '.join(versions)}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
