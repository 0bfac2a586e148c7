"""Random requests and faults against one resizer process, which must end with every claim right and memory flat.

    sudo .venv/bin/python -m benchmarks.soak [--claims 1000] [--minutes 10] [--seed 1]

The seed fixes the odds' sequence, though not the order in which concurrent work meets it.
"""

import argparse
import asyncio
import contextlib
import logging
import math
import random
import statistics
import sys
import time
from collections import Counter

from benchmarks.fleet import for_each, memory_mib, open_fleet
from tests.support import api_proxy
from tests.support.isolation import isolate
from tests.support.programs import VOLGROW, free_port
from tests.support.scripted_driver import EXPAND, Abort, answering
from tests.support.waiting import async_wait_for
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, MIB, TIB, parse_quantity
from volgrow.kube.client import PatchType
from volgrow.kube.errors import ApiError
from volgrow.platforms.kubernetes.objects.minimal import PODS, PVCS, PVS

LARGEST_BYTES = 10 * TIB
ACTIONS_PER_SECOND = 20
ALLOWED_MEMORY_GROWTH = 1.1
DRIVER_ODDS = {"ok": 70, "zero": 4, "short": 4, "lost-answer": 6, "unavailable": 4, "internal": 6, "in-use": 6}
WRITE_FAULTS = ("conflict", "throttled", "reset", "lose_reply", "silence")
WATCH_FAULTS = ("gone", "gone_in_stream", "cut_line", "throttled")


def _bytes(storage):
    return parse_quantity(storage.storage or "0")


