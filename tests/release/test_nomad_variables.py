"""What a release kept in Nomad's variables is read, and its work is carried on."""

import pytest

from tests.platforms.nomad.conftest import agent, cluster, driver, existing, new_volume, paste, xfs_driver  # noqa: F401
from tests.support.scripted_driver import NODE_EXPAND, Code, failing
from tests.support.waiting import wait_for

pytestmark = pytest.mark.root

MIB = 2**20


def test_a_spent_budget_and_a_failed_node_step_are_remembered(format_2, agent, xfs_driver, existing):  # noqa: F811
    volume = existing(capacity_min="320MiB", capacity_max="1GiB")
    agent.start_user(volume.id)
    wait_for(lambda: volume.status()["filesystem_bytes"])
    once = (
        "autoscale",
        volume.target,
        "--once",
        "--no-secrets",
        "--threshold=99%",
        "--max-step=64MiB",
        "--budget=1/6h",
    )
    assert format_2.reports(*once)[volume.target]["action"] == "grown"
    assert volume.run(*once).report["cause"] == "budget-spent"

    grow = xfs_driver.scripts[NODE_EXPAND]
    xfs_driver.scripts |= {NODE_EXPAND: failing(Code.INTERNAL), "ListVolumes": failing(Code.UNIMPLEMENTED)}
    format_2("resize", volume.target, "512MiB", "--no-secrets", expect=1)
    xfs_driver.scripts[NODE_EXPAND] = grow
    [finding] = volume.explain("--no-secrets")["findings"]
    assert finding["cause"] == "record-behind"
    paste(finding["remedy"])
    assert volume.status()["capacity_bytes"] == 512 * MIB
