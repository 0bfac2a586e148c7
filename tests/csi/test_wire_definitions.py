import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from google.protobuf import descriptor_pool

from volgrow.csi import csi_pb2

ROOT = Path(__file__).parents[2]


def test_generated_code_is_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/generate-csi", tmp_path], check=True)
    for name in ("csi_pb2.py", "csi_pb2.pyi"):
        assert (tmp_path / name).read_text() == (ROOT / "src/volgrow/csi" / name).read_text(), "run generate-csi"


def test_required_protobuf_is_the_one_that_the_generated_code_needs():
    needed = re.search(r"Protobuf Python Version: (\S+)", Path(csi_pb2.__file__).read_text())[1]
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"protobuf>={needed}" in [each.partition(";")[0] for each in required]


def test_other_packages_can_still_define_csi_messages():
    with pytest.raises(KeyError):
        descriptor_pool.Default().FindMessageTypeByName(csi_pb2.Volume.DESCRIPTOR.full_name)
