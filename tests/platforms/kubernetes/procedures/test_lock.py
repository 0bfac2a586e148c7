"""The record of a procedure as a lock, and as untrusted input, on a real API server."""

import asyncio
import json

import msgspec
import pytest

from volgrow.core.errors import Refused
from volgrow.kube.client import ApiClient
from volgrow.kube.kubeconfig import load_config
from volgrow.platforms.kubernetes.procedures import lock
from volgrow.platforms.kubernetes.procedures.lock import PvcRecord
from volgrow.platforms.kubernetes.pvc.records import DamagedRecord, RecordHeader, find_record
from volgrow.workflow.procedure import Overtaken

pytestmark = pytest.mark.root


class Size(msgspec.Struct):
    size: int


@pytest.fixture
def with_records(namespace, monkeypatch):
    """Runs a test that takes a function, which gives the record as a new run would find it."""
    monkeypatch.setattr(lock, "_RENEW_SECONDS", 0)

    async def run(test):
        async with ApiClient(load_config(str(namespace.kubeconfig), None)) as client:

            async def new_run(claim="data"):
                found = await find_record(client, namespace.name, claim)
                details = found.details("offline", Size) if found else Size(1)
                header = RecordHeader("offline", claim, ("resize", f"pvc/{claim}", "2GiB", "--offline"))
                return PvcRecord(client, namespace.name, header, details, found)

            await test(new_run)

    return lambda test: asyncio.run(run(test))


def test_of_two_runs_that_start_together_only_one_proceeds(with_records, namespace):
    async def test(new_run):
        first, second = await new_run("x" * 253), await new_run("x" * 253)
        await first.check_free(print)
        await first.take()
        with pytest.raises(Overtaken, match="another run is working on it"):
            await second.take()
        await second.leave()
        await first.remove()

    with_records(test)
    assert namespace.list("ConfigMap") == []


def test_a_run_that_renews_is_not_taken_over_and_a_silent_one_is(with_records, monkeypatch):
    async def test(new_run):
        first = await new_run()
        await first.take()
        second = await new_run()
        await first.save(Size(2))
        with pytest.raises(Overtaken):
            await second.check_free(print)
        monkeypatch.setattr(lock, "LEASE_SECONDS", 0.1)
        third = await new_run()
        await third.check_free(print)
        await third.take()
        assert third.details == Size(2)
        with pytest.raises(Overtaken):
            await first.renew()

    with_records(test)


def test_a_record_that_is_edited_or_deleted_during_a_run_is_written_again(with_records, namespace):
    async def test(new_run):
        run = await new_run()
        await run.take()
        for tamper in (lambda it: namespace.admin.patch(it, {"data": {"details.json": "{}"}}), namespace.admin.delete):
            tamper(*namespace.list("ConfigMap"))
            await run.renew()
            assert (await new_run()).details == Size(1)

    with_records(test)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"command": ["resize", "pvc/data", "500Ti", "--yes"]}, DamagedRecord),
        ({"command": ["resize", "pvc/data", "2Gi\n  kubectl delete pvc data"]}, DamagedRecord),
        ({"command": ["resize", "sts/other", "2Gi"]}, DamagedRecord),
        ({"command": ["delete", "pvc/data"]}, DamagedRecord),
        ({"claim": "other"}, DamagedRecord),
        ({"kind": "../cli"}, DamagedRecord),
        ({"kind": "rebind"}, Refused),
    ],
)
def test_a_record_that_volgrow_would_not_write_is_refused(with_records, namespace, change, error):
    async def test(new_run):
        await (await new_run()).take()
        (stored,) = namespace.list("ConfigMap")
        header = json.loads(stored["data"]["procedure.json"]) | change
        namespace.admin.patch(stored, {"data": {"procedure.json": json.dumps(header)}})
        with pytest.raises(error):
            await new_run()
        namespace.admin.delete(stored)

    with_records(test)
