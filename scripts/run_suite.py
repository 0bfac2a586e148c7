"""Run the whole suite as three pytest processes at once, since most tests wait on a server.

Workers of one pytest run would share its namespaces, and a test node would then pin other tests' mounts.
"""

import subprocess
import sys
import tempfile
from contextlib import ExitStack

SHARES = (("platforms/host", "driver", "driver_check", "platforms/nomad"), ("resizer", "kube", "deploy", "model"))


def main() -> int:
    selections = [[f"tests/{name}" for name in share] for share in SHARES]
    everything_else = [f"--ignore={path}" for selection in selections for path in selection]
    pytest = [sys.executable, "-m", "pytest", "-ra", "--durations=5", "-p", "no:cacheprovider"]
    with ExitStack() as stack:
        logs = [stack.enter_context(tempfile.TemporaryFile("w+", errors="replace")) for _ in selections]
        runs = [
            stack.enter_context(subprocess.Popen([*pytest, *selection], stdout=log, stderr=log))
            for selection, log in zip(selections, logs, strict=True)
        ]
        statuses = [subprocess.call([*pytest, *everything_else])]
        for run, log in zip(runs, logs, strict=True):
            statuses.append(run.wait())
            log.seek(0)
            print(log.read(), flush=True)
    failed = sum(status != 0 for status in statuses)
    print(f"{failed} of the {len(statuses)} runs above failed." if failed else "All of the runs above passed.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
