import itertools
import json
import os
import shlex
import tempfile
from pathlib import Path

import pytest

from tests.support.nomad import DevAgent
from tests.support.programs import run, run_volgrow
from tests.support.scripted_driver import NODE_EXPAND, ScriptedDriver

_numbers = itertools.count(1)


@pytest.fixture(scope="session")
def cluster():
    """Nomad with the CSI plugins volgrow-loop and `scripted`, which can be made to fail, and a host plugin."""
    folder = Path(tempfile.mkdtemp(prefix=""))
    folder.chmod(0o755)
    (folder / "host-plugins").mkdir()
    plugin = folder / "host-plugins/sized"
    plugin.write_text(
        Path(__file__).with_name("host_plugin.sh").read_text().replace("@PATH@", shlex.quote(os.environ["PATH"]))
    )
    plugin.chmod(0o755)
    with ScriptedDriver() as driver, DevAgent(folder) as agent:
        driver.controller.add("LIST_VOLUMES")
        driver.node_step = True
        agent.run_outside_plugin("scripted", driver.socket)
        agent.run_loop_plugin()
        agent.wait_for_plugin("scripted")
        agent.wait_for_plugin("volgrow-loop")
        yield agent, driver


@pytest.fixture
def agent(cluster, monkeypatch):
    for name, value in cluster[0].env.items():
        monkeypatch.setenv(name, value)
    return cluster[0]


@pytest.fixture
def driver(cluster):
    driver = cluster[1]
    driver.calls.clear()
    driver.scripts.clear()
    driver.sizes.clear()
    driver.scripts["NodePublishVolume"] = lambda request: Path(request.target_path).mkdir(exist_ok=True)
    return driver


@pytest.fixture
def xfs_driver(agent, driver):
    """The scripted driver with real filesystems. Unlike the built-in one, it grows them in the node step alone."""

    def image(request):
        return agent.folder / f"{request.volume_id}.img"

    def publish(request):
        is_new = not image(request).exists()
        run("truncate", "-s", driver.sizes[request.volume_id], image(request))
        if is_new:
            run("mkfs.xfs", "-q", image(request))
        agent.on_client("mount", "--mkdir", "-o", "loop", image(request), request.target_path)
        agent.on_client("chmod", "777", request.target_path)

    def unpublish(request):
        agent.on_client("sh", "-c", '! mountpoint -q "$0" || umount "$0"', request.target_path)

    def grow(request):
        os.truncate(image(request), driver.sizes[request.volume_id])
        agent.on_client("sh", "-c", 'losetup -c "$(findmnt -no SOURCE "$0")" && xfs_growfs "$0"', request.volume_path)

    driver.scripts |= {"NodePublishVolume": publish, "NodeUnpublishVolume": unpublish, NODE_EXPAND: grow}
    return driver


def commands_in(text):
    """The commands that a remedy or a refusal prints, as a shell would split them."""
    lines = (line.strip() for line in text.splitlines() if line.startswith("  "))
    return [shlex.split(line) for line in lines if line.startswith(("volgrow ", "nomad "))]


def paste(text, **options):
    """Run the one command in a text, as it is printed."""
    [command] = commands_in(text)
    return run(*command, **options)


class Volume:
    """A volume file with an id of its own, and the commands on it. Each command's result gains `report`."""

    def __init__(self, folder):
        self.id = f"volume-{next(_numbers)}"
        self.target = f"nomad/{self.id}"
        self.path = folder / f"{self.id}.json"
        self.fields = {
            "type": "csi",
            "id": self.id,
            "name": self.id,
            "plugin_id": "scripted",
            "capacity_min": "1GiB",
            "capability": {"access_mode": "single-node-writer", "attachment_mode": "file-system"},
        }

    def edit(self, **changes):
        """None removes a key."""
        self.fields = {key: value for key, value in (self.fields | changes).items() if value is not None}
        self.path.write_text(json.dumps(self.fields))
        return self

    def run(self, *arguments, **options):
        result = run_volgrow(*arguments, "-o", "json", **options)
        result.report = json.loads(result.stdout)[0] if result.stdout else None
        return result

    def apply(self, *flags, **options):
        return self.run("apply", "--nomad", self.path, *flags, **options)

    def resize(self, size, *flags, **options):
        return self.run("resize", self.target, size, *flags, **options)

    def status(self, **options):
        return self.run("status", self.target, **options).report

    def explain(self, *flags, **options):
        return self.run("explain", self.target, *flags, **{"expect": None} | options).report


@pytest.fixture
def new_volume(agent, driver, tmp_path):
    """A file that Nomad has not seen yet."""
    return lambda **fields: Volume(tmp_path).edit(**fields)


@pytest.fixture
def existing(agent, new_volume):
    """A volume that Nomad's own command made."""

    def create(**fields):
        volume = new_volume(**fields)
        agent.nomad("volume", "register" if "external_id" in fields else "create", volume.path)
        return volume

    return create
