import asyncio
import contextlib
import re
import socket
import time

import pytest

from tests.support import api_proxy as faults
from tests.support.manifests import manifest, rule
from tests.support.waiting import async_wait_for
from volgrow.core.errors import BadInput
from volgrow.kube import lease as lease_module
from volgrow.kube.events import EventRecorder
from volgrow.kube.lease import Election, LeadershipLost, LeaseSettings
from volgrow.kube.name_lock import NameLock
from volgrow.kube.resources import CONFIG_MAPS, sanitize

QUICK = {"duration_seconds": 3, "renew_deadline_seconds": 2, "retry_period_seconds": 0.1}
PATIENT = {"duration_seconds": 60, "renew_deadline_seconds": 40, "retry_period_seconds": 0.1}


@pytest.fixture
async def candidate(connect, namespace):
    """Makes an Election, with a client of its own."""
    async with contextlib.AsyncExitStack() as recorders:

        async def made(timing=PATIENT, kubeconfig=None, **more):
            client = await connect(kubeconfig=kubeconfig)
            events = await recorders.enter_async_context(EventRecorder(client, "test"))
            election = Election(client, LeaseSettings(name="lock", namespace=namespace.name, **timing, **more), events)
            election.client = client
            return election

        yield made


def lease_of(namespace):
    return namespace.list("Lease", "coordination.k8s.io/v1")[0]


def foreign_lease(namespace, renew_time, seconds, holder="other"):
    spec = {"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": renew_time, "leaseTransitions": 4}
    metadata = {"annotations": {"kept": "yes"}}
    return namespace.create(
        manifest("coordination.k8s.io/v1", "Lease", "lock", namespace.name, spec=spec, metadata=metadata)
    )


async def idle():
    await asyncio.Future()


async def lead(election, spawn):
    task = spawn(election.run(idle))
    await async_wait_for(lambda: election.is_leading)
    return task


def test_names_are_made_as_the_sidecars_make_them():
    assert sanitize("external-resizer-m.example.com") == "external-resizer-m-example-com"
    assert sanitize("odd.") == "odd-X"


def test_the_holder_is_the_bare_host_name():
    assert LeaseSettings(name="a", namespace="b").identity == sanitize(socket.gethostname())


@pytest.mark.parametrize("timing", [(10, 10, 5), (15, 6, 5), (15, 10, 0)])
def test_timings_without_a_margin_are_refused(timing):
    with pytest.raises(BadInput, match="renew deadline"):
        LeaseSettings(name="a", namespace="b", **dict(zip(QUICK, timing, strict=True)))


