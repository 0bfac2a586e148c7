"""Run the whole suite as several pytest processes at once, since most tests wait on a server.

Workers of one pytest run would share its namespaces, and a test node would then pin other tests' mounts.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

AT_ONCE = 3
# The longest first. Whatever is not named here runs last.
SHARES = (
    ("platforms/kubernetes/procedures",),
    tuple(f"platforms/kubernetes/{name}" for name in ("operated", "waste", "drift", "seeds")),
    ("autoscale", "deploy", "docs"),
    ("platforms/kubernetes/statefulset", "release"),
    ("platforms/kubernetes/pvc", "kube", "cli"),
    ("platforms/disks",),
    ("resizer", "model"),
    ("platforms/host", "driver", "driver_check"),
    ("platforms/nomad", "spec"),
)
PYTEST = (sys.executable, "-m", "pytest", "-qra", "--durations=5", "-p", "no:cacheprovider")


def passes(selection: list[str]) -> bool:
    run = subprocess.run(
        [*PYTEST, *selection], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    print(f"pytest {' '.join(selection)}\n{run.stdout}", flush=True)
    return run.returncode == 0


def main() -> int:
    selections = [[f"tests/{name}" for name in share] for share in SHARES]
    everything_else = [f"--ignore={path}" for selection in selections for path in selection]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        results = list(pool.map(passes, [*selections, everything_else]))
    failed = results.count(False)
    print(f"{failed} of the {len(results)} runs above failed." if failed else "All of the runs above passed.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
