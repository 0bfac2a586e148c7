"""The systemd unit that claims new space at boot. No systemd runs here: it checks the file."""

import pytest

from tests.support.isolation import CHECKOUT
from tests.support.programs import VOLGROW, require_tool, run

UNIT = CHECKOUT / "deploy/systemd/volgrow-resize@.service"


@pytest.mark.slow
@pytest.mark.parametrize(("instance", "path"), [("srv-data", "/srv/data"), ("-", "/")])
def test_systemd_finds_no_fault_and_reads_the_instance_as_a_path(tmp_path, instance, path):
    unit = tmp_path / UNIT.name.replace("@", f"@{instance}")
    unit.write_text(UNIT.read_text().replace("/usr/local/bin/volgrow", VOLGROW))
    verify = (require_tool("systemd-analyze"), "verify", unit)
    result = run(*verify)
    assert "volgrow" not in result.stdout + result.stderr  # A misspelt setting is only a warning.
    assert f"volgrow resize {path} max --yes" in run(*verify, env={"SYSTEMD_LOG_LEVEL": "debug"}).stdout
