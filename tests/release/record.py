"""Records a release's interface and stored formats, which the tests here hold later code to.

sudo .venv/bin/python -m tests.release.record COMMIT|CHECKOUT
"""

import argparse
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from tests.release import interface
from tests.release.build import HERE, TODAY, Build, Recording
from tests.release.cluster_state import record_growth, record_set
from tests.release.host_state import record_host
from tests.release.signals import signals
from tests.support.api_server import ApiServer
from tests.support.isolation import isolate
from tests.support.namespace import Namespace
from tests.support.node import Node
from tests.support.programs import run
from tests.support.workload import Workload


def new_folder():
    return Path(tempfile.mkdtemp(prefix=""))


def checkout_of(source):
    if Path(source).is_dir():
        return Path(source).resolve()
    folder = new_folder()
    run("git", "-C", TODAY.checkout, "archive", f"--output={folder}/source.tar", source)
    run("tar", "-xf", "source.tar", cwd=folder)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", help="a commit, or the folder of a checkout")
    source = parser.parse_args().release
    isolate()
    build = Build(checkout_of(source))
    recording = Recording(HERE / build("--version").stdout.split()[1])
    recording.folder.mkdir(exist_ok=True)
    recording.write("names", {part.__name__: part(build) for part in interface.NAMES})
    recording.write("answers", interface.answers(build, new_folder()))
    with ApiServer(new_folder()) as server:
        with Namespace(server) as namespace:
            recording.write("signals", signals(build, namespace, new_folder()))
        with Namespace(server) as namespace:
            record_growth(build, recording, namespace)
    with Node(new_folder()) as node, Workload(node) as workload:
        record_set(build, recording, workload)
    record_host(build, recording)
    recording.write("recording", {"finished_at": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"})
    print(f"Recorded {recording.folder}")


if __name__ == "__main__":
    main()
