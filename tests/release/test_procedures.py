"""What a release left unfinished is finished or undone by today's code.

The release itself is run and killed, since no recording could hold a cluster. EVERY_KILL=1 kills it after every write.
"""

from functools import partial

import pytest

from tests.platforms.kubernetes.procedures.kills import EVERY_KILL, kills
from tests.platforms.kubernetes.procedures.moving import COPYING, Database
from tests.platforms.kubernetes.statefulset.sets import MIB, size_of
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.root, pytest.mark.timeout(14400 if EVERY_KILL else 600)]

CLAIM = "pvc/data-db-0"


@pytest.fixture
def recoveries(workload, start, format_2):
    """Yields each kill of the release once today's code has recovered from it, and no written line is missing."""

    def recover(db, arguments, **options):
        for kill in kills(workload, partial(start, env=format_2.env), arguments, moments=("after",), **options):
            said = db.run(*(kill.arguments if kill.recovery == "rerun" else ["abort", CLAIM, "--yes"])).stderr
            if "never proved empty, so it keeps the policy Retain" in said:  # the claim is on the release's copy
                assert db.volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
                workload.admin.patch(db.volume, {"spec": {"persistentVolumeReclaimPolicy": "Delete"}})
            db.assert_tidy()
            written = db.sh("cat /witness/log").split()
            assert written and set(written) <= set(db.sh("cat /data/log").split()), kill
            print("recovered:", kill.write, kill.recovery)
            yield kill

    return recover


def writing_database(workload, **driver_options):
    return Database(workload, witness=str(workload.start_driver(**driver_options).folder / "witness"))


def test_an_offline_resize(workload, recoveries):
    db = writing_database(workload, offline=True)
    workload.start_resizer()

    def to_a_larger_size():
        return ["resize", CLAIM, f"{size_of(db.claim) // MIB + 16}Mi", "--offline", "--yes"]

    for kill in recoveries(db, to_a_larger_size, only=(4,)):
        assert kill.recovery == "abort" or db.claim["status"]["capacity"]["storage"] == kill.arguments[2], kill


def test_a_rebind(workload, recoveries):
    db = writing_database(workload)
    classes, volume = {workload.default_class, workload.storage_class()}, db.claim["spec"]["volumeName"]

    def to_the_other_class():
        return ["rebind", CLAIM, "--class", min(classes - {db.claim["spec"]["storageClassName"]}), "--yes"]

    for kill in recoveries(db, to_the_other_class, recoveries=("abort", "rerun"), only=(7,)):
        assert db.claim["spec"]["volumeName"] == volume, kill
        assert kill.recovery == "abort" or db.claim["spec"]["storageClassName"] == kill.arguments[3], kill


def test_a_migration(workload, recoveries):
    db = writing_database(workload)

    def to_another_size():
        return ["migrate", CLAIM, "--size", "340Mi" if size_of(db.claim) == 320 * MIB else "320Mi", *COPYING, "--yes"]

    for kill in recoveries(db, to_another_size, only=(13,)):
        assert kill.recovery == "abort" or db.claim["spec"]["resources"]["requests"]["storage"] == kill.arguments[3]
        for volume in workload.csi.volumes():  # a long run would fill the disk
            workload.admin.patch(volume, {"spec": {"persistentVolumeReclaimPolicy": "Delete"}})
        wait_for(lambda: len(workload.csi.volumes()) == 1)