class Soak:
    def __init__(self, fleet, proxy, seed):
        self.fleet, self.proxy, self.driver = fleet, proxy, fleet.driver
        self.random = random.Random(seed)
        self.is_stormy = True
        self.done, self.violations = Counter(), []
        self.handles, self.made = {}, {}
        self._unsettled = {}  # the size of each volume's last call, while its outcome is unknown
        self.driver.unit_bytes, self.driver.scripts[EXPAND] = 4 * MIB, self._serve
        fleet.on_claim = self._check
        for name in WRITE_FAULTS:
            self._inject(name, 0.001 if name == "silence" else 0.01, "patch")
        for name in WATCH_FAULTS:
            self._inject(name, 0.1, "watch")

    def _inject(self, name, odds, verb):
        def when(_):
            strikes = self.is_stormy and self.random.random() < odds
            self.done[f"{verb}: {name}"] += strikes
            return strikes

        # A short run may never draw a rare fault, which the proxy would otherwise count as a failure.
        self.proxy.inject(getattr(api_proxy, name), verb=verb, when=when, times=math.inf).fired = 1

    def _serve(self, request):
        volume, size = request.volume_id, request.capacity_range.required_bytes
        if self._unsettled.pop(volume, size) != size:
            self.violations.append(f"{volume}: asked for {size} while another size may still take effect")
        outcome = self.random.choices(list(DRIVER_ODDS), DRIVER_ODDS.values())[0] if self.is_stormy else "ok"
        outcome = "too-large" if size > LARGEST_BYTES else outcome
        self.done[f"call: {outcome}"] += 1
        refusals = {"too-large": Code.OUT_OF_RANGE, "internal": Code.INTERNAL, "in-use": Code.FAILED_PRECONDITION}
        if outcome in refusals:
            raise Abort(refusals[outcome])
        if outcome == "short":
            return answering(GIB // 2)(request)
        reply = None if outcome == "unavailable" else self.driver.handle(request)
        if outcome in ("unavailable", "lost-answer"):
            self._unsettled[volume] = size
            raise Abort(Code.UNAVAILABLE)
        reply.node_expansion_required = int(volume.rpartition("-")[2]) % 2
        if outcome == "zero":
            reply.capacity_bytes = 0
        return reply

    def _real_bytes(self, name):
        return self.driver.sizes.get(self.handles[name], GIB)

    def _uid(self, name):
        return name in self.made and self.made[name]["metadata"]["uid"]

    def _check(self, old, new):
        if old and new and old.metadata.uid == self._uid(new.metadata.name):
            before, after = _bytes(old.status.capacity), _bytes(new.status.capacity)
            if not before <= after <= self._real_bytes(new.metadata.name):
                self.violations.append(f"{new.key}: capacity went from {before} to {after}")

    async def create(self, name):
        self.done["claims made"] += 1
        self.made.pop(name, None)
        self.handles[name] = f"volume-{self.done['claims made']}"
        self.made[name] = await self.fleet.add_claim(name, self.handles[name])

    async def act(self):
        """One thing that a user might do."""
        name = self.random.choice(self.fleet.names)
        claim, draw = self.fleet.claim(name), self.random.random()
        with contextlib.suppress(ApiError):  # such as a request that the capacity has just overtaken
            if claim is None:
                return
            if draw < 0.01:
                volume = await self.fleet.client.get(PVS, name)
                await self.fleet.client.delete(PVCS, name, claim.metadata.namespace, uid=self._uid(name))
                await self.fleet.client.delete(PVS, name, None, uid=volume.metadata.uid)
                await self.create(name)
            elif draw < 0.15:
                await self._toggle_pod(name)
            else:
                step = 2 * LARGEST_BYTES if draw > 0.97 else self.random.randint(1, 2 * GIB)
                await self.fleet.ask(name, _bytes(claim.status.capacity) + step)
                self.done["requests"] += 1

    async def _toggle_pod(self, name):
        namespace = self.fleet.namespace
        path = f"/api/v1/namespaces/{namespace.name}/pods/{name}"
        if await self.fleet.client.find(PODS, name, namespace.name):
            await asyncio.to_thread(namespace.admin.delete, path)
        else:
            await self.fleet.add_pod(self.made[name])

    async def play_kubelet(self):
        async def finish(claim):
            status = {"allocatedResourceStatuses": {"storage": "NodeResizeInfeasible"}}
            if not self.is_stormy or self.random.random() > 0.05:
                size = {"storage": claim.status.allocated_resources.storage}
                status = {"capacity": size, "allocatedResourceStatuses": None, "conditions": None}
            at = claim.metadata
            patch = {"metadata": {"resourceVersion": at.resource_version}, "status": status}
            with contextlib.suppress(ApiError):
                await self.fleet.client.patch(PVCS, at.name, at.namespace, patch, PatchType.MERGE, subresource="status")

        while True:
            claims = self.fleet.claims.values()
            await for_each(
                [c for c in claims if c.status.allocated_resource_statuses.storage == "NodeResizePending"], finish
            )
            await asyncio.sleep(0.5)

    async def upset_peers(self):
        while True:
            await asyncio.sleep(self.random.uniform(5, 25))
            if self.random.random() < 0.15:
                self.done["driver restarts"] += 1
                self.driver.stop()
                self.driver.start()
            else:
                self.done["watches cut"] += 1
                await asyncio.to_thread(self.proxy.cut_watches)

    async def calm_down(self):
        """Faults end, pods leave, and whoever asked for too much asks for less."""
        self.is_stormy = False
        await asyncio.to_thread(
            self.fleet.namespace.admin.request,
            "DELETE",
            f"/api/v1/namespaces/{self.fleet.namespace.name}/pods?gracePeriodSeconds=0",
        )
        for claim in list(self.fleet.claims.values()):
            if _bytes(claim.spec.resources.requests) > LARGEST_BYTES:
                await self.fleet.ask(claim.metadata.name, self._real_bytes(claim.metadata.name) + 4 * GIB)

    async def wrong_claims(self):
        volumes = {volume.key: volume for volume in (await self.fleet.client.list(PVS)).items}

        def is_right(name):
            claim, volume = self.fleet.claim(name), volumes[name]
            sizes = [claim.spec.resources.requests, claim.status.capacity, volume.spec.capacity]
            requested, capacity, recorded = map(_bytes, sizes)
            marks = (claim.status.conditions, claim.status.allocated_resource_statuses.storage)
            is_clean = not any(marks) and volume.metadata.annotations.pre_resize_capacity is None
            # Not equal to the real size, since a reply of zero hides what the driver rounded up.
            return is_clean and requested <= capacity == recorded <= self._real_bytes(name)

        return [name for name in self.fleet.names if not is_right(name)]


async def _storm(soak, resizer, seconds):
    """Returns the resident memory, second by second."""
    memory, ends_at = [], time.monotonic() + seconds
    upsets = asyncio.create_task(soak.upset_peers())
    while (started := time.monotonic()) < ends_at and resizer.running:
        for _ in range(ACTIONS_PER_SECOND):
            await soak.act()
        memory.append(memory_mib(resizer, "VmRSS"))
        await asyncio.sleep(started + 1 - time.monotonic())
    upsets.cancel()
    return memory


async def _run(options, folder):
    async with open_fleet(folder) as fleet:
        with api_proxy.ApiProxy(fleet.server) as proxy:
            soak = Soak(fleet, proxy, options.seed)
            fleet.names = [f"data-{number}" for number in range(options.claims)]
            await for_each(fleet.names, soak.create)
            flags = [
                "--retry-interval-start=500ms",
                "--retry-interval-max=10s",
                f"--http-endpoint=127.0.0.1:{free_port()}",
            ]
            with fleet.start([VOLGROW, "resizer"], *flags, kubeconfig=proxy.kubeconfig(fleet.account.token)) as resizer:
                await asyncio.to_thread(resizer.wait_for_log, "Started work", 120)
                kubelet = asyncio.create_task(soak.play_kubelet())
                memory = await _storm(soak, resizer, options.minutes * 60)
                await soak.calm_down()

                async def has_settled():
                    await asyncio.sleep(2)
                    return not await soak.wrong_claims()

                with contextlib.suppress(AssertionError):
                    await async_wait_for(has_settled, timeout=180)
                problems = soak.violations + [
                    f"{name} ended as {fleet.claim(name)}" for name in await soak.wrong_claims()
                ]
                settled_at = len(proxy.seen)
                await asyncio.sleep(15)
                kubelet.cancel()
                if late := [seen for seen in proxy.seen[settled_at:] if seen.is_write and seen.resource != "events"]:
                    problems.append(f"{len(late)} writes after every claim had settled")
                if not resizer.running or "Traceback" in resizer.log():
                    problems.append(f"the resizer failed:\n{resizer.log().partition('Traceback')[2][:2000]}")
                return soak.done, memory, problems


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--claims", type=int, default=1000)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    logging.getLogger("asyncio").disabled = True  # it would report each connection that the proxy's faults abandon
    done, memory, problems = asyncio.run(_run(options, isolate()))
    for what, count in sorted(done.items()):
        print(f"{count:8} {what}")
    fifth = max(len(memory) // 5, 1)
    medians = [statistics.median(memory[start : start + fifth]) for start in range(0, 5 * fifth, fifth)]
    print("Resident MiB in each fifth of the run:", *(f"{median:.1f}" for median in medians))
    if medians[-1] > medians[1] * ALLOWED_MEMORY_GROWTH:
        problems.append("memory kept growing")
    print("\n".join(problems[:20]) or f"All {options.claims} claims are right, and no safety rule was broken.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
