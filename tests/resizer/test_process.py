"""The sidecar as a process: its exits, its Lease and its HTTP routes."""

import asyncio
import json
import signal
import socket
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.resizer.bed import NO_RETRY, about, fetch
from tests.support.isolation import VENV_BIN
from tests.support.programs import free_port, peer, run
from tests.support.scripted_driver import EXPAND, failing
from tests.support.waiting import wait_for
from volgrow import __version__
from volgrow.core.errors import CannotLook
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB
from volgrow.csi import csi_pb2
from volgrow.csi.client import CsiClient
from volgrow.resizer.driver import first_contact, regain_contact


def samples(port):
    families = text_string_to_metric_families(fetch(port, "/metrics")[1])
    return [sample for family in families for sample in family.samples]


def value(port, name, **labels):
    [found] = [each for each in samples(port) if each.name == name and labels.items() <= each.labels.items()]
    return found.value


@pytest.mark.slow
def test_both_commands_start_without_the_command_line_libraries():
    assert run(VENV_BIN / "csi-resizer", "-version").stdout.endswith(f"csi-resizer {__version__}\n")
    imports = run(sys.executable, "-X", "importtime", "-m", "volgrow", "resizer", expect=1).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "grpc" in modules and not modules & {"typer", "rich", "prometheus_client"}
    assert "KUBERNETES_SERVICE_HOST is not set" in imports


@pytest.mark.root
@pytest.mark.parametrize(
    ("trouble", "status", "said"),
    [
        ("no-capability", 255, "can neither expand nor modify"),
        ("no-name", 1, "has no name"),
        ("failing-probe", 1, "Probe: rpc error: code = Internal"),
        ("port-taken", 1, "Address already in use"),
    ],
)
def test_a_deployment_that_cannot_work_ends_with_the_reason(bed, trouble, status, said):
    if trouble == "no-capability":
        bed.driver.controller, bed.driver.node = set(), set()
    elif trouble == "no-name":
        bed.driver.name = ""
    elif trouble == "failing-probe":
        bed.driver.scripts["Probe"] = failing(Code.INTERNAL)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        resizer = bed.run(f"--http-endpoint=127.0.0.1:{taken.getsockname()[1]}", "--logging-format=json")
        assert resizer.process.wait(60) == status
    assert said in json.loads(resizer.log().splitlines()[-1])["err"]


@pytest.mark.root
def test_it_waits_for_a_driver_that_is_late_and_then_not_ready(bed):
    bed.driver.stop()
    answers = [csi_pb2.ProbeResponse(ready={"value": False})]
    bed.driver.scripts["Probe"] = lambda _: answers.pop() if answers else None
    bed.run().wait_for_log("Connecting to the driver")
    bed.driver.start()
    bed.finished(bed.claim("2Gi"), 2 * GIB)
    assert len(bed.driver.requests("Probe")) == 2


@pytest.mark.root
@pytest.mark.parametrize("releases", [True, False])
def test_sigterm_finishes_the_call_under_way_and_then_releases_the_lease(bed, releases):
    claim = bed.claim("2Gi")
    release = bed.driver.hold(EXPAND)
    gates = () if releases else ("--feature-gates=ReleaseLeaderElectionOnExit=false",)
    resizer = bed.run(*bed.election("1m", "30s"), "--leader-election-labels=role:resizer", *gates)
    wait_for(lambda: bed.driver.asked, "the call")
    resizer.process.send_signal(signal.SIGTERM)
    resizer.wait_for_log("Finishing the work under way")
    assert bed.lease()["spec"]["holderIdentity"]
    release.set()
    assert resizer.process.wait(60) == 0
    assert bed.admin.get(claim)["status"]["capacity"] == {"storage": "2Gi"}
    assert "VolumeResizeSuccessful" in bed.reasons(claim)
    lease = bed.lease()
    assert lease["metadata"]["name"] == f"external-resizer-{bed.namespace.name}-csi-example-com"
    assert lease["metadata"]["labels"] == {"role": "resizer"}
    assert bool(lease["spec"].get("holderIdentity")) != releases


@pytest.mark.root
def test_a_restarted_container_resumes_the_lease_that_bears_its_host_name(bed):
    bed.run_until_working(*bed.election("1h", "30s")).kill()
    bed.run_until_working(*bed.election("1h", "30s"))
    assert bed.lease()["spec"]["holderIdentity"] == socket.gethostname().replace(".", "-")