@pytest.mark.root
class TestElection:
    async def test_the_record_is_client_gos_and_needs_only_its_role(self, candidate, namespace):
        rules = [rule("leases", "get create update", "coordination.k8s.io"), rule("events", "create")]
        account = namespace.account(namespace_rules=rules)
        election = await candidate(kubeconfig=account.kubeconfig, identity="me", labels={"role": "resizer"})

        async def renewed():
            first = lease_of(namespace)["spec"]["renewTime"]
            await async_wait_for(lambda: lease_of(namespace)["spec"]["renewTime"] != first)
            return lease_of(namespace)

        held = await election.run(renewed)
        spec = held["spec"]
        assert (spec["holderIdentity"], spec["leaseDurationSeconds"], spec["leaseTransitions"]) == ("me", 60, 0)
        assert re.fullmatch(r".*\.\d{6}Z", spec["renewTime"]) and spec["acquireTime"] < spec["renewTime"]
        assert held["metadata"]["labels"] == {"role": "resizer"}
        assert lease_of(namespace)["spec"].items() >= {"holderIdentity": "", "leaseDurationSeconds": 1}.items()
        await async_wait_for(lambda: len(namespace.events()) == 2)
        assert {event["message"] for event in namespace.events()} == {"me became leader", "me stopped leading"}
        assert not account.refusals()

    async def test_of_racing_starts_one_leads_and_a_release_hands_over_at_once(
        self, candidate, namespace, proxy, spawn
    ):
        elections = [await candidate(identity=name) for name in "abc"]
        tasks = {election: spawn(election.run(idle)) for election in elections}
        await async_wait_for(lambda: len(proxy.requests(verb="update")) >= 3)
        (leader,) = [election for election in elections if election.is_leading]
        assert all(election.health_problem() is None for election in elections)

        tasks[leader].cancel()
        await async_wait_for(lambda: any(each.is_leading for each in elections if each is not leader), timeout=30)
        assert lease_of(namespace)["spec"]["leaseTransitions"] == 1

    @pytest.mark.parametrize("year", [1999, 2999])
    async def test_expiry_is_judged_by_our_clock_and_the_records_duration(self, candidate, namespace, spawn, year):
        foreign_lease(namespace, f"{year}-01-01T00:00:00.000000Z", seconds=1)
        started = time.monotonic()
        await lead(await candidate(), spawn)
        assert time.monotonic() - started >= 1
        taken = lease_of(namespace)
        assert (taken["spec"]["leaseTransitions"], taken["metadata"]["annotations"]) == (5, {"kept": "yes"})

    async def test_deleting_a_held_lease_makes_no_second_leader(self, candidate, namespace, proxy, spawn):
        held = foreign_lease(namespace, "2020-01-01T00:00:00.000000Z", seconds=600)
        proxy.inject(faults.after(lambda: namespace.admin.delete(held)), verb="get")
        election = await candidate()
        spawn(election.run(idle))
        await async_wait_for(lambda: len(proxy.requests(status=404)) >= 3)
        assert not election.is_leading

    @pytest.mark.parametrize("fault", [faults.lose_reply, faults.conflict, faults.answer(500, "InternalError")])
    async def test_a_failed_renewal_is_repaired(self, candidate, proxy, spawn, fault):
        election = await candidate()
        task = await lead(election, spawn)
        proxy.inject(fault, verb="update")
        await async_wait_for(lambda: election.slow_renewals and proxy.seen[-1].verb == "update")
        election.check()
        assert not task.done()

    async def test_a_leader_that_is_cut_off_stops_its_work(self, candidate, proxy, spawn):
        stopped = asyncio.Event()

        async def work():
            proxy.inject(faults.silence, resource="leases", times=99)
            try:
                await idle()
            finally:
                stopped.set()

        with pytest.raises(LeadershipLost, match="not renewed in time"):
            await (await candidate(QUICK)).run(work)
        assert stopped.is_set()

    async def test_a_paused_leader_writes_nothing_when_it_wakes(self, candidate, namespace, monkeypatch):
        monkeypatch.setattr(lease_module, "_HEALTH_GRACE_SECONDS", -1)
        election = await candidate(QUICK)
        problems = []

        async def work():
            time.sleep(2.1)  # stops the whole process, as SIGSTOP would
            problems.append(election.health_problem())
            await election.client.create(CONFIG_MAPS, {"metadata": {"name": "late"}}, namespace.name)

        with pytest.raises(LeadershipLost):
            await election.run(work)
        assert not namespace.list("ConfigMap") and "failed election to renew" in problems[0]

    async def test_a_usurped_leader_stops_at_once_and_releases_nothing(self, candidate, namespace, spawn):
        task = await lead(await candidate(), spawn)
        namespace.admin.patch(lease_of(namespace), {"spec": {"holderIdentity": "other"}})
        with pytest.raises(LeadershipLost, match="other holds it"):
            await task
        assert lease_of(namespace)["spec"]["holderIdentity"] == "other"

    async def test_the_lease_is_released_only_after_the_work_has_ended(self, candidate, namespace, spawn):
        holders = []

        async def work():
            try:
                await idle()
            finally:
                await asyncio.sleep(0.2)
                holders.append(lease_of(namespace)["spec"]["holderIdentity"])

        election = await candidate(identity="me")
        task = spawn(election.run(work))
        await async_wait_for(lambda: election.is_leading)
        task.cancel()
        await asyncio.wait([task])
        assert holders == ["me"] and lease_of(namespace)["spec"]["holderIdentity"] == ""

    async def test_a_dead_predecessors_lease_is_resumed_without_waiting_it_out(self, candidate, namespace, spawn):
        foreign_lease(namespace, "2020-01-01T00:00:00.000000Z", seconds=3600, holder="me")
        await lead(await candidate(identity="me"), spawn)
        spec = lease_of(namespace)["spec"]
        assert spec["leaseTransitions"] == 4 and spec["acquireTime"]

    async def test_a_namesake_stands_by_until_the_leader_has_gone(self, candidate, namespace, proxy, spawn):
        first, second = await candidate(release_on_exit=False), await candidate()
        leading = await lead(first, spawn)
        acquired = lease_of(namespace)["spec"]["acquireTime"]
        spawn(second.run(idle))
        await async_wait_for(lambda: len(proxy.requests(verb="get", resource="leases")) >= 5)
        assert not second.is_leading and lease_of(namespace)["spec"]["acquireTime"] == acquired

        leading.cancel()
        await async_wait_for(lambda: second.is_leading, timeout=30)

    async def test_a_namesake_in_another_network_ends_the_leaders_term(self, candidate, namespace, spawn, monkeypatch):
        monkeypatch.setattr(NameLock, "acquire", lambda _: True)
        displaced = await lead(await candidate(identity="me"), spawn)
        newcomer = await candidate(identity="me")
        await lead(newcomer, spawn)
        with pytest.raises(LeadershipLost, match="another process named me holds it"):
            await displaced
        assert newcomer.is_leading and lease_of(namespace)["spec"]["holderIdentity"] == "me"
