"""Our driver passes every check, and for each check there is a broken driver that fails it."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.driver.harness import mounts_under
from tests.support.programs import VOLGROW, peer
from tests.support.scripted_driver import EXPAND, NODE_EXPAND, Abort, ScriptedDriver, answering, failing
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, MIB
from volgrow.csi import csi_pb2 as pb
from volgrow.csi.client import CsiClient
from volgrow.csi.terms import Access, AccessMode, NewVolume
from volgrow.driver_check.run import CHECKS, run_checks

VOLUME = NewVolume(name="", accesses=(Access(AccessMode.SINGLE_NODE_WRITER),), required_bytes=GIB)


class SoundDriver(ScriptedDriver):
    """The scripted driver, with the checks of a request that it leaves out."""

    def __init__(self):
        super().__init__()
        self.controller |= {"GET_VOLUME", "PUBLISH_UNPUBLISH_VOLUME"}
        self.node_step = True

    def handle(self, request):
        if request.DESCRIPTOR.name.endswith("ExpandVolumeRequest"):
            self._volume(request.volume_id)
            if 0 < request.capacity_range.limit_bytes < request.capacity_range.required_bytes:
                raise Abort(Code.OUT_OF_RANGE)
        return super().handle(request)


@pytest.fixture
def scripted():
    with SoundDriver() as driver:
        yield driver


async def outcomes(driver, folder, outcome):
    async with CsiClient(driver.endpoint, 30) as client:
        verdict = await run_checks(client, VOLUME, str(folder), print)
    return {result.check.id: result.detail for result in verdict.results if result.outcome == outcome}


def on_expand(script):
    return lambda driver: driver.scripts.update({EXPAND: lambda request: script(driver, request)})


def with_traits(**traits):
    return lambda driver: vars(driver).update(traits)


def wanted(request):
    return request.capacity_range.required_bytes


def refuses_when(code, condition):
    return on_expand(lambda driver, request: failing(code, when=lambda _: condition(driver, request))(request))


def drops_node_step_on_repeat(driver, request):
    driver.node_step = wanted(request) > driver.sizes.get(request.volume_id, 0)


def shrinks(driver, request):
    if wanted(request) < driver.sizes.get(request.volume_id, 0):
        driver.sizes[request.volume_id] = wanted(request)


def echoes_a_rounded_request(driver, request):
    driver.unit_bytes = MIB
    driver.handle(request)
    return answering(wanted(request), node_step=True)(request)


def offline_but_willing(driver):
    driver.plugin = {"CONTROLLER_SERVICE", "OFFLINE"}
    driver.scripts[EXPAND] = lambda request: answering(wanted(request))(request)


BROKEN = [
    ("capabilities", "neither ONLINE nor OFFLINE", with_traits(plugin={"CONTROLLER_SERVICE"})),
    ("capabilities", "neither the controller", with_traits(controller={"CREATE_DELETE_VOLUME"}, node=set())),
    ("reply-size", "answered 0", on_expand(lambda _, request: answering(0)(request))),
    ("reply-size", "answered 2B", on_expand(lambda _, request: answering(wanted(request) // GIB)(request))),
    ("reply-size", "lists the volume with 1GiB", on_expand(lambda _, request: answering(wanted(request))(request))),
    ("repeated-request", "Internal", refuses_when(Code.INTERNAL, lambda d, r: wanted(r) == d.sizes.get(r.volume_id))),
    ("repeated-request", "dropped node_expansion_required", on_expand(drops_node_step_on_repeat)),
    ("smaller-request", "on a volume of 2GiB", on_expand(shrinks)),
    ("smaller-request", "OutOfRange", refuses_when(Code.OUT_OF_RANGE, lambda _, r: wanted(r) == GIB)),
    ("limit-bytes", "answered 2049MiB", with_traits(unit_bytes=MIB)),
    ("limit-bytes", "answered 3GiB", on_expand(ScriptedDriver.handle)),
    ("rounding", "lists the volume with 2049MiB", on_expand(echoes_a_rounded_request)),
    ("rounding", "InvalidArgument", refuses_when(Code.INVALID_ARGUMENT, lambda _, r: wanted(r) % 512)),
    ("unknown-volume", "succeeded", on_expand(ScriptedDriver.handle)),
    ("unknown-volume", "Internal", refuses_when(Code.INTERNAL, lambda d, r: r.volume_id not in d.sizes)),
    ("in-use", "ONLINE calls for success", refuses_when(Code.FAILED_PRECONDITION, lambda d, _: d.published)),
    ("in-use", "declares OFFLINE, but grew", offline_but_willing),
    ("node-step-declared", "lacks EXPAND_VOLUME", with_traits(node={"STAGE_UNSTAGE_VOLUME"})),
    ("node-expansion", "Internal", lambda driver: driver.scripts.update({NODE_EXPAND: failing(Code.INTERNAL)})),
]


async def test_a_sound_driver_fails_nothing_and_unseen_mounts_are_skipped(scripted, tmp_path):
    assert await outcomes(scripted, tmp_path, "failed") == {}
    assert set(await outcomes(scripted, tmp_path, "skipped")) == {"filesystem-grew", "data-kept"}
    assert len(scripted.requests("ControllerPublishVolume")) == len(scripted.requests("ControllerUnpublishVolume")) > 0


@pytest.mark.parametrize(("check", "detail", "break_it"), BROKEN, ids=[f"{case[0]}: {case[1]}" for case in BROKEN])
async def test_a_broken_driver_fails_its_check(scripted, tmp_path, check, detail, break_it):
    break_it(scripted)
    assert detail in (await outcomes(scripted, tmp_path, "failed"))[check]
    assert (scripted.staged, scripted.published, list(tmp_path.iterdir())) == ({}, {}, [])


def test_every_check_has_a_broken_driver():
    assert {case[0] for case in BROKEN} | {"filesystem-grew", "data-kept"} == {check.id for check in CHECKS}


def failures(volgrow, endpoint, *flags):
    report = json.loads(volgrow("check-driver", endpoint, "-o", "json", *flags, expect=1).stdout)
    return {check["check"]: check for check in report["checks"] if check["result"] == "failed"}


@pytest.mark.root
def test_a_node_step_that_grows_nothing_and_damages_data_fails_both_checks(volgrow, driver):
    def harmful(request):
        for file in Path(request.volume_path).glob("volgrow*"):
            os.truncate(file, 1000)
        return pb.NodeExpandVolumeResponse()

    with ScriptedDriver() as proxy:
        proxy.handle, proxy.scripts[NODE_EXPAND] = driver.send, harmful
        failed = failures(volgrow, proxy.endpoint, "--size", "64MiB")
    assert set(failed) == {"filesystem-grew", "data-kept"}
    assert "no more room" in failed["filesystem-grew"]["consequence"]


@pytest.mark.root
@pytest.mark.parametrize(
    ("mode", "kind"),
    [("online", "--fs-type=xfs"), ("offline", "--fs-type=xfs"), ("node", "--fs-type=xfs"), ("online", "--block")],
)
def test_the_built_in_driver_passes_every_check(volgrow, start_driver, short_tmp, mode, kind):
    driver = start_driver("--expansion", mode)
    result = volgrow("check-driver", driver.endpoint, kind, "--size", "300MiB", "--work-dir", short_tmp)
    assert f"{len(CHECKS)} passed, 0 failed, 0 skipped" in result.stdout
    assert (driver.files(), driver.loop_devices(), mounts_under(short_tmp)) == ([], [], [])


@pytest.mark.root
def test_the_hostpath_driver_is_found_to_record_sizes_without_growing_anything(volgrow, start, short_tmp):
    socket = short_tmp / "csi.sock"
    hostpath = start(peer("hostpathplugin"), f"--endpoint=unix://{socket}", "--nodeid=n", f"--statedir={short_tmp}/h")
    hostpath.wait_for(socket.exists)
    assert "not enforced" in failures(volgrow, socket, "--size", "16MiB")["filesystem-grew"]["detail"]


@pytest.mark.slow
def test_parameters_and_secrets_reach_the_driver_and_no_secret_is_shown(volgrow, scripted, tmp_path):
    (tmp_path / "key").write_bytes("correct horse \r\n\r\n".encode("utf-16"))
    scripted.scripts[EXPAND] = failing(Code.INTERNAL, "bad key: correct horse \x1b[2J")
    flags = ["--parameter", "tier=a=b", "--secret", f"key=@{tmp_path}/key"]
    result = volgrow("check-driver", scripted.endpoint, *flags, expect=1)
    assert scripted.requests("CreateVolume")[0].parameters == {"tier": "a=b"}
    for method in ("CreateVolume", EXPAND, "NodeStageVolume", "DeleteVolume"):
        assert scripted.requests(method)[0].secrets == {"key": "correct horse"}
    assert "bad key: [REDACTED]" in result.stdout and "\x1b" not in result.stdout
    assert "reply-size: Callers record the size" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "launcher"),
    [(signal.SIGINT, ()), (signal.SIGTERM, ()), (signal.SIGTERM, ("env", "--ignore-signal=INT"))],
    ids=["ctrl-c", "kill", "kill-a-background-job"],
)
def test_an_interrupted_run_removes_a_volume_whose_id_it_never_learnt(start, scripted, state_dir, ending, launcher):
    def create_then_interrupt(request):
        reply = scripted.handle(request)
        scripted.scripts.clear()
        program.process.send_signal(ending)
        program.process.wait(60)
        return reply

    scripted.scripts["CreateVolume"] = create_then_interrupt
    program = start(*launcher, VOLGROW, "check-driver", scripted.endpoint)
    assert program.process.wait(60) != 0
    assert len(scripted.requests("DeleteVolume")) == 1 and scripted.sizes == {}
    assert "Traceback" not in program.log()


@pytest.mark.slow
def test_what_stops_or_outlasts_a_run_is_reported(volgrow, scripted, short_tmp):
    assert "does not answer" in volgrow("check-driver", short_tmp / "absent.sock", expect=4).stderr
    scripted.scripts["CreateVolume"] = failing(Code.INVALID_ARGUMENT, "no such tier", times=1)
    assert "cannot create a scratch volume" in volgrow("check-driver", scripted.endpoint, expect=1).stderr
    scripted.scripts["DeleteVolume"] = failing(Code.INTERNAL, times=1)
    result = volgrow("check-driver", scripted.endpoint, expect=1)
    assert f"could not remove the scratch volume {next(iter(scripted.sizes))}" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("seen_by", ["its files", "the list"])
def test_storage_that_the_driver_already_had_is_neither_grown_nor_deleted(volgrow, scripted, seen_by):
    def publish_a_share(request):
        Path(request.target_path).symlink_to(Path(__file__).parent)

    scripted.sizes["shared"] = GIB
    scripted.scripts["CreateVolume"] = lambda _: pb.CreateVolumeResponse(volume={"volume_id": "shared"})
    if seen_by == "the list":
        scripted.controller.add("LIST_VOLUMES")
    else:
        scripted.scripts["NodePublishVolume"] = publish_a_share
        scripted.scripts["NodeUnpublishVolume"] = lambda request: Path(request.target_path).unlink()
    result = volgrow("check-driver", scripted.endpoint, expect=None)
    assert (scripted.sizes, scripted.published) == ({"shared": GIB}, {})
    assert result.returncode == 1 and "neither grown nor deleted" in result.stderr