@pytest.mark.root
def test_a_standby_is_healthy_watches_nothing_and_stops_cleanly(bed, proxy):
    bed.run_until_working(*bed.election("1m", "30s"))
    port = free_port()
    standby = bed.run(*bed.election("1m", "30s"), f"--http-endpoint=:{port}", proxy=proxy)
    wait_for(lambda: len(proxy.seen) >= 2, "two looks at the Lease")
    assert fetch(port, "/healthz/leader-election") == (200, "ok") and fetch(port, "/other")[0] == 404
    assert value(port, "leader_election_master_status") == 0
    assert standby.stop() == 0 and {seen.resource for seen in proxy.seen} == {"leases"}


@pytest.mark.root
def test_metrics_count_claims_by_state_and_date_the_oldest_from_its_record(bed):
    bed.driver.node_step = True
    failed, waiting = bed.claim("2Gi", "failed"), bed.claim("2Gi", "waiting")
    bed.claim(name="ready")
    bed.claim("2Gi", "foreign", driver="other.example.com")
    begun = {"type": "Resizing", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    bed.admin.patch_status(failed, {"conditions": [begun]})
    bed.driver.scripts[EXPAND] = failing(Code.OUT_OF_RANGE, when=about(failed))
    port = free_port()
    bed.run(f"--metrics-address=127.0.0.1:{port}", *NO_RETRY)
    bed.event(failed, "VolumeResizeFailed")
    bed.event(waiting, "FileSystemResizeRequired")
    by_state = {each.labels["state"]: each.value for each in samples(port) if each.name == "volgrow_resizer_claims"}
    assert by_state == {"ready": 1, "growing": 0, "waiting": 1, "failed": 1}
    assert value(port, "volgrow_resizer_oldest_unfinished_seconds") > 365 * 86400
    assert value(port, "csi_sidecar_operations_seconds_count", grpc_status_code="OutOfRange") == 1
    assert fetch(port, "/healthz")[0] == 404
    bed.admin.delete(failed)
    bed.finish_on_node(waiting)
    wait_for(lambda: value(port, "volgrow_resizer_oldest_unfinished_seconds") == 0, "nothing to be unfinished")


@pytest.mark.root
def test_every_series_that_external_resizer_has_for_its_work_is_there(bed):
    def series(size, **options):
        port = free_port()
        resizer = bed.run(f"--http-endpoint=127.0.0.1:{port}", *bed.election("2s", "1900ms"), **options)
        bed.finished(bed.claim(f"{size}Gi", f"data-{size}"), size * GIB)
        found = samples(port)
        resizer.stop()
        kept = ("csi_sidecar_", "workqueue_", "leader_election_", "process_start_time")
        return {(each.name, *sorted(each.labels.items())) for each in found if each.name.startswith(kept)}

    upstream = peer("csi-resizer")
    ours, theirs = series(2), series(3, command=[upstream])
    at_start_up = {each for each in theirs if any("Capabilities" in label[1] for label in each[1:])}
    assert len(theirs) > 50 and not theirs - at_start_up - ours


@pytest.mark.looptime
@pytest.mark.parametrize(("left_behind", "said"), [(False, "there is no socket at"), (True, "nothing answers on")])
async def test_it_gives_up_after_30_s_without_a_driver_and_says_why_meanwhile(short_tmp, caplog, left_behind, said):
    address, loop = str(short_tmp / "csi.sock"), asyncio.get_running_loop()
    if left_behind:
        with socket.socket(socket.AF_UNIX) as abandoned:
            abandoned.bind(address)
    started = loop.time()
    async with CsiClient(address, 1) as client:
        with pytest.raises(CannotLook, match=f"gave up on the driver after 30 s: {said} {address}"):
            await first_contact(client, address)
        assert loop.time() - started == pytest.approx(30)
    assert [said in record.err for record in caplog.records if record.levelname == "WARNING"] == [True, True]


@pytest.mark.looptime
async def test_a_driver_that_was_there_once_is_waited_for_without_end(short_tmp):
    address = str(short_tmp / "csi.sock")
    async with CsiClient(address, 1) as client:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(regain_contact(client, address, "example.com"), 120)


@pytest.mark.root
def test_a_kubeconfig_without_an_authority_trusts_the_systems(bed, start, tmp_path):
    config, kubeconfig = json.loads(bed.account.kubeconfig.read_text()), tmp_path / "kubeconfig"
    authority = config["clusters"][0]["cluster"].pop("certificate-authority")
    kubeconfig.write_text(json.dumps(config))
    command = ("csi-resizer", f"--csi-address={bed.driver.socket}", f"--kubeconfig={kubeconfig}")
    start(*command).wait_for_log("its certificate is not trusted")
    start(*command, env={"SSL_CERT_FILE": authority}).wait_for_log("Started work")
