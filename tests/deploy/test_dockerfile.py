"""The Dockerfile's steps, followed in a folder that stands for the image's root. No container is built."""

import json
import os
import re
import shutil

import pytest

from tests.support.isolation import CHECKOUT
from tests.support.programs import run, unavailable
from volgrow import __version__

WHEELS = CHECKOUT / ".tools/wheels"

pytestmark = pytest.mark.slow


class Stage:
    def __init__(self, root):
        self.root = self.workdir = root
        self.env = {"PATH": os.environ["PATH"], "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": WHEELS}
        self.user, self.entry_point = "0", None

    def follow(self, instruction, text):
        text = re.sub(r"(?<![^\s=])/", f"{self.root}/", text)
        match instruction, text.split():
            case "WORKDIR", [folder]:
                self.workdir = self.root / folder
                self.workdir.mkdir()
            case "COPY", ["--from=build", source, destination]:
                assert source == destination  # The stages share one folder here.
            case "COPY", [*sources, destination]:
                for source in sources:
                    assert f"!{source}" in (CHECKOUT / ".dockerignore").read_text().split()
                    copy = shutil.copytree if (CHECKOUT / source).is_dir() else shutil.copy
                    copy(CHECKOUT / source, self.workdir / destination)
            case "RUN", _:
                run("sh", "-c", text, cwd=self.workdir, env=self.env, timeout=280)
            case "ENV", [setting]:
                name, _, value = setting.partition("=")
                self.env[name] = value.replace("$PATH", self.env["PATH"])
            case "USER", [user]:
                self.user = user
            case "ENTRYPOINT", _:
                self.entry_point = json.loads(text)
            case _:
                pytest.fail(f"this test cannot follow {instruction} {text}")


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    if not WHEELS.is_dir():
        unavailable(f"{WHEELS} is missing: run scripts/test")
    root = tmp_path_factory.mktemp("image")
    text = (CHECKOUT / "Dockerfile").read_text().replace("\\\n", "")
    for instruction, arguments in re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE):
        if instruction == "FROM":
            stage = Stage(root)
            if "AS" not in arguments.split():  # The base image comes without bytecode.
                stage.env["PYTHONPYCACHEPREFIX"] = root / "bytecode"
        else:
            stage.follow(instruction, arguments)
    shutil.rmtree(root / "build")  # The last stage does not have the source.
    stage.env["PYTHONDONTWRITEBYTECODE"] = "1"  # Its user may not write there.
    return stage


def test_the_entry_point_takes_upstreams_arguments(image):
    arguments = ["-v=5", "--csi-address", "/csi/csi.sock", "--leader-election=true", "-version"]
    shown = run(*image.entry_point, *arguments, env=image.env).stdout
    assert shown == f"{image.root}/opt/volgrow/bin/csi-resizer {__version__}\n"
    assert __version__ in run(image.root / "csi-resizer", *arguments).stdout


def test_the_image_has_all_that_the_resizer_and_the_autoscaler_import(image):
    modules = "volgrow.resizer.sidecar, volgrow.resizer.metrics, volgrow.platforms.kubernetes.autoscaling.fleet, uvloop"
    shown = run("python", "-I", "-c", f"import {modules}; print(volgrow.__file__)", env=image.env).stdout
    assert shown.startswith(str(image.root))
    assert "--leader-election" in run(image.root / "opt/volgrow/bin/volgrow", "autoscale", "--help").stdout


def test_a_start_compiles_nothing_since_a_pod_could_not_keep_it(image):
    built = set((image.root / "bytecode").rglob("*.pyc"))
    may_write = image.env | {"PYTHONDONTWRITEBYTECODE": ""}
    assert "KUBERNETES_SERVICE_HOST" in run(*image.entry_point, env=may_write, expect=1).stderr
    assert built and set((image.root / "bytecode").rglob("*.pyc")) == built


def test_the_user_is_a_number_so_that_a_kubelet_can_tell_it_is_not_root(image):
    assert int(image.user.partition(":")[0]) > 0
