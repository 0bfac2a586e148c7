import pytest

from tests.support.scripted_driver import EXPAND, ScriptedDriver, failing
from volgrow.core.failures import Code, FailureClass
from volgrow.csi import csi_pb2 as pb
from volgrow.csi.client import CsiClient
from volgrow.csi.terms import Access, AccessMode, DriverError, Placement, VolumeRef

VOLUME = VolumeRef("data", Access(AccessMode.SINGLE_NODE_WRITER, mount_flags=("key=hunter22",)), {"token": "s3cr3t!"})


@pytest.fixture
def driver(short_tmp):
    with ScriptedDriver(socket=short_tmp / "csi.sock") as scripted:
        yield scripted


@pytest.fixture
async def client(driver):
    async with CsiClient(driver.endpoint, 60) as connected:
        yield connected


async def test_every_call_has_a_deadline(driver):
    driver.hold(EXPAND)
    async with CsiClient(driver.endpoint, 0.1) as client:
        answer = await client.expand(VOLUME, 1)
    assert answer.kind is FailureClass.UNCERTAIN and "DeadlineExceeded" in answer.message


async def test_secrets_are_masked_even_in_a_call_that_did_not_carry_them(driver, client):
    driver.scripts["NodeUnpublishVolume"] = failing(Code.INTERNAL, "umount -o key=hunter22 as s3cr3t! failed")
    with pytest.raises(DriverError) as raised:
        await client.unpublish(VOLUME, Placement("/mnt"))
    assert raised.value.details == "umount -o [REDACTED] as [REDACTED] failed"
    assert raised.value.__context__ is None and "s3cr3t" not in repr(VOLUME)


async def test_a_huge_error_keeps_its_code_and_both_ends(driver, client):
    driver.scripts[EXPAND] = failing(Code.OUT_OF_RANGE, f"first {'x' * 50_000} last")
    answer = await client.expand(VOLUME, 1)
    assert answer.kind is FailureClass.INFEASIBLE and len(answer.message) < 2100
    assert "first" in answer.message and answer.message.endswith("last")


async def test_a_socket_that_serves_half_a_driver_is_described(driver, client):
    driver.scripts["NodeGetCapabilities"] = failing(Code.UNIMPLEMENTED)
    driver.controller.add(999)  # from a later specification
    info = await client.describe()
    assert (info.controller, info.node) == ({"CREATE_DELETE_VOLUME", "EXPAND_VOLUME"}, frozenset())


async def test_a_list_is_read_to_its_end_even_if_its_tokens_go_round(driver, client):
    def page(request):
        name, following = {"": ("a", "1"), "1": ("b", "2"), "2": ("c", "1")}[request.starting_token]
        return pb.ListVolumesResponse(entries=[{"volume": {"volume_id": name}}], next_token=following)

    driver.scripts["ListVolumes"] = page
    listed = await client.list_volumes()
    assert {name: volume.size_bytes for name, volume in listed.items()} == {"a": None, "b": None, "c": None}


async def test_statistics_with_only_a_total_do_not_read_as_a_full_disk(driver, client):
    driver.scripts["NodeGetVolumeStats"] = lambda _: pb.NodeGetVolumeStatsResponse(
        usage=[{"unit": "BYTES", "total": 9}]
    )
    assert await client.usage(VOLUME, Placement("/mnt")) is None
