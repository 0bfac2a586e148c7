"""The image, built from the Dockerfile. No registry is in reach, so its base is made from the Python that runs this."""

import os
import re
import sys
import sysconfig
from pathlib import Path

import grpc
import pip
import pytest

from tests.deploy.pods import IMAGE
from tests.support import images
from tests.support.isolation import CHECKOUT
from tests.support.programs import require_tool, run, unavailable

WHEELS = CHECKOUT / ".tools/wheels"
_LEFT_OUT = re.compile(r"/(__pycache__|site-packages|test|idlelib|config-[^/]*)$")  # The real base has no bytecode.


def _add_python(layer):
    def wanted(member):
        return None if _LEFT_OUT.search(member.name) else member

    library, program = Path(sysconfig.get_path("stdlib")), Path(sys.executable).resolve()
    layer.add(program, "usr/local/bin/python")
    layer.add(library, f"usr/local/lib/{library.name}", filter=wanted)
    layer.add(Path(pip.__file__).parent, f"usr/local/lib/{library.name}/pip", filter=wanted)
    layer.add(WHEELS, "wheels")
    extensions = [*library.glob("lib-dynload/*.so"), *Path(grpc.__file__).parent.rglob("*.so")]
    images.add_libraries(layer, [program, *extensions])


def _build(node, folder, archive):
    if not WHEELS.is_dir():
        unavailable(f"{WHEELS} is missing: run scripts/test")
    environment = ["PATH=/usr/local/bin:/bin", "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels"]
    base = images.write_image(
        folder / "base.tar", "localhost/python:1", [images.add_busybox, images.add_rsync, _add_python], Env=environment
    )
    (folder / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    build = [
        require_tool("buildah"),
        *(
            f"--root={folder}/storage",
            f"--runroot={folder}/run",
            "--storage-driver=overlay",
            "--cgroup-manager=cgroupfs",
        ),
        "build",
        "--disable-compression",
        *(
            f"--runtime={node.folder}/runc-without-cgroups",
            "--network=host",
            "--ulimit=nofile=1024",
            "--ulimit=nproc=1024",
        ),
        f"--signature-policy={folder}/policy.json",
        f"--build-arg=BASE=docker-archive:{base}",
        f"--tag=docker-archive:{archive}:{IMAGE}",
    ]
    # Inside the node, buildah's mounts and its cache in /var/lib stay off the machine.
    run(*node.inside(*build, CHECKOUT), env={"CONTAINERS_REGISTRIES_CONF": os.devnull}, timeout=600)


@pytest.fixture(scope="session")
def image(cluster, tmp_path_factory):
    """IMAGE, imported into the first node. Runs that name one file in VOLGROW_TEST_IMAGE share one build."""
    (node,) = cluster.nodes(1)
    folder = tmp_path_factory.mktemp("image")
    archive = Path(os.environ.get("VOLGROW_TEST_IMAGE") or folder / "image.tar").absolute()
    if not archive.exists():
        _build(node, folder, archive)
    node.import_image(archive)
    return IMAGE
